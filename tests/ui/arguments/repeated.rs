use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, limit = 6)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
