use ratelimit_runtime::rate_limit;

#[rate_limit(per = "minute", limit = 60, http)]
async fn search() -> String {
    String::new()
}

#[rate_limit(per = "minute", limit = 60, key = id.parse::<u64>()?, http)]
async fn show(id: String) -> Result<(), std::num::ParseIntError> {
    Ok(())
}

fn main() {}
