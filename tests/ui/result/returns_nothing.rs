use ratelimit_runtime::rate_limit;

#[rate_limit(per = "second", limit = 5)]
async fn send() {}

fn main() {}
