//! Moves plans to or from the board, a page at a time. It does no I/O: a sync drives it, and so
//! does an operator's command.

use crate::model::plans::{Head, Plans};
use crate::steering::record::{Effect, Record};
use crate::store::board::{BoardRequest, PlansRequest, Publication};

pub(crate) enum Transfer {
    Fetch { head: Head, pages: Vec<String> },
    Publish(Publication),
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
    /// How many are tried in a row, if each is overtaken. A page that is missing looks the same.
    pub const TRIES: usize = 3;

    pub fn fetch(head: Head) -> Self {
        let pages = Vec::new();
        Self::Fetch { head, pages }
    }

    pub fn publish(plans: Plans, replaces: Option<Head>, author: &str, reason: &str) -> Self {
        let log_entry = Record {
            author: author.to_owned(),
            reason: reason.to_owned(),
            ..Record::new(Effect::Plans(plans.version()))
        };
        Self::Publish(Publication {
            plans,
            replaces,
            page: 0,
            identity: log_entry.identity(),
            details: log_entry.details(),
        })
    }

    pub fn request(&self) -> BoardRequest {
        BoardRequest::Plans(match self {
            Self::Fetch { head, pages } => PlansRequest::Get(*head, pages.len()),
            Self::Publish(publication) => PlansRequest::Publish(publication.clone()),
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
            Self::Publish(publication) if publication.text().is_none() => {
                return reply.parse().map_or(Step::Overtaken, Step::Published);
            }
            Self::Publish(publication) => publication.page += 1,
        }
        Step::More(self)
    }
}
