use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "month", algorithm = "token_bucket", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
