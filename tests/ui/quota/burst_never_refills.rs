use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "day", limit = 1, algorithm = "token_bucket", burst = 400)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
