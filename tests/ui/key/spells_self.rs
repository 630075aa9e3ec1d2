use ratelimit_runtime::{RateLimitError, rate_limit};

struct User {
    id: u64,
}

impl User {
    #[rate_limit(per = "second", limit = 5, key = "self.id")]
    fn send(&self) -> Result<u64, RateLimitError> {
        Ok(self.id)
    }
}

fn main() {}
