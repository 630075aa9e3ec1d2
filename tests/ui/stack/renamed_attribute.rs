use ratelimit_runtime::{RateLimitError, rate_limit};

use rate_limit as limit;

#[limit(per = "second", limit = 5)]
#[limit(per = "day", limit = 9)]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
