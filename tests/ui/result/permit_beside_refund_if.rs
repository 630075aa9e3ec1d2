use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, permit = p, refund_if = Result::is_ok)]
fn send() -> Result<(), RateLimitError> {
    p.settle(2);
    Ok(())
}

fn main() {}
