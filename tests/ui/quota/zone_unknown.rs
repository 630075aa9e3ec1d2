use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "day", zone = "America/Los_Angles", limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
