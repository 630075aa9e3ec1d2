use ratelimit_runtime::{Limiter, Quota, RateLimitError, rate_limit};

pub static API: Limiter = Limiter::new("api", Quota::per_second(5));

#[rate_limit(limiter = API, name = "sms")]
fn send() -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
