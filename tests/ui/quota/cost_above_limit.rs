use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, cost = 6)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

#[rate_limit(per = "second", limit = 50, algorithm = "token_bucket", burst = 5, cost = 6)]
fn upload() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
