//! A budget that somebody else counts: the twin of `reported.lua`, which explains it. Both reckon in
//! doubles, so that they round alike.

use crate::model::operation::{Action, Answer, Charge, Receipt};
use crate::model::report::{Count, Finding, Heard};
use crate::model::time::Micros;

const SECOND: f64 = 1e6;
const PATIENCE: f64 = 1.5 * SECOND;
const JITTER: f64 = SECOND / 4.0;
const MEMORY: f64 = 60.0 * SECOND;
const FADING: f64 = 120.0 * SECOND;
const SOON: f64 = 1_000.0;
const NONE: f64 = (1_u64 << 50) as f64;
const NOT_STATED: f64 = -1.0;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Unknown,
    Counted,
    Open,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reported {
    generation: u64,
    clock: f64,
    pause: f64,
    expires: f64,
    mode: Mode,
    level: f64,
    rate: f64,
    limit: f64,
    reserve: f64,
    sent: f64,
    done: f64,
    granted_at: f64,
    heard_at: f64,
    lowest: f64,
    ends: f64,
    least: f64,
    most: f64,
    foreign: f64,
    watched: f64,
    delay: f64,
    longest: f64,
    given_up_at: f64,
}

impl Reported {
    pub fn is_known(&self, now: Micros) -> bool {
        (now.0 as f64) < self.expires.max(self.pause)
    }

    fn at(mut self, now: Micros) -> Self {
        if !self.is_known(now) {
            self = Self::default();
        }
        let now = now.0 as f64;
        if self.rate > 0.0 && now > self.clock {
            self.level = (self.level + (now - self.clock) * self.rate).min(self.limit);
        }
        self.clock = self.clock.max(now);
        self
    }

    fn is_paused(&self) -> bool {
        self.pause > self.clock
    }

    fn is_quiet(&self) -> bool {
        self.done >= self.sent || self.clock >= self.granted_at + PATIENCE
    }

    fn asks_at(&self) -> f64 {
        (self.ends + self.delay.min(JITTER)).max(self.heard_at + self.delay)
    }

    fn is_shared(&self) -> bool {
        self.foreign * 2.0 >= self.least.max(1.0)
    }

    fn used_by(&self, Charge { rule, cost, .. }: &Charge) -> u64 {
        let may_ask = match self.rate > 0.0 {
            true => self.level >= self.limit,
            false => self.is_quiet() && self.clock >= self.asks_at(),
        };
        let room = match (self.level - self.reserve) as u64 {
            _ if self.mode == Mode::Open => rule.capacity,
            room if may_ask => room.max(*cost),
            room => room,
        };
        rule.capacity.saturating_sub(room).max(1)
    }

    pub fn fits(&self, charge: &Charge, now: Micros) -> bool {
        let state = self.at(now);
        let room = charge.rule.capacity.saturating_sub(state.used_by(charge));
        charge.cost == 0 || (!state.is_paused() && charge.cost <= room)
    }

    fn fits_at(&self, cost: f64) -> f64 {
        let at = if self.rate > 0.0 {
            let needed = (cost + self.reserve).min(self.limit);
            self.clock + ((needed - self.level) / self.rate).ceil()
        } else if self.is_quiet() {
            self.asks_at()
        } else {
            0.0
        };
        at.max(self.clock + SOON)
    }

    fn owe(&mut self, amount: f64, generation: u64) {
        if self.generation == 0 {
            self.generation = generation;
        }
        if self.mode == Mode::Counted {
            self.level -= amount;
        }
    }

    fn take(&mut self, cost: f64, generation: u64) {
        if self.done < self.sent && self.is_quiet() {
            (self.done, self.given_up_at) = (self.sent, self.clock);
        }
        (self.sent, self.granted_at, self.lowest) = (self.sent + cost, self.clock, NONE);
        self.least = if self.least > 0.0 {
            self.least.min(cost)
        } else {
            cost
        };
        self.most = self.most.max(cost);
        self.owe(cost, generation);
    }

    fn give_back(&mut self, amount: f64) {
        self.done = (self.done + amount).min(self.sent);
        if self.mode == Mode::Counted {
            self.level = (self.level + amount).min(self.limit);
        }
        if self.lowest == NONE && self.done >= self.sent {
            self.lowest = NOT_STATED;
        }
    }

    fn reserve(&self) -> f64 {
        let uneven = (self.most - self.least).min(self.limit / 25.0);
        let in_flight = self.sent - self.done;
        let hidden = f64::from(self.sent <= self.limit && in_flight > self.least) * in_flight;
        let left = (self.ends - self.clock).max(0.0);
        let expected = self.foreign / self.watched.max(JITTER) * left;
        if self.rate > 0.0 {
            (self.rate * JITTER + 2.0 * self.foreign).min(self.limit / 3.0)
        } else if self.is_shared() {
            (expected.min(self.limit / 2.0) + self.limit / 16.0).max(hidden)
        } else {
            uneven.max(hidden)
        }
    }

    fn delay(&self, has_asked: bool) -> f64 {
        if self.level >= self.reserve {
            return 0.0;
        }
        let delay = match has_asked && self.is_shared() {
            true if self.level * 4.0 < self.reserve => self.longest / 2.0,
            true => (self.delay * 2.0).min(self.longest / 10.0),
            false => self.delay,
        };
        delay.clamp(JITTER, MEMORY / 2.0)
    }

