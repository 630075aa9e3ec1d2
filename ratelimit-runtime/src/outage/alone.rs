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
}

/// How a process divides a budget.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub processes: u32,
    /// It divides the limit, whatever has been used, and charges nothing.
    pub is_local: bool,
    pub has_reached_store: bool,
}

/// Why a call does not fit this process's part.
pub(super) enum Shortfall {
    Exceeded(Answer),
    /// Other processes may be using the rest.
    BeyondPart,
}

impl Record {
    /// What the store would still refuse, as it has refused before. That holds under any policy.
    pub fn known_refusal(&self, charge: &Charge, now: Micros) -> Option<Answer> {
        let at = self.heard.store_time(now);
        let pause = self.pauses.as_ref().and_then(|pauses| pauses.in_force(at));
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
        let at = self.heard.store_time(now);
        let mut whole = self.heard.part(&charge.rule, self.own.as_deref(), 1, at);
        whole.apply(Action::Peek, charge, true, at, 0)
    }

    /// Admits a call if it fits this process's part. With `in_doubt` the store may have charged it
    /// already, and so is not charged again.
    pub fn decide_alone(
        &mut self,
        charge: &Charge,
        division: Division,
        in_doubt: bool,
        now: Micros,
    ) -> Result<Answer, Shortfall> {
        if let Some(refusal) = self.known_refusal(charge, now) {
            return Err(Shortfall::Exceeded(refusal));
        }
        let Charge { rule, cost, .. } = charge;
        let (heard, at) = (self.heard, self.heard.store_time(now));
        let alone = self.alone.get_or_insert_default();
        let is_new_outage = !std::mem::replace(&mut alone.is_cut_off, true);
        let known = heard.most_at(rule, self.own.as_deref(), at);
        let (own, refunded) = (
            alone.late.uncharged(at) + alone.late.in_doubt,
            alone.late.refunded(),
        );
        let is_spent = |used: u64| !division.is_local && used.saturating_add(*cost) > rule.capacity;
        let used = known + if rule.ends_at_once() { own } else { 0 };

        let part = self.part(&heard, division, now);
        if is_new_outage && !division.is_local {
            // A part that is left from the last outage may be more than this one's would be.
            let left = rule
                .capacity
                .saturating_sub(used)
                .div_ceil(part.processes.into());
            let room = part.apply(Action::Peek, charge, now).remaining;
            part.apply(Action::Owe, &charge.costing(room.saturating_sub(left)), now);
        }
        let paced = part.paced_room(rule, division.has_reached_store, now);
        let may_take = paced != Some(0) && !is_spent(used);
        let mut answer = part.apply(
            if may_take { Action::Take } else { Action::Peek },
            charge,
            now,
        );
        if may_take && answer.granted > 0 {
            part.turned_away = 0;
            answer.remaining = answer
                .remaining
                .min(paced.map_or(u64::MAX, |room| room.saturating_sub(*cost)));
            answer.at = if in_doubt { IN_DOUBT } else { now };
            if !division.is_local {
                answer.used = known + own + cost;
                self.owe_late(*cost, in_doubt, now);
            }
            return Ok(answer);
        }

        // Had the store been there, it would have admitted those that the part turned away.
        let tried = (known + own).saturating_add(part.turned_away);
        part.turned_away = part.turned_away.saturating_add(*cost);
        let is_all = division.is_local || (part.processes == 1 && refunded == 0);
        let has_wait = answer.granted == 0 && !answer.retry_after.is_zero();
        let is_exceeded = (is_all && has_wait) || is_spent((known + own).saturating_sub(refunded));
        if is_spent(used) || (is_exceeded && !has_wait) {
            let wait = self.as_heard(charge, now).retry_after;
            let window = if rule.ends_at_once() || wait.is_zero() {
                answer.reset_after.max(heard.ends - at)
            } else {
                wait
            };
            answer.retry_after = answer.retry_after.max(window).max(Micros::MILLISECOND);
            answer.reset_after = answer.reset_after.max(answer.retry_after);
        }
        if !division.is_local {
            answer.used = (known + own).max(if is_all { answer.used } else { 0 });
            answer.remaining = answer.remaining.min(rule.capacity.saturating_sub(used));
        }
        if !charge.lockout.is_empty() && (is_exceeded || is_spent(tried)) {
            let pauses = self.pauses.get_or_insert_default();
            pauses.strike(charge.lockout, at + answer.retry_after, at);
            return Err(Shortfall::Exceeded(
                self.known_refusal(charge, now).unwrap_or(answer),
            ));
        }
        Err(
            match is_exceeded || (has_wait && answer.retry_after <= SHORT_WAIT) {
                true => Shortfall::Exceeded(Answer {
                    granted: 0,
                    ..answer
                }),
                false => Shortfall::BeyondPart,
            },
        )
    }

