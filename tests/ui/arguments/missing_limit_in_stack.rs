use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5)]
#[rate_limit(per = "day")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
