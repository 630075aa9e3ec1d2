use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(name = "api", plan = "free", limit = 5)]
fn call() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