    /// The most slots that this process may hold. While what it heard is fresh, that is those that it
    /// had and its part of the free ones.
    pub fn part_of_slots(&self, processes: u32, now: Micros) -> u64 {
        let (heard, capacity) = (&self.heard, self.charge.rule.capacity);
        let is_fresh = heard.store_time(now) < heard.ends;
        if is_fresh && (processes > 1 || heard.has_refused) {
            let free = capacity.saturating_sub(heard.used);
            return (heard.eases.1 + free.div_ceil(processes.into())).min(capacity);
        }
        capacity.div_ceil(processes.into())
    }

    /// The part, which is taken from `heard` if there is none yet.
    fn part(&mut self, heard: &Heard, division: Division, now: Micros) -> &mut Part {
        let (charge, alone) = (&self.charge, self.alone.get_or_insert_default());
        alone
            .part
            .take_if(|part| part.is_local != division.is_local);
        alone.part.get_or_insert_with(|| {
            if division.is_local {
                return Part::local(&charge.rule, division.processes, now);
            }
            let mut part = Part::of(
                heard,
                &charge.rule,
                self.own.as_deref(),
                division.processes,
                now,
            );
            let uncharged = alone.late.uncharged(heard.store_time(now));
            part.apply(Action::Owe, &charge.costing(uncharged), now);
            part
        })
    }

    /// Counts a grant by the store against the part, since other processes may have spent the rest.
    pub fn keep_to_part(&mut self, charge: &Charge, division: Division, now: Micros) -> bool {
        let before = Heard {
            used: self.heard.used.saturating_sub(charge.cost),
            ..self.heard
        };
        self.part(&before, division, now)
            .apply(Action::Take, charge, now)
            .granted
            > 0
    }

    /// Whether the store would grant a call that [`Self::keep_to_part`] would not.
    pub fn is_beyond_part(&mut self, charge: &Charge, now: Micros) -> bool {
        let part = self
            .alone
            .as_mut()
            .filter(|alone| !alone.is_cut_off)
            .and_then(|alone| alone.part.as_mut());
        part.is_some_and(|part| {
            !part.is_local && part.apply(Action::Peek, charge, now).granted == 0
        }) && self.as_heard(charge, now).granted > 0
    }

    /// The part ends once the store has all of it, unless the process is `held_back` yet.
    #[inline]
    pub fn end_part_unless(&mut self, held_back: impl FnOnce() -> bool) {
        if let Some(alone) = self
            .alone
            .as_mut()
            .filter(|alone| !alone.is_cut_off && !alone.is_behind())
            && alone
                .part
                .as_ref()
                .is_none_or(|part| !part.is_local && !held_back())
        {
            (alone.part, alone.late.in_doubt) = (None, 0);
            alone.late.forget_ended(self.heard.at);
            self.alone.take_if(|alone| alone.late.is_empty());
        }
    }

    /// Follows an answer. Returns whether it is the first since the budget was decided alone.
    pub(super) fn hear_while_alone(&mut self, was_known: bool) -> bool {
        let (charge, heard, Some(alone)) = (&self.charge, &self.heard, &mut self.alone) else {
            return false;
        };
        if !was_known {
            alone.late.set_clock(&charge.rule, heard);
            alone.reset = alone.reset.map(|at| heard.store_time(at));
        }
        let now = heard.received;
        if let Some(part) = alone
            .part
            .as_mut()
            .filter(|part| part.is_guess(now) && alone.reset.is_none())
        {
            let spent = part.spent.min(part.used(&charge.rule, now));
            *part = Part::of(
                heard,
                &charge.rule,
                self.own.as_deref(),
                part.processes,
                now,
            );
            part.apply(Action::Owe, &charge.costing(spent), now);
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
        let late = self.alone.as_mut().map(|alone| &mut alone.late);
        let late = late.filter(|late| late.in_doubt >= permits);
        late.map(|late| late.in_doubt -= permits).is_some()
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
        if let Some(part) = alone.part.as_mut().filter(|part| part.is_local == is_local) {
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

    pub(super) fn forget_ended_alone(&mut self, now: Micros) {
        let (rule, heard, Some(alone)) = (&self.charge.rule, &self.heard, &mut self.alone) else {
            return;
        };
        alone.late.forget_ended(heard.store_time(now));
        if let Some(part) = alone
            .part
            .as_ref()
            .filter(|part| !part.is_local && rule.is_bucket())
        {
            alone.late.owe_at_most(part.used(rule, now));
        }
    }

    pub fn uncharged(&self, now: Micros) -> u64 {
        (self.alone.as_ref()).map_or(0, |alone| alone.late.uncharged(self.heard.store_time(now)))
    }

    /// How much of the whole its part's usage stands for, and whether calls have used the part up.
    pub(super) fn use_of_part(&self, now: Micros) -> (u64, bool) {
        let rule = &self.charge.rule;
        let part = self.alone.as_ref().and_then(|alone| alone.part.as_ref());
        part.map_or((0, false), |part| {
            let used = part.used(rule, now).saturating_mul(part.processes.into());
            (used, part.spent > 0 && used >= rule.capacity)
        })
    }
}
