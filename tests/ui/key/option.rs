use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, key = maybe_user)]
fn send(maybe_user: Option<u64>) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
