use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(name = "a", concurrent = 3)]
#[rate_limit(name = "a", concurrent = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
