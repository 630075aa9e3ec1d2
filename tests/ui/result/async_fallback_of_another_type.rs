use ratelimit_runtime::{RateLimitError, rate_limit};

async fn busy(_: RateLimitError) -> bool {
    false
}

#[rate_limit(per = "second", limit = 5, fallback = busy)]
async fn send() -> u8 {
    1
}

fn main() {}
