//! What a process knows of a budget's pause and lockout, and of the last reset and resume.

use std::time::Duration;

use super::heard::Heard;
use crate::model::operation::{Action, Answer, Memory};
use crate::model::time::Micros;
use crate::store::memory::Strikes;

/// Its times are the store's.
pub(super) struct Pauses {
    /// Those of the budget's lockout, by which strikes are forgotten.
    pub steps: &'static [Duration],
    plain: Option<Pause>,
    /// The latest. Its strikes count long after it has ended.
    lockout: Option<Pause>,
    /// Each with the time until which some process may remember what it ended.
    reset: Option<(Memory, Micros)>,
    resume: Option<(Memory, Micros)>,
}

#[derive(Clone, Copy)]
struct Pause {
    ends: Micros,
    /// When the store first showed it. Zero if it was made here, or the store's clock has gone back.
    known_from: Micros,
    heard_at: Micros,
    strikes: u8,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Heard,
    /// It was made here, and the store does not have it yet.
    Unsent,
    /// A later answer lacked it: it has been lifted, or lost.
    Missing,
}

impl Pause {
    fn memory(&self) -> Memory {
        Memory::Pause {
            ends: self.ends,
            heard_at: self.heard_at,
            strikes: self.strikes,
        }
    }
}

impl Pauses {
    pub const NONE: Self = Self {
        steps: &[],
        plain: None,
        lockout: None,
        reset: None,
        resume: None,
    };

    fn counts_until(&self, pause: &Pause) -> Micros {
        match pause.strikes {
            0 => pause.ends,
            _ => Strikes::new(1, pause.ends, self.steps).forgotten_at,
        }
    }

    #[inline]
    fn both(&self) -> impl Iterator<Item = &Pause> {
        self.plain.iter().chain(&self.lockout)
    }

    /// The end of the pause that is in force, and its strikes.
    pub fn in_force(&self, at: Micros) -> Option<(Micros, u8)> {
        let running =
            (self.both()).filter(|pause| pause.ends > at && pause.standing != Standing::Missing);
        running.map(|pause| (pause.ends, pause.strikes)).max()
    }

    /// Whether the store lacked a pause when it granted a call at this time. One that it has shown only
    /// since then, such as a later call's lockout, is no sign of that.
    pub fn were_passed_over(&self, granted_at: Micros) -> bool {
        (self.both()).any(|pause| pause.known_from < granted_at && granted_at < pause.ends)
    }

