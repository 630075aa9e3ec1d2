//! One record for each budget, and what reads it when the store fails: the outage policy, late
//! charges and restoring. A sandbox runs the same code.

mod alerts;
mod alone;
mod announcements;
mod fall;
mod fleet;
mod heard;
mod late;
mod losses;
mod part;
mod pauses;
mod policy;
mod record;
mod restoring;
mod review;
mod rollback;
mod sender;
mod unsent;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use parking_lot::Mutex;

use self::alerts::Alerts;
use self::announcements::Announcements;
pub(crate) use self::fleet::{Callers, Fleet};
use self::losses::GivenUp;
use self::record::Record;
pub(crate) use self::restoring::Restoring;
use self::sender::Sender;
use crate::model::failure::{Failure, Overload};
use crate::model::on_outage::OnOutage;
use crate::model::operation::{Action, Answer, Charge};
use crate::model::time::{Clock, Micros};
use crate::slots::Holdings;
use crate::store::bounded::{Bounded, Full};
use crate::store::{Listener, Store};

pub(crate) struct Outage {
    pub fleet: Fleet,
    pub restoring: Restoring,
    pub alerts: Alerts,
    /// A shard's mark is the id of the last record that heard of something worth restoring.
    records: Bounded<Record>,
    sender: Mutex<Sender>,
    /// Some record is behind, or has been a moment ago.
    is_sending: AtomicBool,
    /// When the way to the store last broke, or zero once a later sync has been answered.
    broken_at: AtomicU64,
    announcements: Mutex<Announcements>,
    given_up: Mutex<GivenUp>,
    default_policy: OnOutage,
    holdings: Arc<Holdings>,
    clock: Clock,
    scheduler: Waker,
}

pub(crate) struct Settings {
    pub default_policy: OnOutage,
    pub instances: u32,
    pub max_keys: usize,
    pub restores: bool,
    /// Whether other processes can draw on the store.
    pub is_shared: bool,
}

impl Outage {
    pub fn new(
        settings: &Settings,
        holdings: Arc<Holdings>,
        clock: Clock,
        scheduler: Waker,
    ) -> Self {
        Self {
            fleet: Fleet::new(settings.instances, settings.is_shared),
            restoring: Restoring::new(settings.restores, settings.is_shared),
            records: Bounded::new(settings.max_keys),
            alerts: Alerts::default(),
            sender: Mutex::default(),
            is_sending: AtomicBool::new(false),
            broken_at: AtomicU64::new(0),
            announcements: Mutex::default(),
            given_up: Mutex::default(),
            default_policy: settings.default_policy,
            holdings,
            clock,
            scheduler,
        }
    }

    /// Does the background work that is due, and returns when there next is some.
    pub fn maintain(self: &Arc<Self>, store: &Store) -> Micros {
        let now = self.clock.now();
        (self.send(store))
            .min(self.announce(store, now))
            .min(self.send_alerts(store, now))
            .min(self.warn_of_loss(now))
            .min(self.fleet.maintain(now))
    }

    /// Waits for the fate of every settlement, and fails if one is still waiting or was given up.
    pub async fn flush(self: &Arc<Self>, store: &Store) -> Result<(), Failure> {
        loop {
            self.send_now(store);
            store.flush().await;
            if self.sender.lock().is_clear()? {
                // The resets among them are announced only now.
                if self.announce_now(store) {
                    store.flush().await;
                }
                self.flush_alerts(store).await?;
                return self.given_up.lock().failure.take().map_or(Ok(()), Err);
            }
        }
    }

    /// Keeps a pause or a reset that the application asked for, and the store has not confirmed.
    pub fn keep_for_later(&self, action: Action, charge: &Charge, asked: Micros) {
        let _ = self.change(charge, self.clock.now(), |record| {
            record.keep_request(action, asked)
        });
    }

    /// Whether a call that the policy refuses as unavailable may yet pass, if it waits.
    pub fn is_shared(&self, charge: &Charge) -> bool {
        self.policy_of(charge) == OnOutage::Share
    }

    pub fn wake_scheduler(&self) {
        self.scheduler.wake_by_ref();
    }

    fn policy_of(&self, charge: &Charge) -> OnOutage {
        charge.on_outage.unwrap_or(self.default_policy)
    }

