use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "minute", limit = 5, permit = permit, reset_if = Result::is_ok)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
