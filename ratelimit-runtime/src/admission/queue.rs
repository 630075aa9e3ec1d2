//! The lines in which calls wait for their permits. They do no I/O, and are handed the time.
//!
//! Once a call has been refused, only the first in its line asks again. That keeps the order,
//! spares Redis a stampede, and stops small costs from starving a large one.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Notify;

use crate::model::status::Status;
use crate::model::time::Micros;

/// How soon a sleeper sees a refund, a reset or a lifted pause from another process.
const MAX_SLEEP: Micros = Micros::SECOND;

#[derive(Default)]
pub(crate) struct Lines(DashMap<u64, Line, foldhash::fast::RandomState>);

#[derive(Default)]
struct Line {
    /// By ticket, which is the order of arrival.
    waiters: BTreeMap<u64, Waiter>,
    next_ticket: u64,
    /// The refusal that closed the line. While there is none, every arrival tries for itself.
    refusal: Option<Status>,
    /// No waiter's deadline is earlier, which saves looking at them all.
    earliest_deadline: Micros,
}

struct Waiter {
    cost: u64,
    deadline: Micros,
    /// Its permits will not be there before this.
    ready_at: Micros,
    /// When it will try, once it is first.
    due: Micros,
    /// It may try once without being first.
    cleared: bool,
    asleep: bool,
    bell: Arc<Notify>,
}

pub(crate) enum Turn {
    Try,
    /// It is first, and sleeps until then unless its bell rings.
    Sleep(Micros),
    /// Others are ahead, and its bell will ring.
    Behind,
    /// Those ahead will not be served by its deadline.
    GiveUp(Status),
}

/// A place in a line, given up when dropped.
pub(crate) struct Place<'a> {
    lines: &'a Lines,
    line: u64,
    ticket: u64,
    pub bell: Arc<Notify>,
}

impl Lines {
    pub fn exists(&self, line: u64) -> bool {
        self.0.contains_key(&line)
    }

    pub fn sleepers(&self) -> usize {
        let asleep = |line: &Line| line.waiters.values().filter(|waiter| waiter.asleep).count();
        self.0.iter().map(|line| asleep(&line)).sum()
    }

    /// Lets the first in the line try again, after permits have come back early.
    pub fn nudge(&self, line: u64) {
        if let Some(mut line) = self.0.get_mut(&line)
            && let Some(first) = line.waiters.values_mut().next()
        {
            (first.ready_at, first.due) = (Micros::ZERO, Micros::ZERO);
            first.bell.notify_one();
        }
    }

    pub fn join(&self, id: u64, cost: u64, deadline: Micros, now: Micros) -> Place<'_> {
        let mut line = self.0.entry(id).or_default();
        // A cost above the first's cannot overtake it, and has to learn whether its own, longer
        // wait is within its deadline.
        let cannot_overtake = |first: &Waiter| cost > first.cost && now < first.ready_at;
        let waiter = Waiter {
            cost,
            deadline,
            ready_at: Micros::ZERO,
            due: Micros::ZERO,
            cleared: line.refusal.is_none() || line.first().is_some_and(cannot_overtake),
            asleep: false,
            bell: Arc::default(),
        };
        let (ticket, bell) = (line.next_ticket, Arc::clone(&waiter.bell));
        line.next_ticket += 1;
        line.earliest_deadline = line.earliest_deadline.min(deadline);
        line.waiters.insert(ticket, waiter);
        Place {
            lines: self,
            line: id,
            ticket,
            bell,
        }
    }
}

impl Line {
    fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    /// Nobody is served before this.
    fn opens_at(&self) -> Micros {
        self.first().map_or(Micros::ZERO, |first| first.ready_at)
    }

    fn wake_those_out_of_time(&mut self) {
        let opens_at = self.opens_at();
        if opens_at > self.earliest_deadline {
            self.earliest_deadline = Micros::MAX;
            for waiter in self.waiters.values() {
                self.earliest_deadline = self.earliest_deadline.min(waiter.deadline);
                if waiter.deadline < opens_at {
                    waiter.bell.notify_one();
                }
            }
        }
    }
}

impl Waiter {
    fn expect(&mut self, wait: Micros, delay: Micros, now: Micros) {
        self.ready_at = now + wait;
        self.due = (now + (wait + delay).min(MAX_SLEEP)).min(self.deadline);
    }
}

impl Place<'_> {
    /// The line lasts as long as any place in it.
    fn with_line<T>(&self, visit: impl FnOnce(&mut Line) -> Option<T>) -> Option<T> {
        visit(&mut *self.lines.0.get_mut(&self.line)?)
    }

    pub fn turn(&self, now: Micros, out_of_time: bool) -> Turn {
        let turn = self.with_line(|line| {
            let is_first = line.waiters.keys().next() == Some(&self.ticket);
            let opens_at = line.opens_at();
            let waiter = line.waiters.get_mut(&self.ticket)?;
            let turn = match &line.refusal {
                _ if std::mem::take(&mut waiter.cleared) => Turn::Try,
                Some(_) if is_first && now < waiter.due => Turn::Sleep(waiter.due),
                Some(refusal) if !is_first && (out_of_time || opens_at > waiter.deadline) => {
                    let wait = opens_at.max(waiter.ready_at) - now;
                    Turn::GiveUp(refusal.retrying_after(wait.max(Micros::MILLISECOND)))
                }
                Some(_) if !is_first => Turn::Behind,
                _ => Turn::Try,
            };
            waiter.asleep = matches!(turn, Turn::Sleep(_) | Turn::Behind);
            Some(turn)
        });
        turn.unwrap_or(Turn::Try)
    }

    /// Its permits are `wait` away, and it will ask `delay` later than that.
    pub fn refused(&self, refusal: Status, wait: Micros, delay: Micros, now: Micros) {
        self.with_line(|line| {
            line.waiters.get_mut(&self.ticket)?.expect(wait, delay, now);
            line.refusal = Some(refusal);
            line.wake_those_out_of_time();
            Some(())
        });
    }

    /// It has its permits. Those behind it may go together as far as `room` lasts, and another
    /// call of the same cost would have to `wait`.
    pub fn served(self, mut room: u64, wait: Micros, now: Micros) {
        self.with_line(|line| {
            line.refusal.as_ref()?;
            let mut waiters = line.waiters.iter_mut();
            let (_, first) = waiters
                .next()
                .filter(|(ticket, _)| **ticket == self.ticket)?;
            for (_, waiter) in waiters {
                let Some(rest) = room.checked_sub(waiter.cost) else {
                    if waiter.cost >= first.cost && now + wait <= waiter.deadline {
                        waiter.expect(wait, Micros::ZERO, now);
                    }
                    break;
                };
                room = rest;
                waiter.expect(Micros::ZERO, Micros::ZERO, now);
                if std::mem::take(&mut waiter.asleep) {
                    waiter.cleared = true;
                    waiter.bell.notify_one();
                }
            }
            Some(())
        });
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.lines.0.remove_if_mut(&self.line, |_, line| {
            line.waiters.remove(&self.ticket);
            let Some((&ticket, first)) = line.waiters.first_key_value() else {
                return true;
            };
            if ticket > self.ticket {
                first.bell.notify_one();
                line.wake_those_out_of_time();
            }
            false
        });
    }
}
