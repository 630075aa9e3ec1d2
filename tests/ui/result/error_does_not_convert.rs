use ratelimit_runtime::rate_limit;

#[rate_limit(per = "second", limit = 5)]
fn send() -> Result<(), String> {
    Ok(())
}

fn main() {}
