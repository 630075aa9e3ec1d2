use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, permit = p)]
#[rate_limit(per = "day", limit = 9, permit = p)]
fn send() -> Result<(), RateLimitError> {
    p.refund();
    Ok(())
}

fn main() {}
