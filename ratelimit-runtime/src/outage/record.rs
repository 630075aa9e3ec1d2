//! All that a process knows of one budget: what it last heard, and what it has yet to send.
//!
//! A record does no I/O, and is handed the time. It hears an answer, decides alone (`alone.rs`), and
//! gives the next thing to send (`unsent.rs`).

use super::alerts::Raised;
use super::alone::Alone;
use super::heard::{Heard, OwnGrants};
use super::part::FRESH;
use super::pauses::Pauses;
use crate::model::key::Budget;
use crate::model::operation::{Action, Answer, Charge, Memory};
use crate::model::time::Micros;
use crate::store::bounded::{Entry, Worth};

/// Most budgets never need what is boxed.
pub(super) struct Record {
    /// For its budget, its latest rule and its lockout.
    pub charge: Charge,
    pub heard: Heard,
    pub own: Option<Box<OwnGrants>>,
    pub pauses: Option<Box<Pauses>>,
    pub alone: Option<Box<Alone>>,
    pub raised: Option<Box<Raised>>,
    /// What was heard before the usage fell, until the store has said whether it lost that.
    pub before_fall: Option<Box<Heard>>,
    /// The store seems to have undone a reset.
    pub must_check: bool,
    /// The store's time when a late charge or restoring last added to the usage.
    raised_at: Micros,
    pub is_queued: bool,
    /// How often what is unsent is on its way.
    pub turns: u32,
}

/// What an answer means beyond its own budget.
#[derive(Clone, Copy, Default)]
pub(super) struct News {
    /// It is the first since this budget was decided alone.
    pub is_back: bool,
    /// The store had lost what it has just been given.
    pub was_lost: bool,
    /// It is to a reset of something that no other process would go by.
    pub is_private: bool,
}

impl Record {
    pub fn new(charge: &Charge) -> Self {
        Self {
            charge: Charge {
                enforced: true,
                ..charge.costing(0)
            },
            heard: Heard::default(),
            own: None,
            pauses: None,
            alone: None,
            raised: None,
            before_fall: None,
            must_check: false,
            raised_at: Micros::ZERO,
            is_queued: false,
            turns: 0,
        }
    }

    #[inline]
    pub fn follow(&mut self, charge: &Charge) {
        // Writing it each time would take its cache line from the other cores.
        if self.charge.rule != charge.rule {
            self.charge.rule = charge.rule;
        }
        if !charge.lockout.is_empty() {
            self.charge.lockout = charge.lockout;
        }
        if !charge.alert_at.is_empty() {
            self.charge.alert_at = charge.alert_at;
        }
    }

    /// The store gave the answer at some time from `sent` to `received`. With `restores`, what was
    /// known before it may be put back.
    #[inline]
    pub fn hear(
        &mut self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        sent: Micros,
        received: Micros,
        restores: bool,
    ) -> News {
        let mut news = News::default();
        if !matches!(action, Action::Take | Action::Lease { .. }) {
            news = self.hear_of_change(action, charge, answer, received);
        }
        if !self.heard.supersedes(action, answer, sent) && !self.is_void(action, answer) {
            if restores && self.heard.can_be_restored(&charge.rule) && answer.at > self.heard.at {
                self.look_for_fall(action, charge, answer);
            }
            let was_known = self.heard.is_known;
            self.heard.update(action, charge, answer, received);
            if answer.is_paused || self.pauses.is_some() || self.alone.is_some() {
                self.hear_the_rest(action, answer, was_known, restores, &mut news);
            }
        }
        if charge.rule.is_sliding()
            && !answer.is_paused
            && let granted @ 1.. = granted_by(action, charge, answer)
        {
            (self.own.get_or_insert_default()).add(&charge.rule, answer.receipt.stamp, granted);
        }
        news
    }

    /// `own` of the slots that are held are this process's.
    pub fn hear_of_slots(
        &mut self,
        action: Action,
        answer: &Answer,
        own: u64,
        sent: Micros,
        received: Micros,
    ) {
        if sent >= self.heard.received || answer.at >= self.heard.at {
            self.heard = Heard {
                used: answer.used,
                ends: answer.at + self.charge.rule.per,
                at: answer.at,
                received,
                eases: (Micros::ZERO, own.min(answer.used)),
                is_known: true,
                has_refused: action == Action::Take && answer.granted == 0,
                ..Heard::default()
            };
        }
    }

