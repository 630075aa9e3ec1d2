use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = rate * 2.0)]
fn send(rate: f64) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
