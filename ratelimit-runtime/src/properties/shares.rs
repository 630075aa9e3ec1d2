//! A simulated fleet with default settings, through outages, flapping, recoveries, data loss and
//! processes that come and go. The whole history is held to the bound that the manual states:
//!
//! What is admitted passes the limit, and what Redis finally shows differs from what was admitted, by
//! no more than the processes could not know. That is, at each fault, the rounding of the parts, the
//! calls in flight and what was spent since a process last heard; and all that a process admitted
//! before the others knew of it, or had yet to charge when it died.

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::network::{Network, Process};
use super::redis::{Snapshot, TimedRedis};
use super::{START, charge, seeds};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Algorithm, Config, DecidedBy, ErrorKind, Limiter, Permit, Quota, RateLimitError};

const LIMIT: u64 = 1_200;
const MAX_COST: u64 = 3;
const TICK: Micros = Micros::from_millis(25);
/// A process registers with its second sync, and the others hear of that with their next.
const UNKNOWN_FOR: Micros = Micros::from_millis(3_000);

struct Member {
    process: Process,
    started: Micros,
    /// It cannot reach Redis until then. Each finds out at its own time that Redis is back.
    cut_off_until: Micros,
    /// One call at a time, with its cost.
    call: Option<(u64, BoxFuture<'static, Result<Permit, RateLimitError>>)>,
    /// What the fleet had admitted when Redis last answered a call of its own.
    knew: u64,
    /// What it has admitted alone in this outage.
    alone: u64,
}

struct World<'a> {
    network: Network<'a>,
    members: Vec<Member>,
    rng: Rng,
    subject: u64,
    quota: Quota,
    snapshot: Option<Snapshot>,
    is_paced: bool,
    is_calm: bool,
    admitted: u64,
    admitted_alone: u64,
    /// How far the limit may be passed, and how much Redis may finally lack.
    may_pass: u64,
    may_lack: u64,
}

impl<'a> World<'a> {
    fn start(redis: &'a mut TimedRedis, seed: u64, quota: Quota) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = World {
            network: Network::new(redis, START, TICK, rng.fork()),
            members: Vec::new(),
            subject: seed,
            quota,
            snapshot: None,
            is_paced: false,
            is_calm: true,
            admitted: 0,
            admitted_alone: 0,
            may_pass: 0,
            may_lack: 0,
            rng,
        };
        world.network.loses_one_in = 500;
        (0..4).for_each(|_| world.start_process(Micros::ZERO));
        world
    }

    fn start_process(&mut self, cut_off_until: Micros) {
        let origin = Micros(self.rng.u64(1 << 46..1 << 50));
        self.members.push(Member {
            process: Process::start(Config::new("memory://"), origin),
            started: self.network.now,
            cut_off_until,
            call: None,
            knew: self.admitted,
            alone: 0,
        });
    }

    /// Each process makes a call in one tick of `every`, or none if that is 0.
    fn run(&mut self, span: Micros, every: u8) {
        let ends = self.network.now + span;
        while self.network.now < ends {
            self.network.now = self.network.now + TICK;
            for index in 0..self.members.len() {
                let calls = every > 0 && self.rng.u8(..every) == 0;
                self.tick(index, calls);
            }
        }
    }

    fn tick(&mut self, index: usize, calls: bool) {
        let (member, now) = (&mut self.members[index], self.network.now);
        member.process.advance(TICK);
        if member.call.is_none() && calls {
            let limiter = Limiter::new("test", self.quota).with_runtime(&member.process.runtime);
            let cost = self.rng.u64(1..=MAX_COST);
            member.call = Some((
                cost,
                limiter.claim(self.subject).cost(cost).acquire().boxed(),
            ));
        }
        for is_first_poll in [true, false] {
            if let Some((cost, call)) = &mut member.call
                && let Some(result) = call.now_or_never()
            {
                let cost = result.as_ref().map_or(0, |_| *cost);
                self.admitted += cost;
                match result.map(|permit| permit.decided_by()) {
                    Ok(DecidedBy::Outage) => {
                        (member.alone, self.admitted_alone) =
                            (member.alone + cost, self.admitted_alone + cost);
                    }
                    Ok(_) => member.knew = self.admitted,
                    Err(error) if error.kind() == ErrorKind::Exceeded && self.is_calm => {
                        member.knew = self.admitted
                    }
                    Err(_) => {}
                }
                self.may_pass += cost * u64::from(member.started == Micros::MAX);
                member.call = None;
            }
            if is_first_poll && now < member.cut_off_until {
                member.process.refuse_connection();
            } else if is_first_poll {
                self.network.carry(&mut member.process);
            }
        }
    }

    /// Allows for what the processes cannot know at a fault.
    fn note_fault(&mut self, loses_data: bool) {
        let (processes, now) = (self.members.len() as u64, self.network.now);
        let knew = self.members.iter().map(|member| member.knew);
        let stale = self.admitted.min(LIMIT) - knew.min().unwrap().min(LIMIT);
        let in_flight = processes * MAX_COST;
        self.may_pass += processes - 1 + in_flight + stale;
        self.may_lack += in_flight + if loses_data { stale } else { 0 };
        for member in &mut self.members {
            member.alone = 0;
            if now < member.started + UNKNOWN_FOR {
                member.started = Micros::MAX;
            }
        }
    }

    fn strike(&mut self) {
        let fault = self.rng.u8(..7);
        self.note_fault(fault >= 4);
        self.is_calm = false;
        match fault {
            0..4 => self.outage(fault),
            4 => self.network.redis.roll_back(&Snapshot::default()),
            5 => {
                self.network.redis.roll_back(&Snapshot::default());
                self.outage(0);
            }
            _ => {
                let snapshot = self.snapshot.take().unwrap_or_default();
                self.network.redis.roll_back(&snapshot);
                self.outage(0);
            }
        }
    }

    fn outage(&mut self, kind: u8) {
        for flaps in (0..if kind == 1 { 3 } else { 1 }).rev() {
            let span =
                Micros::from_millis(self.rng.u64(300..if kind == 1 { 1_000 } else { 9_000 }));
            let ends = self.network.now + span;
            for member in &mut self.members {
                member.cut_off_until = ends + Micros::from_millis(self.rng.u64(..500));
            }
            // Unpaced, a process that knows of no other may take the whole limit.
            if kind == 2 && self.is_paced {
                self.start_process(ends);
                self.members.last_mut().unwrap().started = Micros::MAX;
            }
            let every = self.rng.u8(1..=4);
            self.run(span, every);
            if kind == 3 && self.members.len() > 2 {
                let dead = self.members.swap_remove(0);
                (self.may_pass, self.may_lack) =
                    (self.may_pass + dead.alone, self.may_lack + dead.alone);
            }
            if flaps > 0 {
                let span = Micros::from_millis(self.rng.u64(100..600));
                self.run(span, 1);
                // The parts stand, and only the calls in flight are new.
                let in_flight = self.members.len() as u64 * MAX_COST;
                (self.may_pass, self.may_lack) =
                    (self.may_pass + in_flight, self.may_lack + in_flight);
            }
        }
        self.run(Micros::SECOND, 1);
    }

    /// Lets the fleet settle, while one process may come or go.
    fn calm(&mut self) {
        self.run(Micros::from_millis(2_500), 16);
        match self.rng.u8(..4) {
            0 => self.start_process(Micros::ZERO),
            1 if self.members.len() > 2 => {
                self.run(Micros::from_millis(600), 0);
                let gone = self.members.swap_remove(0);
                self.network.see_off(gone.process);
            }
            _ => {}
        }
        self.is_calm = true;
        self.snapshot = Some(self.network.redis.snapshot());
        self.run(UNKNOWN_FOR, 16);
        for member in self
            .members
            .iter_mut()
            .filter(|one| one.started == Micros::MAX)
        {
            member.started = Micros::ZERO;
        }
        self.run(Micros::from_millis(300), 1);
    }
}

