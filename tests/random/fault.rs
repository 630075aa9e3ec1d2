//! What can befall Redis, the network or the workers during the run.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use test_servers::{Proxy, Server};

use super::budget::Span;
use super::call::now;
use super::worker::Worker;

/// Longer than the workers' deadline, which is the default.
const PAST_THE_DEADLINE: Duration = Duration::from_millis(600);

pub struct Fleet {
    pub workers: Vec<Worker>,
    pub proxy: Proxy,
    pub server: Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    Freeze,
    OutOfMemory,
    Partition,
    CutConnections,
    StrandedConnections,
    LostReplies,
    SlowReplies,
    ScriptFlush,
    Distance,
    StoppedClients,
    Flood,
    Flush,
}

impl Fault {
    /// These keep Redis's answers from the workers.
    pub const OUTAGES: [Self; 8] = [
        Self::Crash,
        Self::Freeze,
        Self::OutOfMemory,
        Self::Partition,
        Self::CutConnections,
        Self::StrandedConnections,
        Self::LostReplies,
        Self::SlowReplies,
    ];

    /// Redis answers throughout these, so they excuse no grant by the outage policy.
    pub const PRESSURES: [Self; 5] = [
        Self::Flush,
        Self::ScriptFlush,
        Self::Distance,
        Self::StoppedClients,
        Self::Flood,
    ];

    /// These let no write through until they are repaired. The other outages come and go.
    pub const BLACKOUTS: [Self; 4] = [
        Self::Crash,
        Self::Freeze,
        Self::OutOfMemory,
        Self::Partition,
    ];

    /// Lasts for a while, and is repaired. Returns when it was in full force, if it is a blackout.
    pub fn strike(self, fleet: &mut Fleet, random: &mut Rng) -> Option<Span> {
        let usual_round_trip = Duration::from_millis(random.choice([0, 0, 1, 10, 30]).unwrap());
        fleet.proxy.set_round_trip(usual_round_trip);
        // A flood during an outage lands in the local store.
        if Self::OUTAGES.contains(&self) && random.usize(..8) == 0 {
            Self::Flood.inflict(fleet, random);
        }

        let step = Duration::from_millis(random.u64(15..300));
        let mut began = None;
        for _ in 0..4 {
            self.inflict(fleet, random);
            began.get_or_insert_with(now);
            sleep(step);
        }
        let in_force = began.map(|began| began..=now());

        fleet.proxy.heal();
        fleet.proxy.set_round_trip(usual_round_trip);
        match self {
            Self::Crash => fleet.server.restart(),
            Self::Freeze => fleet.server.thaw(),
            Self::OutOfMemory => fleet.server.run(&["CONFIG", "SET", "maxmemory", "0"]),
            // Until the last slow reply has arrived, or the last call of the flood has ended.
            Self::SlowReplies | Self::Flood => sleep(PAST_THE_DEADLINE),
            _ => {}
        }
        in_force.filter(|_| Self::BLACKOUTS.contains(&self))
    }

    fn inflict(self, fleet: &mut Fleet, random: &mut Rng) {
        let Fleet {
            workers,
            proxy,
            server,
        } = fleet;
        match self {
            Self::Crash => server.kill(),
            Self::Freeze => server.freeze(),
            Self::OutOfMemory => server.run(&["CONFIG", "SET", "maxmemory", "1"]),
            Self::Partition => proxy.partition(),
            Self::CutConnections => proxy.cut_connections(),
            Self::StrandedConnections => proxy.strand_connections(),
            Self::LostReplies => proxy.lose_next_reply(),
            Self::SlowReplies => proxy.delay_replies(PAST_THE_DEADLINE / random.u32(1..4)),
            Self::ScriptFlush => server.run(&["SCRIPT", "FLUSH"]),
            Self::Flush => server.run(&["FLUSHALL"]),
            Self::Distance => {
                // In steps, since a jump is a gap in the replies as long as itself: a real silence.
                for step in 1..=random.u32(2..=4) {
                    let round_trip = step * Duration::from_millis(70);
                    proxy.set_round_trip(round_trip);
                    sleep(round_trip);
                }
            }
            Self::StoppedClients => {
                // One goes on calling, and uses up what the others have in flight or on lease.
                let stopped = random.choose_multiple(workers.iter(), workers.len() - 1);
                stopped
                    .iter()
                    .for_each(|worker| worker.signal(Signal::STOP));
                sleep(PAST_THE_DEADLINE);
                stopped
                    .iter()
                    .for_each(|worker| worker.signal(Signal::CONT));
            }
            Self::Flood => {
                workers[random.usize(..workers.len())].flood(random.usize(2_000..12_000))
            }
        }
    }
}
