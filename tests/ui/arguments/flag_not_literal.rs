use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, shadow = cfg!(test))]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
