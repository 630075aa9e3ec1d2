mod billing {
    use ratelimit_runtime::{Quota, RateLimitError, rate_limit};

    #[rate_limit(per = "day", limit = 5, key = org)]
    #[rate_limit(quota = plan, key = org)]
    pub fn search(org: u64, plan: Quota) -> Result<(), RateLimitError> {
        Ok(())
    }

    #[rate_limit(per = "month", limit = 5)]
    pub fn report() -> Result<(), RateLimitError> {
        Ok(())
    }

    pub struct Client;

    impl Client {
        #[rate_limit(per = "25h", limit = 5)]
        pub fn send(&self) -> Result<(), RateLimitError> {
            Ok(())
        }
    }

    #[rate_limit(per = "week", limit = 5, key = "sms")]
    pub fn named_by_its_key() -> Result<(), RateLimitError> {
        Ok(())
    }
}

fn main() {}
