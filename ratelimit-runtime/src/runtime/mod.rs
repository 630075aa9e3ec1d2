//! Where limits are counted: a store, its fallback, and the clock that they go by.

pub(crate) mod config;
pub(crate) mod current;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::admission::queue::Lines;
use crate::model::config_error::ConfigError;
use crate::model::error::RateLimitError;
use crate::model::failure::{Cause, Failure, Fault};
use crate::model::operation::{Action, Answer, Charge, Operation};
use crate::model::time::{Clock, ManualClock, SteadyClock};
use crate::runtime::config::Config;
use crate::store::memory::{Full, Memory};
use crate::store::redis::Fleet;
use crate::store::redis::driver::Lane;
use crate::store::redis::endpoint::Endpoint;
use crate::telemetry::warning;

/// A store of limits with its own settings and connections, for a program that needs more than the
/// global one that [`configure`](crate::configure) sets up.
///
/// Bind a limiter to it with [`Limiter::with_runtime`](crate::Limiter::with_runtime). Clones are
/// cheap, and its connections close when the last is dropped.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub config: Config,
    pub clock: Clock,
    pub store: Store,
    /// What `OnOutage::Local` counts in.
    pub fallback: Memory,
    pub lines: Lines,
}

pub(crate) enum Store {
    Memory(Embedded),
    Redis(Arc<Fleet>),
}

/// The in-process store in the place of Redis.
pub(crate) struct Embedded {
    memory: Memory,
    /// Only a sandbox sets it.
    pub down: AtomicBool,
}

impl Embedded {
    fn new(config: &Config) -> Self {
        Self {
            memory: Memory::new(config.max_local_keys),
            down: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn reach(&self) -> Result<&Memory, Fault> {
        if self.down.load(Ordering::Relaxed) {
            Err(Cause::Simulated.into())
        } else {
            Ok(&self.memory)
        }
    }
}

impl Runtime {
    /// Checks the settings. It connects on first use, so Redis need not be up yet.
    ///
    /// # Errors
    ///
    /// If the URL is malformed or needs a cargo feature that is off, or a setting is out of range.
    pub fn new(config: impl Into<Config>) -> Result<Self, ConfigError> {
        let (config, clock) = (config.into(), SteadyClock::start());
        let store = match config.check()? {
            Endpoint::Memory => Store::Memory(Embedded::new(&config)),
            Endpoint::Redis(servers) => {
                Store::Redis(Arc::new(Fleet::new(*servers, &config, clock)))
            }
        };
        if !config.has_url() {
            warn_of_no_url();
        }
        Ok(Self::assemble(config, Clock::Steady(clock), store))
    }

    pub(crate) fn simulated(config: Config, clock: ManualClock) -> Self {
        let store = Store::Memory(Embedded::new(&config));
        Self::assemble(config, Clock::Manual(clock), store)
    }

    fn assemble(config: Config, clock: Clock, store: Store) -> Self {
        Self(Arc::new(Shared {
            fallback: Memory::new(config.max_local_keys),
            lines: Lines::default(),
            config,
            clock,
            store,
        }))
    }

    /// Checks that Redis can decide limits now, on every primary of a Cluster.
    ///
    /// # Errors
    ///
    /// With the cause in its message, such as a wrong password.
    pub async fn ping(&self) -> Result<(), RateLimitError> {
        self.ping_on(Lane::Hosted).await
    }

    /// [`ping`](Self::ping), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `ping`.
    pub fn ping_blocking(&self) -> Result<(), RateLimitError> {
        pollster::block_on(self.ping_on(Lane::Own))
    }

    async fn ping_on(&self, lane: Lane) -> Result<(), RateLimitError> {
        match &self.0.store {
            Store::Memory(embedded) => embedded.reach().map(drop).map_err(Failure::Outage),
            Store::Redis(fleet) => fleet.ping(lane).await,
        }
        .map_err(|failure| RateLimitError::failed("", failure))
    }

    /// [`flush`](crate::flush), for this runtime.
    ///
    /// # Errors
    ///
    /// If a refund or a debt has been lost since the last flush.
    pub async fn flush(&self) -> Result<(), RateLimitError> {
        self.flush_on(Lane::Hosted).await
    }

    /// [`flush_blocking`](crate::flush_blocking), for this runtime.
    ///
    /// # Errors
    ///
    /// As `flush`.
    pub fn flush_blocking(&self) -> Result<(), RateLimitError> {
        pollster::block_on(self.flush_on(Lane::Own))
    }

    async fn flush_on(&self, lane: Lane) -> Result<(), RateLimitError> {
        match &self.0.store {
            Store::Memory(_) => Ok(()),
            Store::Redis(fleet) => fleet.flush(lane).await,
        }
        .map_err(|failure| RateLimitError::failed("", failure))
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Shared {
    /// Runs an operation that only the store itself may answer.
    pub async fn administer(
        &self,
        lane: Lane,
        action: Action,
        charge: &Charge,
    ) -> Result<Answer, Failure> {
        let answer = match &self.store {
            Store::Memory(embedded) => {
                let memory = embedded.reach().map_err(Failure::Outage)?;
                memory
                    .run(action, charge, self.clock.now())
                    .map_err(|Full| Failure::Overloaded)?
            }
            Store::Redis(fleet) => fleet.run(lane, action, charge).await?,
        };
        // What this process has paused or reset stays so through an outage.
        match (action, &self.store) {
            (Action::Check, _) => {}
            // A fleet keeps its own note of a pause, which a resume in another process can end.
            (Action::Pause(_), Store::Redis(_)) => {}
            _ => self.settle_fallback(action, charge),
        }
        Ok(answer)
    }

    /// Applies a refund or a debt to the store, without waiting.
    pub fn settle(&self, lane: Lane, action: Action, charge: &Charge) {
        match &self.store {
            Store::Memory(embedded) => {
                if let Ok(memory) = embedded.reach() {
                    // As with Redis, a settlement that cannot be recorded is lost.
                    let _ = memory.run(action, charge, self.clock.now());
                }
            }
            Store::Redis(fleet) => fleet.settle(lane, Operation::single(action, *charge)),
        }
        self.nudge_waiters(action, charge);
    }

    pub fn settle_fallback(&self, action: Action, charge: &Charge) {
        let _ = self
            .fallback
            .run(action, &self.local_share(charge), self.clock.now());
        self.nudge_waiters(action, charge);
    }

    /// The charge as this process alone enforces it.
    pub fn local_share(&self, charge: &Charge) -> Charge {
        Charge {
            rule: charge.rule.shared_between(self.config.instances.max(1)),
            ..*charge
        }
    }

    fn nudge_waiters(&self, action: Action, charge: &Charge) {
        if matches!(
            action,
            Action::Refund { .. } | Action::Reset | Action::Resume
        ) {
            self.lines.nudge(charge.budget.id);
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(self.config()).finish()
    }
}

fn warn_of_no_url() {
    const WARNING: &str = "no Redis URL is set, so rate limits hold in this process only; set \
                           RATELIMIT_REDIS_URL, or set it to memory:// if that is what you want";
    tracing::warn!("{WARNING}");
    warning::print_if_unheard(WARNING);
}
