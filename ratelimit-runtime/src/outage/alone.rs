//! How a record decides while the store does not.

use super::heard::Heard;
use super::late::Late;
use super::part::Part;
use super::record::Record;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::time::Micros;

/// A part that has room again within this refuses a call as exceeded. Beyond it, the store is likely
/// to be back sooner, so no wait can be promised.
const SHORT_WAIT: Micros = Micros::from_millis(60_000);

/// Stands for the time of a grant that the store may have charged already.
const IN_DOUBT: Micros = Micros::MAX;

#[derive(Default)]
pub(super) struct Alone {
    pub part: Option<Part>,
    pub late: Late,
    /// When a reset was asked for that the store has not confirmed, by the store's clock.
    pub reset: Option<Micros>,
    /// The store has not answered about this budget since it failed to.
    pub is_cut_off: bool,
}

impl Alone {
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.reset.is_some() || self.late.is_behind()
    }

    /// The part, which is taken from `heard` if there is none yet.
    fn part(
        &mut self,
        heard: &Heard,
        charge: &Charge,
        division: Division,
        now: Micros,
    ) -> &mut Part {
        self.part.take_if(|part| part.is_local != division.is_local);
        self.part.get_or_insert_with(|| {
            let basis = if division.is_local {
                &Heard::default()
            } else {
                heard
            };
            let mut part = Part::of(basis, &charge.rule, division.processes, now);
            part.is_local = division.is_local;
            if !part.is_local {
                part.owe(charge, self.late.uncharged(heard.store_time(now)), now);
            }
            part
        })
    }
}

/// How a process divides a budget.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub processes: u32,
    /// It divides the limit, whatever has been used, and charges nothing.
    pub is_local: bool,
    pub has_reached_store: bool,
}

/// Why the policy does not admit a call on one limit.
pub(super) enum Refused {
    Exceeded(Answer),
    /// Other processes may be using the rest. That is no "never", whatever the cost: the call passes
    /// once the store is back.
    Unavailable,
    /// There is no room for its record.
    Full,
}

impl Record {
    /// What the store would still refuse, as it has refused before. That holds under any policy.
    pub fn known_refusal(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let at = self.heard.store_time(now);
        let pause = self.pauses().in_force(at);
        if charge.cost == 0
            || charge.rule.is_slots()
            || (pause.is_none() && !self.heard.has_refused)
        {
            return None;
        }
        let by_usage = self.as_heard(charge, now);
        match pause {
            Some((ends, strikes)) => Some(Answer {
                used: by_usage.used,
                is_paused: true,
                strikes,
                reset_after: by_usage.reset_after.max(ends - at),
                retry_after: by_usage.retry_after.max(ends - at),
                ..Answer::default()
            }),
            None => (!by_usage.retry_after.is_zero()).then_some(by_usage),
        }
    }

    /// The answer to a `Peek`, if nobody has used the budget since it was heard of.
    fn as_heard(&self, charge: &Charge, now: Micros) -> Answer {
        Part::of(&self.heard, &charge.rule, 1, now).apply(Action::Peek, charge, now)
    }

    /// Admits a call if it fits this process's part. With `in_doubt` the store may have charged it
    /// already, and so is not charged again.
    pub fn decide_alone(
        &mut self,
        charge: &Charge,
        division: Division,
        in_doubt: bool,
        now: Micros,
    ) -> Result<Answer, Refused> {
        if let Some(refusal) = self.known_refusal(charge, now) {
            return Err(Refused::Exceeded(refusal));
        }
        let Charge { rule, cost, .. } = charge;
        let (at, is_local) = (self.heard.store_time(now), division.is_local);
        let alone = self.alone.get_or_insert_default();
        let is_new_outage = !std::mem::replace(&mut alone.is_cut_off, true);
        let known = self.heard.most_at(rule, at);
        let with_own = known + alone.late.uncharged(at) + alone.late.in_doubt;
        let used = if rule.ends_at_once() { with_own } else { known };
        let (left, refunded) = (rule.capacity.saturating_sub(used), alone.late.refunded());
        let is_spent = |used: u64| !is_local && used.saturating_add(*cost) > rule.capacity;

        let part = alone.part(&self.heard, charge, division, now);
        if is_new_outage && !is_local {
            // A part that is left from the last outage may be more than this one's would be.
            let room = part.apply(Action::Peek, charge, now).remaining;
            let excess = room.saturating_sub(left.div_ceil(part.processes.into()));
            part.owe(charge, excess, now);
        }
        let paced = part.paced_room(rule, division.has_reached_store, now);
        let may_take = paced != Some(0) && !is_spent(used);
        let action = if may_take { Action::Take } else { Action::Peek };
        let mut answer = part.apply(action, charge, now);
        if may_take && answer.granted > 0 {
            part.turned_away = 0;
            if let Some(room) = paced {
                answer.remaining = answer.remaining.min(room.saturating_sub(*cost));
            }
            answer.at = if in_doubt { IN_DOUBT } else { now };
            if !is_local {
                answer.used = with_own + cost;
                self.owe_late(*cost, in_doubt, now);
            }
            return Ok(answer);
        }

        // Had the store been there, it would have admitted those that the part turned away.
        let tried = with_own.saturating_add(part.turned_away);
        part.turned_away = part.turned_away.saturating_add(*cost);
        let is_all = is_local || (part.processes == 1 && refunded == 0);
        let has_wait = answer.granted == 0 && !answer.retry_after.is_zero();
        let is_exceeded = (is_all && has_wait) || is_spent(with_own.saturating_sub(refunded));
        if is_spent(used) || (is_exceeded && !has_wait) {
            let mut wait = self.as_heard(charge, now).retry_after;
            if rule.ends_at_once() || wait.is_zero() {
                wait = answer.reset_after.max(self.heard.ends - at);
            }
            answer.retry_after = answer.retry_after.max(wait).max(Micros::MILLISECOND);
            answer.reset_after = answer.reset_after.max(answer.retry_after);
        }
        if !is_local {
            answer.used = with_own.max(if is_all { answer.used } else { 0 });
            answer.remaining = answer.remaining.min(left);
        }
        answer.granted = 0;
        if !charge.lockout.is_empty() && (is_exceeded || is_spent(tried)) {
            self.pauses_mut().strike(at + answer.retry_after, at);
            Err(Refused::Exceeded(
                self.known_refusal(charge, now).unwrap_or(answer),
            ))
        } else if is_exceeded || (has_wait && answer.retry_after <= SHORT_WAIT) {
            Err(Refused::Exceeded(answer))
        } else {
            Err(Refused::Unavailable)
        }
    }

