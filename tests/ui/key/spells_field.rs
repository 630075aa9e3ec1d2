use ratelimit_runtime::{RateLimitError, rate_limit};

struct User {
    id: u64,
}

#[rate_limit(per = "second", limit = 5, key = "#user.id")]
fn send(user: User) -> Result<u64, RateLimitError> {
    Ok(user.id)
}

fn main() {}
