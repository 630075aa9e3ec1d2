use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, priority = 1)]
fn call() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
