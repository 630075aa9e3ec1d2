use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, cost = -1)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
