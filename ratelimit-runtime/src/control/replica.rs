//! This process's copy of the board's overrides, and how a sync's reply brings it up to date.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::overrides::{Override, Table};
use super::record::{Effect, REASON, Record, escape};
use super::reply::numbers;
use crate::model::time::Micros;
use crate::store::board::BoardRequest;

/// Each with its line, from which it can be restored.
type ByIdentity = BTreeMap<String, (Arc<Override>, Box<str>)>;

/// So many overrides keep Redis for a few milliseconds.
const RESTORED_AT_ONCE: usize = 250;
/// An override that ends within this may be gone from the board already.
const ENDING: Micros = Micros::from_millis(5_000);

#[derive(Default)]
pub(super) struct Replica {
    pub revision: Option<u64>,
    by_identity: ByIdentity,
    loading: Option<Loading>,
}

/// Every override, fetched page by page. The log then supplies what changed meanwhile.
struct Loading {
    /// That of the first page.
    revision: u64,
    cursor: String,
    by_identity: ByIdentity,
}

/// What a reply said and did.
pub(super) struct Progress {
    /// The store's time.
    pub at: Micros,
    pub live: u64,
    pub has_changed: bool,
    pub has_new_revision: bool,
    /// The board has more to tell.
    pub is_behind: bool,
}

impl Replica {
    pub fn cursor(&self) -> String {
        (self.loading.as_ref()).map_or_else(String::new, |loading| loading.cursor.clone())
    }

    pub fn table(&self) -> Table {
        self.by_identity
            .values()
            .map(|(one, _)| Arc::clone(one))
            .collect()
    }

    /// The identity of a random override that the board must have.
    pub fn witness(&self, now: Micros) -> Option<String> {
        let lasting = (self.by_identity.iter()).filter(|(_, (one, _))| now + ENDING < one.ends);
        fastrand::choice(Vec::from_iter(lasting)).map(|(identity, _)| identity.clone())
    }

    /// Puts back the next overrides after the identity `place`. That moves on to the last of them, or
    /// is empty if no more follow.
    pub fn restore(&self, process: &str, place: &mut String) -> BoardRequest {
        let after = std::mem::take(place);
        let rest = (self.by_identity).range::<str, _>((Bound::Excluded(&*after), Bound::Unbounded));
        let (reason, mut records) = (escape("restored after Redis lost it"), Vec::new());
        for (identity, (_, line)) in rest.take(RESTORED_AT_ONCE) {
            let mut fields = Vec::from_iter(line.split('\t'));
            // The line has been parsed, so it has a reason.
            fields[REASON] = &reason;
            records.push(fields.join("\t"));
            if records.len() == RESTORED_AT_ONCE {
                place.clone_from(identity);
            }
        }
        BoardRequest::Restore {
            process: process.to_owned(),
            revision: self.revision.unwrap_or_default(),
            after,
            last: place.clone(),
            records,
        }
    }

    /// `None` if it is no reply of `sync.lua`.
    pub fn apply(&mut self, reply: &str, received: Micros) -> Option<Progress> {
        let mut lines = reply.lines();
        let (head, cursor) = lines.next()?.split_once('\t')?;
        let [now, live, reached, latest, is_whole] = numbers(head)?;
        let update = |by_identity: &mut ByIdentity| {
            for (record, line) in lines.filter_map(|line| Some((Record::parse(line)?, line))) {
                match record.ends - Micros(now) {
                    _ if record.effect == Effect::Reset => None,
                    Micros::ZERO => by_identity.remove(&record.identity()),
                    left => {
                        let one = Override::new(&record, received + left);
                        by_identity.insert(record.identity(), (Arc::new(one), line.into()))
                    }
                };
            }
        };

        let (revision, count) = (self.revision, self.by_identity.len());
        if is_whole == 0 {
            update(&mut self.by_identity);
            self.revision = Some(reached);
        } else {
            let mut loading = self.loading.take().unwrap_or(Loading {
                revision: reached,
                cursor: String::new(),
                by_identity: ByIdentity::new(),
            });
            update(&mut loading.by_identity);
            if cursor.is_empty() {
                (self.revision, self.by_identity) = (Some(loading.revision), loading.by_identity);
            } else {
                cursor.clone_into(&mut loading.cursor);
                self.loading = Some(loading);
            }
        }
        self.by_identity.retain(|_, (one, _)| received < one.ends);
        Some(Progress {
            at: Micros(now),
            live,
            has_changed: self.revision != revision
                || is_whole > 0
                || self.by_identity.len() != count,
            has_new_revision: self.revision != revision && self.revision != Some(0),
            is_behind: self.loading.is_some() || self.revision != Some(latest),
        })
    }
}
