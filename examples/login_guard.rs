//! A login that counts only failures: `cargo run --example login_guard`.
//!
//! An attempt is charged before the password is checked and refunded if it was right, so parallel
//! guesses cannot slip past the count.

use std::net::IpAddr;
use std::time::Duration;

use ratelimit_runtime::{Hashed, Limiter, OnOutage, Quota, RateLimitError, rate_limit};

/// Without Redis it is safer to refuse logins than to allow each process its own guesses.
static FAILURES: Limiter = Limiter::new(
    "login-failures",
    Quota::new(3, Duration::from_secs(15 * 60)),
)
.on_outage(OnOutage::Deny);

enum LoginError {
    WrongPassword,
    Refused(RateLimitError),
}

impl From<RateLimitError> for LoginError {
    fn from(error: RateLimitError) -> Self {
        Self::Refused(error)
    }
}

#[rate_limit(limiter = FAILURES, key = Hashed(account), refund_if = Result::is_ok)]
#[rate_limit(per = "minute", limit = 30, key = address, name = "login-attempts")]
async fn log_in(address: IpAddr, account: &str, password: &str) -> Result<(), LoginError> {
    // Stands in for checking a password hash.
    if password == "correct horse" {
        Ok(())
    } else {
        Err(LoginError::WrongPassword)
    }
}

async fn attempt(password: &str) {
    match log_in(IpAddr::from([192, 0, 2, 7]), ACCOUNT, password).await {
        Ok(()) => println!("  welcome"),
        Err(LoginError::WrongPassword) => println!("  wrong password"),
        Err(LoginError::Refused(error)) => println!("  {error}"),
    }
}

const ACCOUNT: &str = "user@example.com";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("Logins that succeed are not counted:");
    for _ in 0..4 {
        attempt("correct horse").await;
    }

    println!("Three failures close the account, even to the right password:");
    for password in ["123456", "qwerty", "letmein", "correct horse"] {
        attempt(password).await;
    }

    println!("Support clears the count:");
    FAILURES.reset(Hashed(ACCOUNT)).await?;
    attempt("correct horse").await;

    println!("Support locks the account for an hour, then unlocks it:");
    FAILURES
        .pause(Hashed(ACCOUNT), Duration::from_secs(3_600))
        .await?;
    attempt("correct horse").await;
    FAILURES.resume(Hashed(ACCOUNT)).await?;
    attempt("correct horse").await;
    Ok(())
}
