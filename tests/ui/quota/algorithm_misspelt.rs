use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, algorithm = "token_buckt")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