    /// Whether the answer is from before a reset that has been heard of.
    #[inline]
    fn is_void(&mut self, action: Action, answer: &Answer) -> bool {
        let Some(pauses) = self
            .pauses
            .as_ref()
            .filter(|one| one.shows_ended_usage(answer))
        else {
            return false;
        };
        let is_earlier = pauses.has_reset_since(answer.at);
        self.must_check |= !is_earlier && !matches!(action, Action::Restore(_));
        is_earlier
    }

    /// Another process may have refunded or reset what is missing. Only the store can tell.
    #[inline]
    fn look_for_fall(&mut self, action: Action, charge: &Charge, answer: &Answer) {
        let (heard, granted) = (&self.heard, granted_by(action, charge, answer));
        let before = match action {
            Action::Refund { amount, .. } => answer.used.saturating_add(amount),
            Action::Owe => answer.used.saturating_sub(charge.cost),
            Action::Reset | Action::LateReset(_) | Action::Restore(Memory::Usage { .. }) => return,
            _ => answer.used.saturating_sub(granted),
        };
        let is_same = answer.used > 0 && answer.receipt.generation == heard.generation;
        let has_fallen = heard.used > 0
            && heard.ends > answer.at
            && match is_same || charge.rule.is_bucket() || matches!(action, Action::Refund { .. }) {
                true => before < heard.least_at(&charge.rule, self.own.as_deref(), answer.at),
                false => true,
            };
        if has_fallen {
            self.note_fall(is_same);
        }
        if let Some(earlier) = &mut self.before_fall {
            match (action, earlier.generation == answer.receipt.generation) {
                // The store cannot tell this call from those that it has lost.
                (_, true) => earlier.used = earlier.used.saturating_add(granted),
                (Action::Refund { amount, receipt }, _)
                    if receipt.generation == earlier.generation =>
                {
                    earlier.used = earlier.used.saturating_sub(amount);
                }
                _ => {}
            }
        }
    }

    #[cold]
    fn note_fall(&mut self, is_same: bool) {
        let is_newer = |earlier: &Heard| !is_same && earlier.generation == self.heard.generation;
        if self.before_fall.as_deref().is_none_or(is_newer) {
            self.before_fall = Some(Box::new(Heard {
                // The answer has already shown that the key lacks grants, however new it is.
                written_at: Micros(1 << 53),
                ..self.heard
            }));
        }
    }

    #[cold]
    fn hear_of_change(
        &mut self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        now: Micros,
    ) -> News {
        let mut news = News::default();
        match action {
            Action::Refund { amount, receipt } => self.forget_own(receipt.stamp, amount),
            Action::Reset | Action::LateReset(_) => {
                let heard = &self.heard;
                news.is_private = !charge.rule.is_long()
                    && self.pauses.is_none()
                    && heard.is_known
                    && now < heard.received + FRESH
                    && heard.used < charge.rule.capacity;
                if let (Action::LateReset(asked_at), Some(alone)) = (action, &mut self.alone) {
                    alone.reset.take_if(|at| *at == asked_at);
                    (self.pauses.iter_mut()).for_each(|pauses| pauses.put_after(answer.at));
                } else {
                    self.forget_alone(answer.at);
                }
                let ended =
                    Some(answer.receipt.generation).filter(|&one| one > 0 && answer.used == 0);
                self.note_reset(answer.at, ended, !news.is_private);
            }
            Action::Resume => (self.pauses.iter_mut()).for_each(|one| one.note_resume(answer.at)),
            Action::LateCharge(late) => {
                self.raised_at = answer.at;
                (self.alone.iter_mut()).for_each(|alone| alone.late.confirm(&late, charge.cost));
            }
            Action::Restore(memory) => {
                (news.was_lost, self.must_check) = (answer.granted > 0, false);
                if let Memory::Usage { heard_at, .. } = memory {
                    self.before_fall.take_if(|earlier| earlier.at == heard_at);
                    self.raised_at = answer.at;
                }
            }
            _ => {}
        }
        news
    }

    #[cold]
    fn hear_the_rest(
        &mut self,
        action: Action,
        answer: &Answer,
        was_known: bool,
        restores: bool,
        news: &mut News,
    ) {
        if !was_known {
            (self.pauses.iter_mut()).for_each(|pauses| pauses.set_clock(&self.heard));
        }
        if answer.is_paused || self.pauses.is_some() {
            let restored = match action {
                Action::Restore(memory) => Some(memory),
                _ => None,
            };
            let pauses = self.pauses.get_or_insert_default();
            news.was_lost &= !pauses.hear(answer, restored, restores);
            if pauses.matters_until(self.charge.lockout) <= answer.at && !pauses.is_behind() {
                self.pauses = None;
            }
        }
        news.is_back = self.hear_while_alone(was_known);
    }

