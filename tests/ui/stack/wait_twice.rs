use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, wait = "1s")]
#[rate_limit(per = "day", limit = 9, wait = "2s")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
