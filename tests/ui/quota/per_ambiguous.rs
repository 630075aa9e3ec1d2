use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "1M", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
