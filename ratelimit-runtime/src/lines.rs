//! The lines in which calls wait for their permits. They do no I/O, and are handed the time.
//!
//! Once a call has been refused, only the first in its line asks again. That keeps the order,
//! spares Redis a stampede, and stops small costs from starving a large one.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Notify;

use crate::status::Status;
use crate::time::Micros;

#[derive(Default)]
pub(crate) struct Lines(DashMap<u64, Line, foldhash::fast::RandomState>);

#[derive(Default)]
struct Line {
    /// By ticket, which is the order of arrival.
    waiters: BTreeMap<u64, Waiter>,
    next_ticket: u64,
    /// The refusal that closed the line. While there is none, every arrival tries for itself.
    refusal: Option<Status>,
    /// Nobody is served before this.
    opens_at: Micros,
}

struct Waiter {
    cost: u64,
    deadline: Micros,
    /// When it is worth trying, once it is first.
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
        self.0
            .iter()
            .map(|line| line.waiters.values().filter(|waiter| waiter.asleep).count())
            .sum()
    }

    /// Lets the first in the line try again, after permits have come back early.
    pub fn nudge(&self, line: u64) {
        if let Some(mut line) = self.0.get_mut(&line) {
            line.opens_at = Micros::ZERO;
            if let Some(first) = line.waiters.values_mut().next() {
                first.due = Micros::ZERO;
                first.bell.notify_one();
            }
        }
    }

    pub fn join(&self, id: u64, cost: u64, deadline: Micros, now: Micros) -> Place<'_> {
        let mut line = self.0.entry(id).or_default();
        // A cost above the first's cannot overtake it, and has to learn whether its own, longer
        // wait is within its deadline.
        let costs_more = line
            .waiters
            .values()
            .next()
            .is_some_and(|first| cost > first.cost);
        let waiter = Waiter {
            cost,
            deadline,
            due: Micros::ZERO,
            cleared: line.refusal.is_none() || (costs_more && now < line.opens_at),
            asleep: false,
            bell: Arc::default(),
        };
        let (ticket, bell) = (line.next_ticket, Arc::clone(&waiter.bell));
        line.next_ticket += 1;
        line.waiters.insert(ticket, waiter);
        Place {
            lines: self,
            line: id,
            ticket,
            bell,
        }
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
            let waiter = line.waiters.get_mut(&self.ticket)?;
            let turn = match line.refusal {
                _ if std::mem::take(&mut waiter.cleared) => Turn::Try,
                Some(_) if is_first && now < waiter.due => Turn::Sleep(waiter.due),
                Some(refusal) if !is_first && (out_of_time || line.opens_at > waiter.deadline) => {
                    let wait = line.opens_at.max(waiter.due) - now;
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

    /// Its permit will be there at `opens_at`, and it will ask at `due`.
    pub fn refused(&self, refusal: Status, opens_at: Micros, due: Micros) {
        self.with_line(|line| {
            line.waiters.get_mut(&self.ticket)?.due = due;
            line.refusal.get_or_insert(refusal);
            if line.waiters.keys().next() == Some(&self.ticket) {
                (line.refusal, line.opens_at) = (Some(refusal), opens_at);
                let too_late = line
                    .waiters
                    .values()
                    .filter(|waiter| waiter.deadline < opens_at);
                too_late.for_each(|waiter| waiter.bell.notify_one());
            }
            Some(())
        });
    }

    /// It has its permit. Those behind it may go together as far as `room` lasts, and another call
    /// of the same cost would pass at `next_at`.
    pub fn served(self, mut room: u64, next_at: Micros) {
        self.with_line(|line| {
            let mut waiters = line.waiters.iter_mut();
            let (_, first) = waiters
                .next()
                .filter(|(ticket, _)| **ticket == self.ticket)?;
            for (_, waiter) in waiters.take_while(|_| line.refusal.is_some()) {
                let Some(rest) = room.checked_sub(waiter.cost) else {
                    if waiter.cost >= first.cost && next_at <= waiter.deadline {
                        waiter.due = next_at;
                    }
                    break;
                };
                (room, waiter.due) = (rest, Micros::ZERO);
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
                line.opens_at = Micros::ZERO;
                first.bell.notify_one();
            }
            false
        });
    }
}
