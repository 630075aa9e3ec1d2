//! Identical calls that travel as one operation, and share out its answer. Most groups are of one.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::model::failure::Failure;
use crate::model::operation::{Answers, Operation};

pub(crate) type Outcome = Result<Answers, Failure>;

/// The job's end.
pub(crate) struct Group {
    shared: Arc<Shared>,
    size: usize,
}

/// One caller's end, and the future of its outcome. It never spins, as Tokio's channel would when a
/// blocking call inside a task has used up the task's budget.
pub(crate) struct Member {
    shared: Arc<Shared>,
    number: usize,
    is_done: bool,
}

struct Shared {
    operation: Arc<Operation>,
    state: Mutex<State>,
    /// It is set under the lock, and comes with the members that were left out.
    outcome: OnceLock<(Outcome, Vec<usize>)>,
}

#[derive(Default)]
struct State {
    /// By the member's number.
    wakers: SmallVec<[Option<Waker>; 1]>,
    /// The members that have left. The first `left_out` did so before the operation was sent.
    gone: Vec<usize>,
    left_out: usize,
}

impl Group {
    pub fn new(operation: Arc<Operation>) -> (Self, Member) {
        let shared = Arc::new(Shared {
            operation,
            state: Mutex::default(),
            outcome: OnceLock::new(),
        });
        let mut group = Self { shared, size: 0 };
        let first = group.join();
        (group, first)
    }

    pub fn join(&mut self) -> Member {
        self.size += 1;
        Member {
            shared: Arc::clone(&self.shared),
            number: self.size - 1,
            is_done: false,
        }
    }

    /// Leaves out the members that have gone, and returns how many calls are to be sent.
    pub fn count_for_sending(&self) -> u64 {
        let mut state = self.shared.state.lock();
        state.left_out = state.gone.len();
        (self.size - state.left_out) as u64
    }

    /// Returns the answers of the calls that were sent, and whose members have gone since.
    pub fn deliver(&self, outcome: Outcome) -> Vec<Answers> {
        let mut state = self.shared.state.lock();
        let State {
            wakers,
            gone: mut left_out,
            left_out: count,
        } = mem::take(&mut *state);
        let late = left_out.split_off(count);
        self.shared.outcome.get_or_init(|| (outcome, left_out));
        drop(state);
        for waker in wakers.into_iter().flatten() {
            shielded(|| waker.wake());
        }
        let answers = |number| self.shared.outcome_of(number)?.ok();
        late.into_iter().filter_map(answers).collect()
    }
}

impl Shared {
    #[inline]
    fn outcome_of(&self, number: usize) -> Option<Outcome> {
        let (outcome, left_out) = self.outcome.get()?;
        let earlier = number - left_out.iter().filter(|&&other| other < number).count();
        Some(match outcome {
            Ok(answers) => Ok(self.operation.share(answers, earlier as u64, 1)),
            Err(failure) => Err(failure.clone()),
        })
    }
}

impl Member {
    /// Returns the refunds for a grant that has come and was never read. The transport reclaims one
    /// that comes later.
    pub fn leave(&mut self) -> Vec<Operation> {
        if mem::replace(&mut self.is_done, true) {
            return Vec::new();
        }
        let mut state = self.shared.state.lock();
        match self.shared.outcome_of(self.number) {
            Some(Ok(answers)) => return self.shared.operation.undo(&answers).collect(),
            Some(Err(_)) => {}
            None => state.gone.push(self.number),
        }
        let waker = state.wakers.get_mut(self.number).and_then(Option::take);
        drop((state, waker));
        Vec::new()
    }

    fn wait(&self, waker: &Waker) -> Option<Outcome> {
        let mut waker = Some(waker.clone());
        let mut state = self.shared.state.lock();
        if state.wakers.len() <= self.number {
            state.wakers.resize(self.number + 1, None);
        }
        mem::swap(&mut state.wakers[self.number], &mut waker);
        drop(state);
        self.shared.outcome_of(self.number)
    }
}

impl Future for Member {
    type Output = Outcome;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let outcome = (self.shared.outcome_of(self.number)).or_else(|| self.wait(cx.waker()));
        self.is_done = outcome.is_some();
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if !self.is_done {
            self.leave();
        }
    }
}

/// Runs a waker or a callback, which may be the application's code and may panic.
pub(super) fn shielded(recipient: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(recipient));
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::model::operation::{Action, Answer};
    use crate::model::quota::Algorithm;
    use crate::store::redis::driver::ping_charge;

    #[test]
    fn every_grant_has_one_owner_whenever_members_leave() {
        let charge = ping_charge(0, Algorithm::Counter).costing(1);
        let (mut group, never_sent) = Group::new(Operation::single(Action::Take, charge).into());
        let [reads, leaves_in_flight, leaves_unread, refused] = [(); 4].map(|()| group.join());
        drop(never_sent);
        assert_eq!(group.count_for_sending(), 4);
        drop(leaves_in_flight);

        let three_of_four = Answer {
            granted: 3,
            used: 13,
            ..Answer::default()
        };
        let seen = |answers: &Answers| (answers[0].granted, answers[0].used);
        let unheard = group.deliver(Ok([three_of_four].into()));
        assert_eq!(Vec::from_iter(unheard.iter().map(seen)), [(1, 12)]);
        assert_eq!({ leaves_unread }.leave().len(), 1);
        let read = |member: Member| seen(&member.now_or_never().unwrap().ok().unwrap());
        assert_eq!([reads, refused].map(read), [(1, 11), (0, 13)]);
    }
}
