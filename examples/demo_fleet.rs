//! A small fleet for `ratelimit top` to watch: `cargo run --example demo_fleet [SECONDS]`.
//!
//! Three processes serve made-up customers for ten minutes. One address guesses passwords, and one
//! customer runs out of tokens. It starts a Redis of its own, unless `RATELIMIT_REDIS_URL` is set.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use anyhow::{Context, ensure};
use ratelimit_runtime::{Hashed, Limiter, Quota};
use test_servers::Server;

const URL: &str = "RATELIMIT_REDIS_URL";
const IS_WORKER: &str = "DEMO_FLEET_WORKER";
const ABUSER: &str = "203.0.113.7";
const CUSTOMERS: [&str; 8] = [
    "acme", "globex", "initech", "umbrella", "hooli", "stark", "wayne", "wonka",
];

static API: Limiter = Limiter::new("api", Quota::per_second(100));
static EXPORT: Limiter = Limiter::new("export", Quota::per_minute(10)).shadow(true);
static LOGIN: Limiter = Limiter::new("login", Quota::per_minute(10));
static SEARCH: Limiter = Limiter::new("search", Quota::per_second(20));
static TOKENS: Limiter = Limiter::new("tokens", Quota::per_minute(100_000));

fn main() -> anyhow::Result<()> {
    let seconds = env::args().nth(1).map_or(Ok(600), |text| text.parse());
    let seconds: u64 = seconds.context("the argument is how many seconds to run")?;
    if env::var_os(IS_WORKER).is_some() {
        return serve(Duration::from_secs(seconds));
    }

    let given = env::var(URL).ok().filter(|url| !url.trim().is_empty());
    let server = given.is_none().then(Server::start);
    let url = given
        .or(server.as_ref().map(Server::url))
        .context("no URL")?;
    ratelimit_runtime::configure(&url)?;
    ratelimit_runtime::ping_blocking()?;

    let mut worker = Command::new(env::current_exe()?);
    worker.arg(seconds.to_string()).stdin(Stdio::piped());
    worker.env(URL, &url).env(IS_WORKER, "1");
    let workers: io::Result<Vec<_>> = (0..3).map(|_| worker.spawn()).collect();

    // A URL that was given may hold a password.
    let (setting, option) = match server {
        Some(_) => (String::new(), format!(" --url {url}")),
        None => (format!(" with the same {URL}"), String::new()),
    };
    println!(
        "Three processes run for {seconds} s, or until Ctrl-C. In another terminal{setting}:\n"
    );
    for command in [
        "top",
        "usage acme",
        "set tokens acme --limit 5M --for 1h --reason migration",
        &format!("block {ABUSER} --for 1h"),
    ] {
        println!("  cargo run -q -p ratelimit-cli --{option} {command}");
    }
    for mut worker in workers? {
        // `wait` would close the pipe, which tells a worker to stop.
        let _pipe = worker.stdin.take();
        ensure!(worker.wait()?.success(), "a worker failed");
    }
    Ok(())
}

fn serve(span: Duration) -> anyhow::Result<()> {
    // The pipe closes however the parent ends.
    thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        process::exit(0);
    });
    let began = Instant::now();
    while began.elapsed() < span {
        let seconds = began.elapsed().as_secs_f64();
        let tide = 0.65 + 0.35 * (seconds / 9.0).sin();
        if fastrand::f64() < tide {
            serve_a_customer();
        }
        // The attack comes in waves.
        if seconds % 45.0 > 15.0 {
            let _ = LOGIN.acquire_blocking(ABUSER);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(ratelimit_runtime::flush_blocking()?)
}

/// A real service would answer each refusal with 429.
fn serve_a_customer() {
    // Most calls come from the first few.
    let customer = CUSTOMERS[(fastrand::f64().powi(3) * CUSTOMERS.len() as f64) as usize];
    let api_key = format!("key-of-{customer}");
    let _ = API.acquire_blocking(Hashed(&api_key)).and_then(|_| {
        let claim = match fastrand::u8(..100) {
            0..2 => EXPORT.claim(customer),
            2..8 => LOGIN.claim(format!("198.51.100.{}", fastrand::u8(1..100))),
            8..65 => SEARCH.claim(customer),
            _ => TOKENS.claim(customer).cost(fastrand::u64(50..400)),
        };
        claim.acquire_blocking()
    });
}
