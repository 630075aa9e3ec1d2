use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limt = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
