//! One simulated process, which is idle unless it is given a task.

use fastrand::Rng;
use futures_util::FutureExt;

use super::network::{Network, Process};
use super::redis::{Snapshot, TimedRedis};
use super::{START, charge};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Config, Quota};

pub const TICK: Micros = Micros::from_millis(25);

pub struct Idler<'a> {
    pub network: Network<'a>,
    pub process: Process,
    pub is_cut_off: bool,
}

impl<'a> Idler<'a> {
    pub fn start(redis: &'a mut TimedRedis, is_cut_off: bool) -> Self {
        let mut network = Network::new(redis, START, Micros::ZERO, Rng::with_seed(0));
        network.loses_one_in = u16::MAX;
        let process = Process::start(Config::new("memory://"), START);
        Self {
            network,
            process,
            is_cut_off,
        }
    }

    pub fn tick(&mut self) {
        self.network.now = self.network.now + TICK;
        self.process.advance(TICK);
        match self.is_cut_off {
            true => self.process.refuse_connection(),
            false => _ = self.network.carry(&mut self.process),
        }
    }

    pub fn idle(&mut self, seconds: u64) {
        (0..seconds * Micros::SECOND.0 / TICK.0).for_each(|_| self.tick());
    }

    pub fn finish<T>(&mut self, task: impl Future<Output = T>) -> T {
        let mut task = std::pin::pin!(task);
        loop {
            match task.as_mut().now_or_never() {
                Some(output) => return output,
                None => self.tick(),
            }
        }
    }

    /// Acts on the budget behind the process's back, and returns its usage.
    pub fn as_another(&mut self, action: Action, quota: Quota, cost: u64) -> u64 {
        let Network { redis, now, .. } = &mut self.network;
        (redis.one(*now, action, &charge("acme", quota, cost, false))).used
    }

    pub fn forget(&mut self) {
        self.network.redis.roll_back(&Snapshot::default());
        self.idle(3);
    }
}
