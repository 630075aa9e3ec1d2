use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, name = "sms")]
#[rate_limit(per = "1s", limit = 9, name = "sms")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
