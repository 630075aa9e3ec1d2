use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "400d", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
