use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "3 months", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
