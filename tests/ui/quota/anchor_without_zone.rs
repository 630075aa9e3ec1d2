use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "day", anchor = std::time::UNIX_EPOCH, limit = 5)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
