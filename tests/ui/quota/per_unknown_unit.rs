use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "fortnight", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
