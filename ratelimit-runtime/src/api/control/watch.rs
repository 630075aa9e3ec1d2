//! Follows a fleet, and reads again only what has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;
use pollster::block_on;

use super::Control;
use super::change::Change;
use super::error::ControlError;
use super::fleet::{self, Fleet};
use super::view::View;
use crate::admission::Admission;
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
    pub async fn refresh(&mut self) -> Result<(Fleet, Vec<Change>), ControlError> {
        let runtime = self.control.runtime()?;
        let admission = runtime.admission()?;
        // Until this ends well, nothing that was known is trusted.
        let (known, overrides) = (std::mem::take(&mut self.view), self.overrides.take());
        let (since, revision) = (known.now, known.revision);
        let mut parts = vec![
            ('p', 0),
            ('x', 0),
            ('c', since.0 - since.0 % BUCKET.0),
            ('s', since.0),
        ];
        parts.extend(overrides.as_ref().map(|_| ('l', revision)));
        let mut view = View::read_from(admission, parts, self.history, Vec::new()).await?;

        let overrides = match overrides.and_then(|all| replay(all, revision, &view)) {
            Some(overrides) => overrides,
            None => read_overrides(admission).await?,
        };
        let name = |line: &str| line.split([' ', '*']).next().map(str::to_owned);
        let counted: HashSet<_> = known.lines('c').map(name).collect();
        let has_new_name = view.lines('c').any(|line| !counted.contains(&name(line)));
        let are_names_due = has_new_name
            || since.is_zero()
            || !(self.names_read_at..self.names_read_at + NAMES_INTERVAL).contains(&view.now);
        self.carry_over(known, &mut view);
        if are_names_due {
            view.parts.retain(|part, _| !"qkm".contains(*part));
            (view.parts).append(&mut View::read(admission, "qkm", Micros::ZERO).await?.parts);
            self.names_read_at = view.now;
        }

        let mut in_force: Vec<_> = overrides
            .values()
            .filter(|one| view.now < one.ends)
            .collect();
        in_force.sort_by_key(|record| record.revision);
        let in_force = in_force.into_iter().map(Change::of).collect();
        let fleet = fleet::summarise(&view, self.history);
        (self.view, self.overrides) = (view, Some(overrides));
        Ok((fleet, in_force))
    }

    /// [`refresh`](Self::refresh), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `refresh`.
    pub fn refresh_blocking(&mut self) -> Result<(Fleet, Vec<Change>), ControlError> {
        block_on(self.refresh())
    }

    /// Puts what still holds of the last reading in front of the new one.
    fn carry_over(&self, known: View, view: &mut View) {
        let (since, now) = (known.now.0, view.now);
        let renewed: HashSet<_> = view
            .latest('s', '\t')
            .map(|(id, _)| id.to_owned())
            .collect();
        for (part, mut records) in known.parts {
            records.retain(|(at, line)| match part {
                'c' => ((now - self.history - BUCKET).0..since - since % BUCKET.0).contains(at),
                's' => {
                    let id = line.split('\t').next().unwrap_or_default();
                    *at >= (now - SUBJECTS_LIFE).0 && !renewed.contains(id)
                }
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

/// A change that is made meanwhile is in the log too, and replaying it does no harm.
async fn read_overrides(admission: &Admission) -> Result<BTreeMap<String, Record>, ControlError> {
    let all = View::read(admission, "o", Micros::ZERO).await?.overrides();
    Ok(all.into_iter().map(|one| (one.identity(), one)).collect())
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
