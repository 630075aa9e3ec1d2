use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, key = ("sms", "user"))]
fn send(user: u64) -> Result<u64, RateLimitError> {
    Ok(user)
}

fn main() {}
