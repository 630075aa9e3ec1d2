use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(concurrent = 3, refund_if = Result::is_ok)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
