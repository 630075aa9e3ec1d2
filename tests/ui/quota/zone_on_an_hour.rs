use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "hour", zone = "UTC", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
