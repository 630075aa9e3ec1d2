use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, skip_if = role)]
fn send(role: u8) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
