use ratelimit_runtime::{RateLimitError, rate_limit};

trait Sender {
    #[rate_limit(per = "second", limit = 5)]
    fn send(&self) -> Result<(), RateLimitError>;
}

fn main() {}
