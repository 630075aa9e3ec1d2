//! All that a process knows of one budget: what it last heard, and what it has yet to send.
//!
//! A record does no I/O, and is handed the time. It hears an answer, decides alone (`alone.rs`), and
//! gives the next thing to send (`unsent.rs`).

use super::alerts::Raised;
use super::alone::Alone;
use super::fall::Fall;
use super::heard::Heard;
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
    pub pauses: Option<Box<Pauses>>,
    pub alone: Option<Box<Alone>>,
    pub raised: Option<Box<Raised>>,
    pub fall: Option<Box<Fall>>,
    /// What was last heard of a sliding budget before a break, until a sync has shown what that lost.
    pub before_break: Option<Box<Heard>>,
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

/// The store's time of a reset that it has answered, and the generation that this ended or zero.
pub(super) fn reset_of(action: Action, answer: &Answer) -> (Micros, u64) {
    match action {
        // It did nothing, since one had landed at that time.
        Action::LateReset(_) if answer.granted > 0 => (Micros(answer.granted), 0),
        _ if answer.used == 0 => (answer.at, answer.receipt.generation),
        _ => (answer.at, 0),
    }
}

impl Record {
    pub fn new(charge: &Charge) -> Self {
        Self {
            charge: Charge {
                enforced: true,
                ..charge.costing(0)
            },
            heard: Heard::default(),
            pauses: None,
            alone: None,
            raised: None,
            fall: None,
            before_break: None,
            must_check: false,
            raised_at: Micros::ZERO,
            is_queued: false,
            turns: 0,
        }
    }

    #[inline]
    pub fn pauses(&self) -> &Pauses {
        self.pauses.as_deref().unwrap_or(&Pauses::NONE)
    }

