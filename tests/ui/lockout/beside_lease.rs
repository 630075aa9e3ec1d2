use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "minute", limit = 5, lockout = ["5m"], lease = true)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
