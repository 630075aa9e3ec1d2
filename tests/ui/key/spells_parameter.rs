use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, key = "id")]
fn send(id: u64) -> Result<u64, RateLimitError> {
    Ok(id)
}

fn main() {}
