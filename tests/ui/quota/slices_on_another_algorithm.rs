use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, algorithm = "sliding_log", slices = 10)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
