use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(name = "plan", quota = plan)]
fn send(plan: u64) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