    /// Whether the store has to be told of a pause, or asked about one.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.both().any(|pause| pause.standing != Standing::Heard)
    }

    pub fn has_unsent(&self) -> bool {
        self.both().any(|pause| pause.standing == Standing::Unsent)
    }

    /// Until when it holds anything worth keeping.
    pub fn matters_until(&self) -> Micros {
        let traces = (self.reset.iter().chain(&self.resume)).map(|&(_, until)| until);
        let pauses = self.both().map(|pause| self.counts_until(pause));
        traces.chain(pauses).max().unwrap_or_default()
    }

    /// Returns whether the answer is to a pause that was made here.
    pub fn hear(&mut self, action: Action, answer: &Answer, restores: bool) -> bool {
        let (ends, mut was_unsent) = (answer.pause_ends(), false);
        for place in [&mut self.plain, &mut self.lockout] {
            let Some(pause) = place else { continue };
            if answer.at < pause.heard_at {
                pause.known_from = Micros::ZERO;
            }
            let is_about_it = action == Action::Restore(pause.memory());
            was_unsent |= is_about_it && pause.standing == Standing::Unsent;
            // Calls that share a script share its time, and their callers wake in any order.
            if !is_about_it && (pause.standing == Standing::Unsent || answer.at <= pause.heard_at) {
                continue;
            } else if pause.ends <= ends || (pause.ends <= answer.at && (restores || was_unsent)) {
                pause.standing = Standing::Heard;
            } else if restores && !is_about_it {
                pause.standing = Standing::Missing;
            } else {
                *place = None;
            }
        }
        // Only a call with the lockout in its code is told of the strikes.
        let strikes = match self.lockout {
            Some(known) if answer.strikes == 0 && known.ends == ends => known.strikes,
            _ => answer.strikes,
        };
        let place = if strikes > 0 {
            &mut self.lockout
        } else {
            &mut self.plain
        };
        if answer.is_paused && place.is_none_or(|known| known.ends <= ends) {
            let running = place.filter(|known| known.ends > answer.at);
            *place = Some(Pause {
                ends,
                known_from: running.map_or(answer.at, |known| known.known_from.min(answer.at)),
                heard_at: answer.at,
                strikes,
                standing: Standing::Heard,
            });
        }
        was_unsent
    }

    pub fn pause_here(&mut self, span: Micros, at: Micros) {
        if self.in_force(at).is_none_or(|(ends, _)| ends < at + span) {
            self.plain = Some(Pause {
                ends: at + span,
                known_from: Micros::ZERO,
                heard_at: at,
                strikes: 0,
                standing: Standing::Unsent,
            });
        }
    }

    /// Drops what a resume or a reset would end, if the store has yet to hear of it.
    pub fn withdraw(&mut self, action: Action) {
        let place = match action {
            Action::Resume => &mut self.plain,
            _ => &mut self.lockout,
        };
        place.take_if(|pause| pause.standing == Standing::Unsent);
    }

    /// A lockout that is still unsent was earned after the reset that has landed at this time.
    pub fn put_after(&mut self, reset_at: Micros) {
        if let Some(lockout) = &mut self.lockout
            && lockout.standing == Standing::Unsent
        {
            lockout.heard_at = reset_at + Micros(1);
        }
    }

    /// The call would have fitted at `fits_at`.
    pub fn strike(&mut self, fits_at: Micros, at: Micros) {
        let earlier =
            (self.lockout).map(|one| Strikes::new(one.strikes.into(), one.ends, self.steps));
        let strikes = Strikes::after(earlier, self.steps, fits_at, at);
        self.lockout = Some(Pause {
            ends: strikes.lockout_ends,
            known_from: Micros::ZERO,
            heard_at: at,
            strikes: strikes.count(),
            standing: Standing::Unsent,
        });
    }

    pub fn forgive(&mut self) {
        self.lockout = None;
    }

    /// Whether the answer shows usage that a known reset has ended.
    pub fn shows_ended_usage(&self, answer: &Answer) -> bool {
        matches!(self.reset, Some((Memory::Reset { generation, .. }, _))
            if answer.used > 0 && generation == answer.receipt.generation)
    }

    pub fn has_reset_since(&self, moment: Micros) -> bool {
        matches!(self.reset, Some((Memory::Reset { at, .. }, _)) if at >= moment)
    }

    /// The usage of `generation` was remembered until `usage_ends`.
    pub fn note_reset(&mut self, at: Micros, generation: u64, usage_ends: Micros) {
        let until = self.matters_until().max(usage_ends);
        let lockout = self.lockout.take_if(|lockout| lockout.heard_at <= at);
        let lockout_ends = lockout.map_or(Micros::ZERO, |lockout| lockout.ends);
        self.plain.take_if(|pause| pause.ends == lockout_ends);
        let reset = Memory::Reset {
            at,
            generation,
            lockout_ends,
        };
        self.reset = Some((reset, until));
    }

    pub fn note_resume(&mut self, at: Micros) {
        let is_lifted = |pause: &mut Pause| pause.heard_at <= at && pause.ends > at;
        let lifted = [
            self.plain.take_if(is_lifted),
            self.lockout.take_if(is_lifted),
        ];
        if let Some(pause_ends) = lifted.iter().flatten().map(|pause| pause.ends).max() {
            self.resume = Some((Memory::Resume { at, pause_ends }, pause_ends));
        }
    }

    /// Pauses that were made by this process's clock get the store's.
    pub fn set_clock(&mut self, heard: &Heard) {
        for pause in self.plain.iter_mut().chain(&mut self.lockout) {
            pause.ends = heard.store_time(pause.ends);
            pause.heard_at = heard.store_time(pause.heard_at);
        }
    }

    /// What the store should have. Without `all`, only what it seems to lack.
    pub fn memories(&self, all: bool, at: Micros) -> impl Iterator<Item = Memory> {
        let traces = self.reset.into_iter().chain(self.resume);
        let traces = traces.filter_map(move |(trace, until)| (all && until > at).then_some(trace));
        let pauses = self.both().filter(move |pause| {
            pause.standing != Standing::Heard || (all && self.counts_until(pause) > at)
        });
        traces.chain(pauses.map(Pause::memory))
    }
}
