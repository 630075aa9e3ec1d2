use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, alert_at = [80])]
fn call() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
