use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(quota = todo!(), limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