    /// Another process has reset the budget, at that time of the store's.
    pub fn hear_of_reset(&mut self, at: Micros, now: Micros) {
        if self
            .pauses
            .as_ref()
            .is_some_and(|one| one.has_reset_since(at))
        {
            return;
        }
        if self.heard.at > at {
            self.before_fall.take_if(|earlier| earlier.at <= at);
            let (steps, ends) = (self.charge.lockout, self.heard.ends);
            return (self.pauses.get_or_insert_default()).note_reset(at, 0, ends, steps);
        }
        self.forget_alone(at);
        self.note_reset(at, None, true);
        let heard = &self.heard;
        (self.heard.received, self.heard.at) = (now.min(heard.received + (at - heard.at)), at);
    }

    fn note_reset(&mut self, at: Micros, ended: Option<u64>, is_remembered: bool) {
        if is_remembered {
            let (generation, ends) = (ended.unwrap_or(self.heard.generation), self.heard.ends);
            (self.pauses.get_or_insert_default()).note_reset(
                at,
                generation,
                ends,
                self.charge.lockout,
            );
        }
        self.forget_usage();
    }

    pub fn forget_usage(&mut self) {
        (self.heard.used, self.heard.ends, self.heard.has_refused) = (0, Micros::ZERO, false);
        (self.own, self.before_fall) = (None, None);
    }

    pub fn forget_own(&mut self, stamp: Micros, permits: u64) {
        (self.own.iter_mut()).for_each(|own| own.remove(&self.charge.rule, stamp, permits));
    }

    /// Whether a grant by the store may have left out usage or a pause that this process knows of.
    pub fn doubts(&self, charge: &Charge, answer: &Answer, now: Micros) -> bool {
        let overflows = |earlier: &Heard| {
            let since = match earlier.generation == self.heard.generation {
                true => 0,
                false => self.heard.used,
            };
            let used = earlier.most_at(&charge.rule, self.own.as_deref(), answer.at);
            used.saturating_add(since) > charge.rule.capacity
        };
        self.pauses
            .as_ref()
            .is_some_and(|pauses| pauses.is_behind())
            || self.before_fall.as_deref().is_some_and(overflows)
            || !self.has_room_for(charge, answer, now)
    }

    /// Whether the grant fits beside what the store has been told since, or has yet to be.
    pub fn has_room_for(&self, charge: &Charge, answer: &Answer, now: Micros) -> bool {
        let at = self.heard.store_time(now);
        (self.pauses.as_ref()).is_none_or(|pauses| pauses.in_force(at).is_none())
            && self.whole_usage(answer, now) <= charge.rule.capacity
    }

    /// The usage after a grant, with the late charges that it overtook.
    pub fn whole_usage(&self, answer: &Answer, now: Micros) -> u64 {
        match self.uncharged(now) {
            0 if self.raised_at < answer.at => answer.used,
            uncharged => self.heard.used.saturating_add(uncharged),
        }
    }
}

/// The permits that the answer has handed over.
#[inline]
fn granted_by(action: Action, charge: &Charge, answer: &Answer) -> u64 {
    match action {
        Action::Take => answer.granted.min(1) * charge.cost,
        Action::Lease { .. } => answer.granted,
        _ => 0,
    }
}

impl Entry for Record {
    #[inline]
    fn budget(&self) -> &Budget {
        &self.charge.budget
    }

    /// Pauses and unsent charges are kept, and then the budgets that are used most.
    fn worth(&self, now: Micros) -> Worth {
        let (rule, at) = (&self.charge.rule, self.heard.store_time(now));
        let pauses = self.pauses.as_deref();
        let (used_alone, is_spent) = self.use_of_part(now);
        if pauses.is_some_and(|pauses| pauses.in_force(at).is_some())
            || is_spent
            || (rule.is_long() && self.is_behind())
        {
            return Worth::Everything;
        }
        let used = self.heard.most_at(rule, None, at).max(used_alone);
        let is_of_use = used > 0
            || self.is_behind()
            || (rule.is_long() && now < self.heard.received + FRESH)
            || pauses.is_some_and(|pauses| pauses.matters_until(self.charge.lockout) > at);
        match is_of_use {
            true => Worth::Some {
                share: used as f64 / rule.capacity.max(1) as f64,
                rank: self.heard.received.0,
            },
            false => Worth::Nothing,
        }
    }
}