    /// Changes the budget's record, which it opens if need be, and queues whatever that leaves unsent.
    #[inline]
    fn change<T>(
        &self,
        charge: &Charge,
        now: Micros,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Result<T, Full> {
        let id = charge.budget.id;
        let mut shard = self.records.lock_for(id);
        let record = match shard.by_id(id) {
            Some(record) => record,
            None => (self.records).insert(&mut shard, Record::new(charge), |_| false, now)?,
        };
        record.follow(charge);
        let result = change(record);
        let must_queue = record.claim_place_in_queue();
        if charge.rule.is_long() {
            shard.mark = id;
        }
        drop(shard);
        if must_queue {
            self.enqueue(id);
        }
        Ok(result)
    }

    /// Without a record, the result is false or nothing.
    fn visit<T: Default>(&self, id: u64, visit: impl FnOnce(&mut Record) -> T) -> T {
        self.records
            .lock_for(id)
            .by_id(id)
            .map(visit)
            .unwrap_or_default()
    }
}

impl Listener for Outage {
    /// Every answer passes through here.
    fn answered(
        &self,
        action: Action,
        charge: &Charge,
        answer: &Answer,
        sent: Micros,
        received: Micros,
    ) {
        self.fleet.note_answer(answer.at, received);
        if charge.rule.is_slots() {
            if matches!(action, Action::Report { released, taken } if taken > Some(released)) {
                self.holdings.renewed(charge, sent);
            }
            let own = self
                .holdings
                .held(charge, answer.granted > 0 || action != Action::Take);
            let _ = self.change(charge, received, |record| {
                record.hear_of_slots(action, answer, own, sent, received)
            });
            return;
        }
        let news = self.change(charge, received, |record| {
            let restores = self.restoring.trusts(record.heard.received, received);
            if restores && charge.rule.is_sliding() && self.is_after_break() {
                record.keep_what_was_heard();
            }
            let news = record.hear(action, charge, answer, sent, received, restores);
            if news.is_back {
                self.fleet.note_return(answer.at, received);
            }
            if !charge.alert_at.is_empty() {
                // The alerts may have been lost with the usage. They come again with the same ids.
                record.raised.take_if(|_| news.was_lost);
                self.look_for_levels(record, action, charge, answer);
            }
            record.end_part_unless(|| self.holds_back(charge, received));
            news
        });
        let news = news.unwrap_or_default();
        if !news.is_private
            && matches!(
                action,
                Action::Reset | Action::LateReset(_) | Action::Resume
            )
        {
            self.add_announcement(action, &charge.budget, answer);
        }
        if let Action::Restore(memory) = action
            && news.was_lost
        {
            self.note_restored(memory, answer, received);
        }
    }

    fn measured(&self, action: Action, charge: &Charge, answer: &Answer, now: Micros) {
        let _ = self.change(charge, now, |record| {
            self.look_for_levels(record, action, charge, answer);
        });
    }

    fn unsettled(&self, action: Action, charge: &Charge, failure: Failure, now: Micros) {
        // A holder of slots repeats its totals until they arrive, and the next report mends a lost one.
        if charge.rule.is_slots() || charge.rule.is_reported() {
            return;
        }
        if matches!(failure, Failure::Outage(_)) {
            self.fleet.note_outage(false, now);
        }
        // Only a reset can be sent again without harm.
        let may_keep = action == Action::Reset || !failure.may_have_run();
        if !may_keep {
            // If it was a refund and has run, the grant no longer counts.
            let forget = |record: &mut Record| record.heard.forget_own(action, &charge.rule);
            self.visit(charge.budget.id, forget);
        }
        let keep = |record: &mut Record| record.keep_settlement(action, charge, now);
        match may_keep.then(|| self.change(charge, now, keep)) {
            Some(Ok(true)) => {}
            Some(Err(Full)) => self.give_up(charge, Overload::Keys.into(), now),
            _ => self.give_up(charge, failure, now),
        }
    }

    fn connected(&self, now: Micros) {
        self.note_break(now);
    }

    fn may_lease(&self, charge: &Charge, now: Micros) -> bool {
        let is_behind = || self.visit(charge.budget.id, |record| record.is_behind());
        !(self.is_wary() && (self.holds_back(charge, now) || is_behind()))
    }

    fn has_admitted(&self, charge: &Charge) -> bool {
        self.visit(charge.budget.id, |record| record.resolve_doubt(charge.cost))
    }
}
