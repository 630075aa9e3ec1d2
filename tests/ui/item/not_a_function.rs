use ratelimit_runtime::rate_limit;

#[rate_limit(per = "second", limit = 5)]
struct Sender;

const _: Sender = Sender;

fn main() {}
