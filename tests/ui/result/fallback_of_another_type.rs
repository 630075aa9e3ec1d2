use ratelimit_runtime::rate_limit;

#[rate_limit(per = "second", limit = 5, fallback = |_| "busy")]
fn send() -> u8 {
    1
}

fn main() {}