    pub fn pauses_mut(&mut self) -> &mut Pauses {
        let pauses = self.pauses.get_or_insert_with(|| Box::new(Pauses::NONE));
        pauses.steps = self.charge.lockout;
        pauses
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
        let granted = match action {
            Action::Take => answer.granted.min(1) * charge.cost,
            Action::Lease { .. } => answer.granted,
            _ => {
                self.hear_of_change(action, charge, answer, received, &mut news);
                0
            }
        };
        if self.heard.supersedes(action, answer, sent) {
            self.heard.note_earlier(action, answer);
        } else if !self.is_void(action, answer) {
            if restores && self.heard.can_be_restored(&charge.rule) && answer.at > self.heard.at {
                self.look_for_fall(action, charge, answer, granted);
            }
            let was_known = self.heard.is_known;
            self.heard.update(action, charge, answer, received);
            if !was_known {
                self.set_clock();
            }
            if answer.is_paused || self.pauses.is_some() {
                news.was_lost &= !self.hear_of_pause(action, answer, restores);
            }
            news.is_back = self.hear_while_alone();
        }
        if charge.rule.is_sliding() && !answer.is_paused && granted > 0 {
            let own = self.heard.own.get_or_insert_default();
            own.add(&charge.rule, answer.receipt.stamp, granted);
            self.add_to_what_was_heard(answer, granted);
        }
        self.heard.forget_own(action, &charge.rule);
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
                eases_to: own.min(answer.used),
                is_known: true,
                has_refused: action == Action::Take && answer.granted == 0,
                ..Heard::default()
            };
        }
    }

    /// Whether the answer is from before a reset that has been heard of.
    #[inline]
    fn is_void(&mut self, action: Action, answer: &Answer) -> bool {
        if !self.pauses().shows_ended_usage(answer) {
            return false;
        }
        let is_earlier = self.pauses().has_reset_since(answer.at);
        self.must_check |= !is_earlier && !matches!(action, Action::Restore(_));
        is_earlier
    }

    #[cold]
    fn hear_of_change(
        &mut self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        now: Micros,
        news: &mut News,
    ) {
        match action {
            Action::Refund { amount, receipt } => self.explain_fall(amount, receipt, answer),
            Action::Reset | Action::LateReset(_) => {
                let heard = &self.heard;
                news.is_private = !charge.rule.is_long()
                    && self.pauses.is_none()
                    && heard.is_known
                    && now < heard.received + FRESH
                    && heard.used < charge.rule.capacity;
                if let (Action::LateReset(asked_at), Some(alone)) = (action, &mut self.alone) {
                    alone.reset.take_if(|at| *at == asked_at);
                    if let Some(pauses) = &mut self.pauses {
                        pauses.put_after(answer.at);
                    }
                } else {
                    self.forget_alone(answer.at);
                }
                if !news.is_private {
                    let known = self.heard.generation;
                    let goes_on = answer.used > 0 && known == answer.receipt.generation;
                    match reset_of(action, answer) {
                        (at, 0) if !goes_on => self.note_reset(at, known),
                        (at, ended) => self.note_reset(at, ended),
                    }
                }
                self.forget_usage();
            }
            Action::Resume => self.note_resume(answer.at),
            Action::Owe => self.add_to_what_was_heard(answer, charge.cost),
            Action::LateCharge(late) => {
                self.raised_at = answer.at;
                if let Some(alone) = &mut self.alone {
                    alone.late.confirm(&late, charge.cost);
                }
            }
            Action::Restore(memory) => {
                (news.was_lost, self.must_check) = (answer.granted > 0, false);
                if let Memory::Usage { heard_at, .. } = memory {
                    self.fall.take_if(|fall| {
                        fall.before.at == heard_at && !fall.before.has_more_proof_than(memory)
                    });
                    self.raised_at = answer.at;
                }
            }
            _ => {}
        }
    }

    /// The first answer has come, so the times that were this process's become the store's.
    fn set_clock(&mut self) {
        if let Some(pauses) = &mut self.pauses {
            pauses.set_clock(&self.heard);
        }
        if let Some(alone) = &mut self.alone {
            alone.late.set_clock(&self.charge.rule, &self.heard);
            alone.reset = alone.reset.map(|at| self.heard.store_time(at));
        }
    }

    /// Returns whether the answer is to a pause that was made here.
    #[cold]
    fn hear_of_pause(&mut self, action: Action, answer: &Answer, restores: bool) -> bool {
        let pauses = self.pauses_mut();
        let was_unsent = pauses.hear(action, answer, restores);
        if pauses.matters_until() <= answer.at && !pauses.is_behind() {
            self.pauses = None;
        }
        was_unsent
    }

    /// Another process has reset the budget, at that time of the store's. It has `ended` that
    /// generation, unless that is zero.
    pub fn hear_of_reset(&mut self, at: Micros, ended: u64, now: Micros) {
        if self.pauses().has_reset_since(at) {
            return;
        }
        if self.heard.at > at {
            self.fall.take_if(|fall| fall.before.at <= at);
            self.before_break.take_if(|before| before.at <= at);
            // Some of them may be from before the reset.
            self.heard.own = None;
            return self.note_reset(at, ended);
        }
        self.forget_alone(at);
        // Usage that still counted has ended too, though a bucket's generation may have changed since.
        let generation = match ended == 0 || (self.heard.used > 0 && self.heard.ends > at) {
            true => self.heard.generation,
            false => ended,
        };
        self.note_reset(at, generation);
        self.forget_usage();
        let heard = &mut self.heard;
        (heard.received, heard.at) = (now.min(heard.received + (at - heard.at)), at);
    }

    fn note_reset(&mut self, at: Micros, generation: u64) {
        // A later answer no longer says when the usage would have ended.
        let usage_ends = match self.heard.at >= at {
            true => self.heard.ends.max(at + self.charge.rule.per),
            false => self.heard.ends,
        };
        self.pauses_mut().note_reset(at, generation, usage_ends);
    }

    pub fn note_resume(&mut self, at: Micros) {
        if let Some(pauses) = &mut self.pauses {
            pauses.note_resume(at);
        }
    }

    pub fn forget_usage(&mut self) {
        (self.heard.used, self.heard.ends, self.heard.has_refused) = (0, Micros::ZERO, false);
        (self.heard.own, self.fall, self.before_break) = (None, None, None);
    }

    /// Whether a grant by the store may have left out usage or a pause that this process knows of.
    pub fn doubts(&self, charge: &Charge, answer: &Answer, now: Micros) -> bool {
        self.pauses().is_behind()
            || self.pauses().were_passed_over(answer.at)
            || self.may_have_lost_too_much(&charge.rule, answer.at)
            || self.whole_usage(answer, now) > charge.rule.capacity
    }

    /// Whether the grant fits beside what the store has been told since, or has yet to be.
    pub fn has_room_for(&self, charge: &Charge, answer: &Answer, now: Micros) -> bool {
        self.pauses().in_force(self.heard.store_time(now)).is_none()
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

impl Entry for Record {
    #[inline]
    fn budget(&self) -> &Budget {
        &self.charge.budget
    }

    /// Pauses and unsent charges are kept, and then the budgets that are used most.
    fn worth(&self, now: Micros) -> Worth {
        let (rule, at) = (&self.charge.rule, self.heard.store_time(now));
        let mut used = self.heard.roughly_at(rule, at);
        if let Some(alone) = &self.alone
            && let Some(part) = &alone.part
        {
            // How much of the whole its part's usage stands for.
            let as_whole = part.used(rule, now).saturating_mul(part.processes.into());
            if part.spent > 0 && as_whole >= rule.capacity {
                return Worth::Everything;
            }
            used = used.max(as_whole);
        }
        if self.pauses().in_force(at).is_some() || (rule.is_long() && self.is_behind()) {
            return Worth::Everything;
        }
        let is_of_use = used > 0
            || self.is_behind()
            || (rule.is_long() && now < self.heard.received + FRESH)
            || self.pauses().matters_until() > at;
        match is_of_use {
            true => Worth::Some {
                share: used as f64 / rule.capacity.max(1) as f64,
                rank: self.heard.received.0,
            },
            false => Worth::Nothing,
        }
    }
}