    /// The slots that this process had and its part of the free ones, while what it heard is fresh.
    pub fn part_of_slots(&self, processes: u32, now: Micros) -> Option<u64> {
        let (heard, capacity) = (&self.heard, self.charge.rule.capacity);
        let part = capacity
            .saturating_sub(heard.used)
            .div_ceil(processes.into());
        let is_fresh = heard.store_time(now) < heard.ends;
        (is_fresh && (processes > 1 || heard.has_refused))
            .then_some(capacity.min(heard.eases_to + part))
    }

    /// Counts a grant by the store against the part, since other processes may have spent the rest.
    /// Returns whether it is beyond the part.
    pub fn count_in_part(&mut self, charge: &Charge, division: Division, now: Micros) -> bool {
        let mut before = self.heard.clone();
        before.used = before.used.saturating_sub(charge.cost);
        let part = self
            .alone
            .get_or_insert_default()
            .part(&before, charge, division, now);
        part.apply(Action::Take, charge, now).granted == 0
    }

    /// Whether the store would grant a call that [`Self::count_in_part`] would not.
    pub fn is_beyond_part(&mut self, charge: &Charge, now: Micros) -> bool {
        let Some(Alone {
            part: Some(part),
            is_cut_off: false,
            ..
        }) = self.alone.as_deref_mut()
        else {
            return false;
        };
        !part.is_local
            && part.apply(Action::Peek, charge, now).granted == 0
            && self.as_heard(charge, now).granted > 0
    }

    /// The part ends once the store has all of it, unless the process is `held_back` yet.
    #[inline]
    pub fn end_part_unless(&mut self, held_back: impl FnOnce() -> bool) {
        if let Some(alone) = &mut self.alone
            && !alone.is_cut_off
            && !alone.is_behind()
            && (alone.part.as_ref()).is_none_or(|part| !part.is_local && !held_back())
        {
            (alone.part, alone.late.in_doubt) = (None, 0);
            alone.late.forget_ended(self.heard.at);
            self.alone.take_if(|alone| alone.late.is_empty());
        }
    }

    /// Follows an answer. Returns whether it is the first since the budget was decided alone.
    #[inline]
    pub(super) fn hear_while_alone(&mut self) -> bool {
        let (charge, heard, Some(alone)) = (&self.charge, &self.heard, &mut self.alone) else {
            return false;
        };
        let now = heard.received;
        if let Some(part) = &mut alone.part
            && part.is_guess(now)
            && alone.reset.is_none()
        {
            let spent = part.spent.min(part.used(&charge.rule, now));
            *part = Part::of(heard, &charge.rule, part.processes, now);
            part.owe(charge, spent, now);
        }
        std::mem::take(&mut alone.is_cut_off)
    }

    fn owe_late(&mut self, permits: u64, in_doubt: bool, now: Micros) {
        let late = &mut self.alone.get_or_insert_default().late;
        match in_doubt {
            true => late.in_doubt += permits,
            false => late.add(&self.charge.rule, &self.heard, permits, now),
        }
    }

    /// Whether as many permits were admitted in doubt. The store has now been seen to charge them.
    pub fn resolve_doubt(&mut self, permits: u64) -> bool {
        if let Some(alone) = &mut self.alone
            && alone.late.in_doubt >= permits
        {
            alone.late.in_doubt -= permits;
            return true;
        }
        false
    }

    /// Applies a refund or a debt of a grant that was made alone, and answered with `grant`.
    pub fn settle_alone(
        &mut self,
        action: Action,
        charge: &Charge,
        grant: &Answer,
        is_local: bool,
        now: Micros,
    ) {
        let alone = self.alone.get_or_insert_default();
        if let Some(part) = &mut alone.part
            && part.is_local == is_local
        {
            part.apply(action, charge, now);
        }
        match action {
            _ if is_local => {}
            Action::Refund { amount, .. } if grant.at == IN_DOUBT => {
                alone.late.in_doubt = alone.late.in_doubt.saturating_sub(amount);
            }
            Action::Refund { amount, .. } => alone.late.take_back(amount, grant.at),
            _ => self.owe_late(charge.cost, false, now),
        }
    }

    /// A reset at that time of the store's has made what was spent before it void.
    pub(super) fn forget_alone(&mut self, reset_at: Micros) {
        if let Some(alone) = &mut self.alone {
            alone.late.forget_until(reset_at, &self.heard);
            alone.part = None;
            alone.reset.take_if(|asked_at| *asked_at <= reset_at);
        }
    }

    pub fn uncharged(&self, now: Micros) -> u64 {
        (self.alone.as_ref()).map_or(0, |alone| alone.late.uncharged(self.heard.store_time(now)))
    }
}
