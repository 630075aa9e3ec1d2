//! Time in microseconds, the unit of Redis's clock, and the clocks that tell it.

use std::ops::{Add, Div, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use boot_time::Instant;
use tokio::sync::Notify;

/// A span, or a moment as the span since the Unix epoch. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Micros(pub u64);

impl Micros {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);
    pub const MILLISECOND: Self = Self(1_000);
    pub const SECOND: Self = Self(1_000_000);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    pub const fn millis(self) -> u64 {
        self.0 / 1_000
    }

    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// A store may hold any number, and a `SystemTime` cannot on every platform.
    pub fn system_time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.0.min(1 << 57))
    }

    pub const fn duration(self) -> Duration {
        Duration::from_micros(self.0)
    }
}

impl From<Duration> for Micros {
    /// Rounds up, so that no wait or pause comes out shorter than it was asked to be.
    fn from(span: Duration) -> Self {
        let fraction = u64::from(span.subsec_nanos().div_ceil(1_000));
        Self(span.as_secs().saturating_mul(1_000_000)) + Self(fraction)
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Div<u64> for Micros {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

/// Real time. It is set by the wall clock once, to align fixed windows, and never steps back.
/// It runs on while the machine is suspended, so a lease does not outlive its window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SteadyClock {
    started: Instant,
    started_at: Micros,
}

impl SteadyClock {
    pub fn start() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            started: Instant::now(),
            started_at: since_epoch.into(),
        }
    }

    /// As on a machine whose wall clock is wrong.
    #[cfg(all(test, feature = "calendar"))]
    pub fn start_at(started_at: Micros) -> Self {
        Self {
            started_at,
            ..Self::start()
        }
    }

    #[inline]
    pub fn now(&self) -> Micros {
        Micros(self.started_at.0 + self.started.elapsed().as_micros() as u64)
    }
}

/// Time that moves only when a test says so.
#[derive(Debug)]
pub(crate) struct ManualClock {
    now: AtomicU64,
    advanced: Notify,
}

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    Steady(SteadyClock),
    Manual(Arc<ManualClock>),
}

impl Clock {
    pub fn manual(now: Micros) -> Self {
        Self::Manual(Arc::new(ManualClock {
            now: AtomicU64::new(now.0),
            advanced: Notify::new(),
        }))
    }

    pub fn is_manual(&self) -> bool {
        matches!(self, Self::Manual(_))
    }

    /// Moves a manual clock, and wakes its sleepers.
    pub fn advance(&self, span: Micros) {
        if let Self::Manual(clock) = self {
            // Half of the range stays free, so that a window opened at any time still has an end.
            let later = |now| Some((Micros(now) + span).min(Micros::MAX / 2).0);
            let _ = (clock.now).fetch_update(Ordering::SeqCst, Ordering::SeqCst, later);
            clock.advanced.notify_waiters();
        }
    }

    #[inline]
    pub fn now(&self) -> Micros {
        match self {
            Self::Steady(clock) => clock.now(),
            Self::Manual(clock) => Micros(clock.now.load(Ordering::SeqCst)),
        }
    }

    /// Works on any executor.
    pub async fn sleep_until(&self, moment: Micros) {
        match self {
            Self::Steady(clock) => {
                // In steps, since a far moment does not fit an `Instant` on every platform.
                while let left @ Micros(1..) = moment - clock.now() {
                    super::timer::sleep(left.min(Micros::from_millis(3_600_000)).duration()).await;
                }
            }
            Self::Manual(clock) => loop {
                let advanced = clock.advanced.notified();
                if self.now() >= moment {
                    break;
                }
                advanced.await;
            },
        }
    }
}
