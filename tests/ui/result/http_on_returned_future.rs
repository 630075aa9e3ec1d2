use ratelimit_runtime::rate_limit;

#[rate_limit(per = "second", limit = 5, http)]
fn send() -> impl Future<Output = ()> {
    async {}
}

fn main() {}
