//! An application and its operator, for the tests that change or read limits from outside.

use ratelimit_runtime::control::{Control, Override};
use ratelimit_runtime::{Limiter, Runtime};
use test_servers::wait_until;

use crate::stores::{Backend, HOUR, process_on};

/// An application's process, and an operator who has a connection of their own if there is a Redis.
pub struct Scene {
    pub runtime: Runtime,
    pub control: Control,
}

impl Scene {
    /// A limiter that the operator can name, since it has been called and reported.
    pub fn met(&self, limiter: Limiter) -> Limiter {
        let limiter = limiter.with_runtime(&self.runtime);
        let _ = limiter.acquire_blocking("first");
        self.wait_until_known(limiter.peek_blocking("first").unwrap().name(), 1);
        limiter
    }

    pub fn wait_until_known(&self, name: &str, quotas: usize) {
        wait_until("the limit has been reported", || {
            self.runtime.flush_blocking().unwrap();
            let limits = self.control.fleet_blocking(HOUR).unwrap().limits;
            (limits.iter()).any(|limit| limit.name == name && limit.quotas.len() >= quotas)
        });
    }

    #[track_caller]
    pub fn set(&self, change: Override) {
        self.control.set_blocking(change, HOUR).unwrap();
        self.wait_until_obeyed();
    }

    /// A change waits only so long, and a busy machine may take longer.
    pub fn wait_until_obeyed(&self) {
        (0..2).for_each(|_| self.runtime.flush_blocking().unwrap());
    }
}

pub fn on_both_stores(test: impl Fn(&Scene)) {
    let (server, memory) = (Backend::start(), Runtime::new("memory://").unwrap());
    for (runtime, operator) in [
        (process_on(&server), process_on(&server)),
        (memory.clone(), memory),
    ] {
        let control = Control::new().with_runtime(&operator).author("ann");
        test(&Scene { runtime, control });
    }
}
