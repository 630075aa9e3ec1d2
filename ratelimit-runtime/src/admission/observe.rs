//! Stage 5: the one place that sees how every call ended, with its subject and cost. Logs, metrics
//! and statistics all start here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

use smallvec::SmallVec;

use crate::model::call::{Grant, Resolved, Terms};
use crate::model::error::RateLimitError;
use crate::model::refusal::{Origin, Refusal};
use crate::model::status::Status;
use crate::model::time::Micros;
use crate::telemetry::tally::{Outcome, Tallies, Tally};
use crate::telemetry::{self, metrics};

/// How far the metrics may lag behind the calls.
const PUBLISH_INTERVAL: Micros = Micros::from_millis(100);

pub(crate) struct Observer {
    tallies: Arc<Tallies>,
    /// Whether a controller reports statistics.
    is_sampling: bool,
    /// `None` in a sandbox, which records metrics at once and on the test's own thread.
    scheduler: Option<Waker>,
    has_news: AtomicBool,
    publish_at: AtomicU64,
}

pub(super) struct Waiting<'a>(SmallVec<[&'a Tally; 2]>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        for tally in &self.0 {
            tally.waiting.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Observer {
    pub fn new(tallies: Arc<Tallies>, is_sampling: bool, scheduler: Option<Waker>) -> Self {
        Self {
            tallies,
            is_sampling,
            scheduler,
            has_news: AtomicBool::new(false),
            publish_at: AtomicU64::new(0),
        }
    }

    /// A refused call counts for the limit that refused.
    #[inline(always)]
    pub fn refused(&self, limits: &[Resolved], refusal: Refusal) -> RateLimitError {
        let outcome = Outcome::of(refusal.error.kind());
        let limit = &limits[refusal.limit];
        self.count(limit, outcome, refusal.origin, false);
        if self.is_sampling && matches!(limit.terms, Terms::Blocked(_)) {
            self.tallies.of(&limit.charge.budget).count_blocked();
        }
        refusal.error
    }

    /// A call that a remembered denial has refused.
    #[inline(always)]
    pub fn refused_from_memory(&self, limit: &Resolved) {
        self.count(limit, Outcome::Exceeded, Origin::Remembered, false);
    }

    /// An admitted call counts for each of its limits.
    #[inline(always)]
    pub fn admitted(&self, limits: &[Resolved], grants: &[Grant]) {
        for (index, (limit, grant)) in limits.iter().zip(grants).enumerate() {
            let outcome = if grant.would_refuse() {
                log_shadow(limit, *grant);
                Outcome::WouldRefuse
            } else {
                Outcome::Admitted
            };
            let name = limit.charge.budget.name_id;
            let is_repeat = limits[..index]
                .iter()
                .any(|other| other.charge.budget.name_id == name);
            self.count(limit, outcome, Origin::Store(grant.decided_by), is_repeat);
        }
    }

    /// Counts a call as waiting, once for each of its names, until the result is dropped.
    pub(super) fn waiting(&self, limits: &[Resolved]) -> Waiting<'_> {
        let mut tallies = SmallVec::<[&Tally; 2]>::new();
        for limit in limits.iter().filter(|limit| limit.terms != Terms::Skipped) {
            let tally = self.tallies.of(&limit.charge.budget);
            if tallies.iter().all(|known| known.name != tally.name) {
                tally.waiting.fetch_add(1, Ordering::Relaxed);
                tallies.push(tally);
            }
        }
        Waiting(tallies)
    }

    /// `is_repeat` says that the call has been counted under this name already, for another window.
    #[inline(always)]
    fn count(&self, limit: &Resolved, outcome: Outcome, origin: Origin, is_repeat: bool) {
        if !self.is_sampling && !metrics::ENABLED {
            return;
        }
        let (budget, is_skipped) = (&limit.charge.budget, limit.terms == Terms::Skipped);
        let tally = self.tallies.of(budget);
        let mut serial = tally.count(outcome, origin);
        if is_repeat || is_skipped {
            serial = tally.discount(outcome);
        }
        if self.is_sampling && !is_skipped && tally.sampler.wants(serial) {
            tally
                .sampler
                .note(limit, (!is_repeat).then_some(outcome != Outcome::Admitted));
        }
        if !metrics::ENABLED {
            return;
        }
        let Some(scheduler) = &self.scheduler else {
            return metrics::decisions(budget.name, outcome.name(), origin.name(), 1);
        };
        if !self.has_news.load(Ordering::SeqCst) {
            self.has_news.store(true, Ordering::SeqCst);
            scheduler.wake_by_ref();
        }
    }

    /// Publishes the metrics if they are due, and returns when they next are.
    pub fn maintain(&self, now: Micros) -> Micros {
        let due = Micros(self.publish_at.load(Ordering::Relaxed));
        if now < due {
            return due;
        }
        if self.has_news.swap(false, Ordering::SeqCst) {
            self.publish();
            (self.publish_at).store((now + PUBLISH_INTERVAL).0, Ordering::Relaxed);
        }
        Micros::MAX
    }

    /// Hands the totals to the recorder, on the reporter's thread. False if there are no metrics.
    pub fn publish(&self) -> bool {
        let is_wanted = metrics::ENABLED && self.scheduler.is_some();
        if is_wanted {
            let tallies = Arc::clone(&self.tallies);
            telemetry::defer(move || metrics::publish(&tallies));
        }
        is_wanted
    }
}

/// It runs on the caller's thread, so that the event lies within the caller's span.
#[cold]
fn log_shadow(limit: &Resolved, grant: Grant) {
    let status = Status::new(&limit.charge, &grant.answer);
    if let Terms::Invalid(flaw) = limit.terms {
        let error = RateLimitError::invalid(limit.charge.budget.name, flaw);
        tracing::warn!(%error, "a shadow rate limit cannot be checked");
    }
    tracing::info!(
        limit = status.name(),
        cost = limit.charge.cost,
        retry_after = ?status.retry_after(),
        "a shadow rate limit would have refused this call"
    );
}
