//! What can befall Redis during the run.

use std::ops::RangeInclusive;
use std::thread;
use std::time::Duration;

use test_servers::{Proxy, Server};

use super::budget::Micros;
use super::history::now;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash,
    Freeze,
    OutOfMemory,
    ScriptFlush,
    Partition,
    CutConnections,
    StrandedConnections,
    LostReplies,
    SlowReplies,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::Crash,
        Self::Freeze,
        Self::OutOfMemory,
        Self::ScriptFlush,
        Self::Partition,
        Self::CutConnections,
        Self::StrandedConnections,
        Self::LostReplies,
        Self::SlowReplies,
    ];

    /// Lasts for `length`, is repaired, and says when Redis lost its data, if it did.
    pub fn strike(
        self,
        server: &mut Server,
        proxy: &Proxy,
        length: Duration,
    ) -> Option<RangeInclusive<Micros>> {
        let began = now();
        for _ in 0..5 {
            self.inflict(server, proxy, length);
            thread::sleep(length / 5);
        }

        proxy.heal();
        if !server.is_running() {
            server.restart();
            return Some(began..=now());
        }
        server.thaw();
        server.run(&["CONFIG", "SET", "maxmemory", "0"]);
        None
    }

    fn inflict(self, server: &mut Server, proxy: &Proxy, length: Duration) {
        match self {
            Self::Crash => server.kill(),
            Self::Freeze => server.freeze(),
            Self::OutOfMemory => server.run(&["CONFIG", "SET", "maxmemory", "1"]),
            Self::ScriptFlush => server.run(&["SCRIPT", "FLUSH"]),
            Self::Partition => proxy.partition(),
            Self::CutConnections => proxy.cut_connections(),
            Self::StrandedConnections => proxy.strand_connections(),
            Self::LostReplies => proxy.lose_next_reply(),
            Self::SlowReplies => proxy.delay_replies(length / 2),
        }
    }
}
