use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "minute", limit = 5, lockout = [300])]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
