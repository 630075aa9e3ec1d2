//! Five calls a second for each user: `cargo run --example quickstart`.
//!
//! It needs no server. Set `RATELIMIT_REDIS_URL` and run it twice at once, and the two processes
//! share the limit.

use std::thread::sleep;
use std::time::Duration;

use ratelimit_runtime::{RateLimitError, rate_limit};

#[rate_limit(per = "second", limit = 5, key = user_id)]
fn send_code(user_id: u64) -> Result<String, RateLimitError> {
    Ok(format!("sent a code to user {user_id}"))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Optional: it turns a wrong URL or password into an error here, rather than an outage later.
    ratelimit_runtime::ping_blocking().map_err(|error| error.to_string())?;

    for call in 1..=12 {
        match send_code(42) {
            Ok(receipt) => println!("{call:2}: {receipt}"),
            Err(refusal) => println!("{call:2}: {refusal}"),
        }
        sleep(Duration::from_millis(120));
    }
    Ok(())
}
