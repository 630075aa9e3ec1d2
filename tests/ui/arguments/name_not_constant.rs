use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, name = channel)]
fn send(channel: &'static str) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
