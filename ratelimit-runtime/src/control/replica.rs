//! This process's copy of the board's overrides, and how a sync's reply brings it up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::overrides::{Override, Table};
use super::record::{Effect, Record};
use crate::model::time::Micros;

type ByIdentity = BTreeMap<String, Arc<Override>>;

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
    pub live_processes: u64,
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
        self.by_identity.values().cloned().collect()
    }

    /// `None` if it is no reply of `sync.lua`.
    pub fn apply(&mut self, reply: &str, received: Micros) -> Option<Progress> {
        let mut lines = reply.lines();
        let (head, cursor) = lines.next()?.split_once('\t')?;
        let head: Option<Vec<u64>> = head.split(' ').map(|word| word.parse().ok()).collect();
        let [now, live_processes, reached, latest, is_whole] = *head?.first_chunk()?;
        let update = |by_identity: &mut ByIdentity| {
            for record in lines.filter_map(Record::parse) {
                match record.ends - Micros(now) {
                    _ if record.effect == Effect::Reset => None,
                    Micros::ZERO => by_identity.remove(&record.identity()),
                    left => {
                        let one = Override::new(&record, received + left);
                        by_identity.insert(record.identity(), Arc::new(one))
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
        self.by_identity.retain(|_, one| received < one.ends);
        Some(Progress {
            live_processes,
            has_changed: self.revision != revision || self.by_identity.len() != count,
            has_new_revision: self.revision != revision && self.revision != Some(0),
            is_behind: self.loading.is_some() || self.revision != Some(latest),
        })
    }
}
