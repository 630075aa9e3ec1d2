//! Moves plans to or from the board, a page at a time. It does no I/O: a sync drives it, and so
//! does an operator's command.

use crate::model::plans::{Head, Plans};
use crate::steering::record::{Effect, Record};
use crate::store::board::{BoardRequest, PlansRequest};

pub(crate) enum Transfer {
    Fetch {
        head: Head,
        pages: Vec<String>,
    },
    Publish {
        plans: Plans,
        replaces: Option<Head>,
        /// Once all pages are there, it commits.
        page: usize,
        log_entry: Box<Record>,
    },
}

pub(crate) enum Step {
    More(Transfer),
    Fetched(Plans),
    /// With the revision of the change.
    Published(u64),
    /// The board's plans are no longer those that the transfer started from.
    Overtaken,
    /// They need a feature that this process lacks, or are of a later release.
    Unreadable(Head),
}

impl Transfer {
    pub fn fetch(head: Head) -> Self {
        let pages = Vec::new();
        Self::Fetch { head, pages }
    }

    pub fn publish(plans: Plans, replaces: Option<Head>, author: &str, reason: &str) -> Self {
        Self::Publish {
            log_entry: Box::new(Record {
                author: author.to_owned(),
                reason: reason.to_owned(),
                ..Record::new(Effect::Plans(plans.version()))
            }),
            plans,
            replaces,
            page: 0,
        }
    }

    pub fn request(&self) -> BoardRequest {
        BoardRequest::Plans(match *self {
            Self::Fetch { head, ref pages } => PlansRequest::Get(head, pages.len()),
            Self::Publish {
                ref plans,
                replaces,
                page,
                ref log_entry,
            } => match plans.pages().get(page) {
                Some(text) => PlansRequest::Put {
                    head: plans.head(),
                    replaces,
                    page,
                    text: text.clone(),
                },
                None => PlansRequest::Commit {
                    head: plans.head(),
                    replaces,
                    identity: log_entry.identity(),
                    details: log_entry.details(),
                },
            },
        })
    }

    pub fn advance(mut self, reply: String) -> Step {
        match &mut self {
            _ if reply.is_empty() => return Step::Overtaken,
            Self::Fetch { head, pages } => {
                pages.push(reply);
                if pages.len() == head.pages {
                    let plans = Plans::from_pages(*head, std::mem::take(pages));
                    return plans.map_or(Step::Unreadable(*head), Step::Fetched);
                }
            }
            Self::Publish { plans, page, .. } if *page == plans.pages().len() => {
                return reply.parse().map_or(Step::Overtaken, Step::Published);
            }
            Self::Publish { page, .. } => *page += 1,
        }
        Step::More(self)
    }
}
