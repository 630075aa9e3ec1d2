//! The application's side of a test.

use std::fmt::Debug;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use ratelimit_runtime::{Config, DecidedBy, ErrorKind, Limiter, Quota, RateLimitError, Runtime};
use test_servers::{repeat_until, wait_until};

/// The deadline of a test that waits for it to pass.
pub const DEADLINE: Duration = Duration::from_secs(1);

/// Time for the news of a closed socket to reach an idle process.
pub const A_WHILE: Duration = Duration::from_millis(500);

/// Settings whose deadline no busy machine will reach, so that only the test's own fault counts.
pub fn patient(url: impl AsRef<str>) -> Config {
    Config::new(url.as_ref()).timeout(Duration::from_secs(30))
}

/// [`patient`] settings under which the next reply is surely to the test's own request.
pub fn without_sync(url: impl AsRef<str>) -> Config {
    patient(url).control(false)
}

/// Settings with [`DEADLINE`].
pub fn hasty(url: impl AsRef<str>) -> Config {
    Config::new(url.as_ref()).timeout(DEADLINE)
}

pub fn runtime(config: Config) -> Runtime {
    Runtime::new(config).expect("the settings are valid")
}

/// A limit whose window outlasts the test, on a runtime of its own.
pub fn limiter(config: Config, limit: u64) -> Limiter {
    Limiter::new("api", Quota::per_hour(limit)).with_runtime(&runtime(config))
}

/// Takes a permit, which Redis must grant, and says how many are left.
#[track_caller]
pub fn take_shared(limiter: &Limiter, key: &str) -> u64 {
    let permit = limiter.acquire_blocking(key).expect("the call is admitted");
    assert_eq!(permit.decided_by(), DecidedBy::Redis);
    permit.remaining()
}

/// Takes a permit, which the outage policy must grant.
#[track_caller]
pub fn take_in_outage(limiter: &Limiter, key: &str) {
    let permit = limiter.acquire_blocking(key).expect("the call is admitted");
    assert_eq!(permit.decided_by(), DecidedBy::Outage);
}

/// Waits until Redis answers for `key`, and says how many permits it has left.
#[track_caller]
pub fn left_once_reachable(limiter: &Limiter, key: &str) -> u64 {
    let mut left = None;
    wait_until("Redis answers", || {
        left = limiter.peek_blocking(key).ok();
        left.is_some()
    });
    left.map_or(0, |status| status.remaining())
}

/// Starts a call every 50 ms, whatever becomes of the others, until the outcomes so far are
/// `enough`. Returns them all, in the order in which they came.
pub fn at_a_steady_rate<T: Send>(
    call: impl Fn(usize) -> T + Sync,
    enough: impl Fn(&[T]) -> bool,
) -> Vec<T> {
    let (outcomes, mut numbers) = (Mutex::new(Vec::new()), 0..);
    thread::scope(|scope| {
        repeat_until("enough calls have ended", Duration::from_millis(50), || {
            let (number, call, outcomes) = (numbers.next().unwrap(), &call, &outcomes);
            scope.spawn(move || {
                let outcome = call(number);
                outcomes.lock().unwrap().push(outcome);
            });
            enough(&outcomes.lock().unwrap())
        });
    });
    outcomes.into_inner().unwrap()
}

#[track_caller]
pub fn refusal<T: Debug>(result: Result<T, RateLimitError>) -> ErrorKind {
    result.expect_err("the call is refused").kind()
}

/// The text of the error with which a `ping` fails, in lower case.
#[track_caller]
pub fn complaint(config: Config) -> String {
    let error = runtime(config).ping_blocking().expect_err("the ping fails");
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    error.to_string().to_lowercase()
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in {text:?}");
}
