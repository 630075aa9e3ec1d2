use ratelimit_runtime::rate_limit;

#[rate_limit(per = "second", limit = 5, fallback = async |_| 0)]
fn send() -> u8 {
    1
}

fn main() {}
