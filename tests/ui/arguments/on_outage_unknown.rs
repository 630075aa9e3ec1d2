use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, on_outage = "open")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
