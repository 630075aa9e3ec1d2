use ratelimit_runtime::{RateLimitError, rate_limit};

struct User;

#[rate_limit(per = "second", limit = 5, key = user)]
fn send(user: User) -> Result<(), RateLimitError> {
    Ok(())
}

fn main() {}
