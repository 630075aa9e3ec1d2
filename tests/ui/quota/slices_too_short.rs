use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "10ms", limit = 5, algorithm = "sliding_window", slices = 20)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