#[test]
fn the_whole_history_keeps_to_one_bound() {
    let (mut redis, mut alone, mut spent_runs, mut allowed) = (TimedRedis::start(), 0, 0, 0);
    let runs = seeds(12);
    for seed in runs.clone() {
        redis.roll_back(&Snapshot::default());
        let algorithm = [
            Algorithm::Counter,
            Algorithm::SlidingLog,
            Algorithm::FixedWindow,
        ][seed as usize % 3];
        // A day is paced, and an hour is not.
        let quota = [Quota::per_hour(LIMIT), Quota::per_day(LIMIT)][seed as usize % 2];
        let mut world = World::start(&mut redis, seed, quota.algorithm(algorithm));
        world.is_paced = seed % 2 == 1;
        for _ in 0..3 {
            world.calm();
            world.strike();
        }
        world.run(Micros::from_millis(4_000), 1);
        world.run(Micros::from_millis(3_000), 0);

        let World {
            admitted,
            may_pass,
            may_lack,
            quota,
            ..
        } = world;
        let in_doubt = world.network.lost_replies * MAX_COST;
        let used = (world.network.redis)
            .one(
                world.network.now,
                Action::Peek,
                &charge(seed, quota, 1, false),
            )
            .used;
        let context = format!(
            "seed {seed}: {admitted} admitted, {used} shown, {may_pass} and {may_lack} allowed"
        );
        assert!(admitted <= LIMIT + may_pass + in_doubt, "{context}");
        assert!(admitted <= used + may_lack + in_doubt, "{context}");
        assert!(
            used <= admitted + in_doubt,
            "{context}, {in_doubt} in doubt"
        );
        (alone, allowed) = (alone + world.admitted_alone, allowed + may_pass + in_doubt);
        spent_runs += u64::from(admitted + MAX_COST >= LIMIT);
    }
    // A bound that nobody came near, or that allows for anything, would show nothing.
    let runs = runs.end;
    assert!(
        alone > runs * LIMIT / 4 && spent_runs > runs / 2 && allowed < runs * LIMIT / 5,
        "{alone} admitted alone; {spent_runs} runs reached the limit; {allowed} allowed beyond it"
    );
}

#[test]
fn the_first_process_that_is_back_leaves_the_others_their_parts() {
    let mut redis = TimedRedis::start();
    let mut world = World::start(&mut redis, 0, Quota::per_hour(LIMIT));
    world.network.loses_one_in = u16::MAX;
    world.run(UNKNOWN_FOR + Micros::SECOND, 8);
    world.run(Micros::from_millis(300), 1);
    world.note_fault(false);
    for (index, member) in world.members.iter_mut().enumerate() {
        member.cut_off_until =
            world.network.now + Micros::from_millis(if index == 0 { 1_000 } else { 9_000 });
    }
    world.run(Micros::from_millis(9_000), 1);
    let World {
        admitted, may_pass, ..
    } = world;
    assert!(
        (LIMIT - 4 * MAX_COST..=LIMIT + may_pass).contains(&admitted) && may_pass < LIMIT / 10,
        "{admitted} admitted, and {may_pass} allowed"
    );
}
