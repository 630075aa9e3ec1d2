//! A login that locks out a guesser for longer each time: `cargo run --example login_guard`.
//!
//! An attempt is charged before the password is checked, so parallel guesses cannot slip past the
//! count. The right password clears the count and the strikes.

use std::net::IpAddr;
use std::time::Duration;

use ratelimit_runtime::{Hashed, Limiter, OnOutage, Quota, RateLimitError, rate_limit};

/// Short enough to watch. A real login would have 5 a minute, then five minutes, an hour and a day.
const STEPS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(3_600)];

/// Without Redis it is safer to refuse logins than to allow each process its own guesses.
static GUESSES: Limiter = Limiter::new("login-guesses", Quota::new(3, Duration::from_secs(2)))
    .lockout(&STEPS)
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

#[rate_limit(limiter = GUESSES, key = Hashed(account), reset_if = Result::is_ok)]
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
    println!("The right password clears the count:");
    for password in ["corect horse", "correct hose", "correct horse"] {
        attempt(password).await;
    }

    println!("Three failures lock the account, even to the right password:");
    for password in ["123456", "qwerty", "letmein", "correct horse"] {
        attempt(password).await;
    }

    let status = GUESSES.peek(Hashed(ACCOUNT)).await?;
    tokio::time::sleep(status.retry_after().unwrap_or_default()).await;
    println!("The guesser waits and carries on, so the next lockout is longer:");
    for password in ["dragon", "monkey", "sunshine", "iloveyou"] {
        attempt(password).await;
    }

    println!("Support lifts it:");
    GUESSES.reset(Hashed(ACCOUNT)).await?;
    attempt("correct horse").await;
    Ok(())
}
