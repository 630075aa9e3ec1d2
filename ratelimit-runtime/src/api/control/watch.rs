//! Follows a fleet, and reads again only what has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;
use ratelimit_macros::blocking_twin;

use super::Control;
use super::change::Change;
use super::error::Outcome;
use super::fleet::{self, Fleet};
use super::view::{View, first_word};
use crate::model::time::Micros;
use crate::steering::record::{Effect, Record};
use crate::store::board::{BUCKET, HISTORY};

/// Every process renews its quotas and its list of limits all the time, though they seldom change.
/// So they are read this often, and when a new name has calls.
const NAMES_INTERVAL: Micros = Micros::from_millis(10_000);
const SUBJECTS_LIFE: Micros = Micros::from_millis(60_000);

/// A fleet's figures and overrides, for a screen that stays open. From [`Control::watch`].
#[must_use]
pub struct Watch {
    control: Control,
    history: Micros,
    view: View,
    names_read_at: Micros,
    /// By identity, as of `view.revision`. `None` until they have been read.
    overrides: Option<BTreeMap<String, Record>>,
}

impl Control {
    /// Follows [`fleet`](Self::fleet) and [`overrides`](Self::overrides), at less cost to the store
    /// than calling them again and again.
    pub fn watch(&self, history: Duration) -> Watch {
        Watch {
            control: self.clone(),
            history: Micros::from(history).min(HISTORY),
            view: View::default(),
            names_read_at: Micros::ZERO,
            overrides: None,
        }
    }
}

impl Watch {
    /// Reads what has changed, and returns the whole fleet and all overrides in force, oldest first.
    ///
    /// # Errors
    ///
    /// If the store does not answer. The next call then reads everything.
    #[blocking_twin(refresh_blocking)]
    pub async fn refresh(&mut self) -> Outcome<(Fleet, Vec<Change>)> {
        let admission = &self.control.admission()?;
        // Until this ends well, nothing that was known is trusted.
        let (known, overrides) = (std::mem::take(&mut self.view), self.overrides.take());
        let (since, revision) = (known.now, known.revision);
        let mut cursor = format!("p0 x0 c{} s{}", since.0 - since.0 % BUCKET.0, since.0);
        cursor.extend(overrides.as_ref().map(|_| format!(" l{revision}")));
        let mut view = View::read_from(admission, cursor, self.history, &[]).await?;

        let overrides = match overrides.and_then(|all| replay(all, revision, &view)) {
            Some(overrides) => overrides,
            None => {
                // A change that is made meanwhile is in the log too, and replaying it does no harm.
                let all = View::read(admission, "o").await?.overrides();
                all.into_iter().map(|one| (one.identity(), one)).collect()
            }
        };
        let counted: HashSet<_> = known.lines('c').map(first_word).collect();
        let has_new_name = view
            .lines('c')
            .any(|line| !counted.contains(first_word(line)));
        let are_names_due = has_new_name
            || since.is_zero()
            || !(self.names_read_at..self.names_read_at + NAMES_INTERVAL).contains(&view.now);
        self.carry_over(known, &mut view);
        if are_names_due {
            view.parts.retain(|part, _| !"qkm".contains(*part));
            (view.parts).append(&mut View::read(admission, "qkm").await?.parts);
            self.names_read_at = view.now;
        }

        let mut in_force = Vec::from_iter(overrides.values().map(Change::of));
        in_force.sort_by_key(|change| change.at);
        let fleet = fleet::summarise(&view, self.history);
        (self.view, self.overrides) = (view, Some(overrides));
        Ok((fleet, in_force))
    }

    /// Puts what still holds of the last reading in front of the new one.
    fn carry_over(&self, known: View, view: &mut View) {
        let (since, now) = (known.now.0, view.now);
        let renewed: HashSet<_> = view.latest('s').map(|(id, _)| id.to_owned()).collect();
        for (part, mut records) in known.parts {
            records.retain(|(at, line)| match part {
                'c' => ((now - self.history - BUCKET).0..since - since % BUCKET.0).contains(at),
                's' => *at >= (now - SUBJECTS_LIFE).0 && !renewed.contains(first_word(line)),
                _ => "qkm".contains(part),
            });
            view.parts.entry(part).or_default().splice(..0, records);
        }
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

/// Applies the log since `revision`. `None` if that is not the whole story: the log has dropped or
/// lost that revision, or overrides have been put back.
fn replay(
    mut overrides: BTreeMap<String, Record>,
    revision: u64,
    view: &View,
) -> Option<BTreeMap<String, Record>> {
    if view.scored('l').next().map_or(0, |(first, _)| first) != revision {
        return None;
    }
    for (_, line) in view.scored('l').filter(|&(at, _)| at > revision) {
        let record = Record::parse(line)?;
        if record.effect != Effect::Reset {
            overrides.insert(record.identity(), record);
        }
    }
    overrides.retain(|_, record| view.now < record.ends);
    Some(overrides)
}
