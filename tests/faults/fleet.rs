//! Several processes with default settings, which know of each other.

use ratelimit_runtime::{Config, Limiter, Quota, Runtime};
use test_servers::{Server, wait_until};

use crate::caller::{patient, runtime};

pub const TOKENS: Limiter = Limiter::new("tokens", Quota::per_month(1_000));

pub struct Process {
    pub runtime: Runtime,
    pub limiter: Limiter,
}

impl Process {
    pub fn start(config: Config, limiter: &Limiter) -> Self {
        let runtime = runtime(config);
        let limiter = limiter.with_runtime(&runtime);
        Self { runtime, limiter }
    }

    pub fn admitted(&self, subject: &str, calls: usize) -> u64 {
        let call = |_| self.limiter.acquire_blocking(subject);
        (0..calls).flat_map(call).count() as u64
    }

    pub fn spend(&self, subject: &str, cost: u64) {
        self.limiter
            .claim(subject)
            .cost(cost)
            .acquire_blocking()
            .unwrap();
    }

    /// Afterwards no call is sent, so none is in doubt.
    pub fn notice_outage(&self) {
        (0..5).for_each(|_| drop(self.limiter.peek_blocking("nobody").unwrap_err()));
    }
}

pub fn fleet<const N: usize>(url: &str, limiter: &Limiter) -> [Process; N] {
    fleet_with(|_| patient(url), limiter)
}

pub fn fleet_with<const N: usize>(
    config: impl Fn(usize) -> Config,
    limiter: &Limiter,
) -> [Process; N] {
    let fleet = std::array::from_fn(|index| Process::start(config(index), limiter));
    fleet.iter().for_each(|process| process.spend("warm", 0));
    sync(&fleet);
    fleet
}

/// Has each process hear of all that the others have done. A flush sends a sync unless one is under
/// way, and takes in the reply to the last.
pub fn sync<'a>(fleet: impl IntoIterator<Item = &'a Process> + Copy) {
    for _ in 0..4 {
        fleet
            .into_iter()
            .for_each(|process| process.runtime.flush_blocking().unwrap());
    }
}

/// Looks through a process that knows nothing, and so restores nothing.
pub fn observer(url: &str, limiter: &Limiter) -> Limiter {
    Process::start(patient(url).control(false), limiter).limiter
}

pub fn used(url: &str, subject: impl std::fmt::Display) -> Option<u64> {
    let status = observer(url, &TOKENS).peek_blocking(subject.to_string());
    status.ok().map(|status| status.used())
}

/// A server that keeps its data when it is killed.
pub fn durable_server() -> Server {
    Server::with_args(&["--appendonly", "yes", "--appendfsync", "always"])
}

pub fn kill(server: &mut Server, fleet: &[Process]) {
    server.kill();
    fleet.iter().for_each(Process::notice_outage);
}

pub fn restart(server: &mut Server, fleet: &[Process]) {
    server.restart();
    for process in fleet {
        wait_until("it has charged the outage", || {
            process.runtime.ping_blocking().is_ok() && process.runtime.flush_blocking().is_ok()
        });
    }
}