    fn hear(&mut self, heard: &Heard, count: &Count, cost: f64, done_before: f64) {
        let (clock, is_bucket) = (self.clock, self.rate > 0.0);
        let (remaining, reset_after) = (count.remaining as f64, count.reset_after.0 as f64);
        let granted_at = (heard.granted_at.0 as f64).min(clock);
        let least = remaining - (self.sent - done_before - cost).max(0.0);
        let most = remaining + ((clock - granted_at) * self.rate + f64::from(is_bucket));
        let may_be_overtaken = !is_bucket && granted_at < self.heard_at;
        let is_of_last_window = may_be_overtaken && clock + reset_after + SECOND < self.ends;
        let is_current = is_bucket || clock < granted_at + reset_after;
        let mut taken = if heard.is_refused { cost } else { 0.0 };
        if self.mode != Mode::Counted {
            (self.mode, self.level, taken) = (Mode::Counted, least, 0.0);
        } else if !is_of_last_window {
            if self.level > most && (is_current || !may_be_overtaken) {
                taken += if is_current { self.level - most } else { 0.0 };
                self.level = most;
            }
            self.level = self.level.max(least);
            let span = clock - self.heard_at;
            let kept = FADING / (FADING + span);
            let watched = if is_bucket || clock < self.ends {
                span
            } else {
                0.0
            };
            (self.foreign, self.watched) = (self.foreign * kept, self.watched * kept + watched);
        }
        (self.foreign, self.heard_at) = (self.foreign + taken, clock);
        let is_first = self.lowest == NONE && !is_of_last_window;
        self.ends = (clock + reset_after).max(if is_first { 0.0 } else { self.ends });
        self.lowest = self.lowest.min(remaining);
        self.longest = self.longest.max(reset_after);
    }

    fn report(&mut self, heard: &Heard, cost: f64, generation: u64) {
        let mut done_before = heard.receipt.stamp.0 as f64;
        if heard.receipt.generation != self.generation {
            done_before = self.done - cost;
        } else if heard.granted_at.0 as f64 >= self.given_up_at {
            self.done = (self.done + cost).min(self.sent);
        }
        self.owe(0.0, generation);
        let Finding::Count(count) = &heard.finding else {
            self.lowest = NOT_STATED;
            if heard.finding == Finding::NoCount && self.clock >= self.ends {
                (self.level, self.rate, self.reserve) = (0.0, 0.0, 0.0);
                self.mode = if heard.is_refused {
                    Mode::Unknown
                } else {
                    Mode::Open
                };
            }
            return;
        };
        self.limit = match count.limit {
            0 => self.limit.max(count.remaining as f64 + cost),
            limit => limit as f64,
        };
        self.rate = match count.refill {
            None => self.rate,
            Some(Micros::ZERO) => 0.0,
            Some(span) => self.limit / span.0 as f64,
        };
        self.hear(heard, count, cost, done_before);
        if self.done >= self.sent && self.lowest >= 0.0 {
            self.level = self.level.max(self.lowest);
        }
        self.reserve = self.reserve();
        self.delay = self.delay(self.sent - done_before == cost);
    }

    pub fn apply(
        &mut self,
        action: Action,
        charge: &Charge,
        allowed: bool,
        now: Micros,
        generation: u64,
    ) -> Answer {
        let granted = action.is_call() && allowed && self.fits(charge, now);
        let (mut state, cost) = (self.at(now), charge.cost as f64);
        let (mut stamp, mut has_changed) = (0.0, true);
        match action {
            Action::Take if granted && cost > 0.0 => {
                state.take(cost, generation);
                stamp = state.done;
            }
            Action::Follow(heard) => state.report(&heard, cost, generation),
            Action::Refund { amount, receipt } if receipt.generation == state.generation => {
                state.give_back(amount as f64);
            }
            Action::Owe => state.owe(cost, generation),
            Action::Pause(span) => state.pause = state.pause.max(state.clock + span.0 as f64),
            Action::Resume => state.pause = 0.0,
            Action::Reset | Action::LateReset(_) => {
                state = Self {
                    clock: state.clock,
                    pause: state.pause,
                    ..Self::default()
                };
            }
            _ => has_changed = false,
        }
        if has_changed {
            state.expires = state.ends.max(state.clock) + MEMORY;
            *self = state;
        }

        let (used, is_paused) = (state.used_by(charge), state.is_paused());
        let room = charge.rule.capacity.saturating_sub(used);
        let pause = if is_paused { state.pause } else { 0.0 };
        let after = |moment: f64| Micros(moment.max(pause) as u64) - now;
        Answer {
            granted: granted.into(),
            remaining: if is_paused { 0 } else { room },
            used,
            is_paused,
            strikes: 0,
            reset_after: after(state.ends.max(state.clock + SOON)),
            retry_after: match action.is_call() && cost > 0.0 {
                true if room < charge.cost => after(state.fits_at(cost)),
                true => after(0.0),
                false => Micros::ZERO,
            },
            receipt: Receipt {
                generation: state.generation,
                stamp: Micros(if is_paused { pause } else { stamp } as u64),
            },
            at: now,
        }
    }
}
