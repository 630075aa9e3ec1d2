//! `#[rate_limit]` on every shape of function, and with every argument.

mod alerts;
mod allocations;
mod async_functions;
mod drop_order;
mod fallbacks;
mod futures_returned;
#[cfg(feature = "axum")]
mod handlers;
mod hygiene;
mod keys;
mod lints;
mod lockouts;
mod methods;
mod names;
mod permits;
#[cfg(feature = "plans")]
mod plans;
mod policies;
mod priority;
mod quotas;
mod return_types;
mod slots;
mod stacks;

use std::time::Duration;

use ratelimit_runtime::RateLimitError;

type Outcome<T = ()> = Result<T, RateLimitError>;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// How many of 100 calls pass. The sandbox's clock stands still meanwhile.
fn admitted<T, E>(mut call: impl FnMut() -> Result<T, E>) -> usize {
    (0..100).filter(|_| call().is_ok()).count()
}

/// The error of the first call that is refused.
fn refusal<T>(mut call: impl FnMut() -> Outcome<T>) -> RateLimitError {
    (0..100)
        .find_map(|_| call().err())
        .expect("one of 100 calls is refused")
}

fn assert_send<T: Send>(value: T) -> T {
    value
}
