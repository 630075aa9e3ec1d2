use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "hour", limit = 5, alert_at = [0.8])]
fn call() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
