//! A minimal axum handler, limited by the client's address, under `wrk`.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use axum::routing::get;
use ratelimit_runtime::{ClientIp, Config, rate_limit};
use tokio::net::TcpListener;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

use super::stage::{Stage, await_cue, measuring};
use crate::job::{Guard, Length, Limit, Tally};

const BODY: &str = "Hello, world!";
const WRK_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/worker/wrk.lua");

async fn unlimited() -> &'static str {
    BODY
}

#[rate_limit(per = "minute", limit = Limit::AMPLE_MINUTE.permits, key = ip, http)]
async fn limited(ip: ClientIp) -> &'static str {
    BODY
}

#[rate_limit(per = "minute", limit = Limit::AMPLE_MINUTE.permits, key = ip, http, lease = true)]
async fn leased(ip: ClientIp) -> &'static str {
    BODY
}

pub fn run(stage: &Stage, config: Config, guard: Guard) -> Result<Tally> {
    ratelimit_runtime::configure(config)?;
    ratelimit_runtime::ping_blocking()?;
    let binding = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let listener = stage.tokio.block_on(binding)?;
    let address = listener.local_addr()?;
    let service = router(guard)?.into_make_service_with_connect_info::<SocketAddr>();
    let server = axum::serve(listener, service);
    stage.tokio.spawn(server.into_future());

    await_cue()?;
    let mut tally = Tally::default();
    measuring(|| {
        tally = wrk(stage, address)?;
        Ok(())
    })?;
    Ok(tally)
}

fn router(guard: Guard) -> Result<Router> {
    let mut governor = GovernorConfigBuilder::default();
    governor.per_nanosecond(1).burst_size(1_000_000_000);
    let handler = match guard {
        Guard::Nothing => get(unlimited),
        Guard::Ours => get(limited),
        Guard::OursLeased => get(leased),
        Guard::TowerGovernor => {
            let config = governor.finish().context("an empty quota")?;
            get(unlimited).layer(GovernorLayer::new(config))
        }
        Guard::TowerGovernorWithHeaders => {
            let config = governor.use_headers().finish().context("an empty quota")?;
            get(unlimited).layer(GovernorLayer::new(config))
        }
    };
    Ok(Router::new().route("/", handler))
}

fn wrk(stage: &Stage, address: SocketAddr) -> Result<Tally> {
    let Length::Timed { measure, .. } = stage.load.length else {
        bail!("wrk runs for a time, not for a number of calls");
    };
    let output = Command::new("wrk")
        .args(["--threads", "1", "--script", WRK_SCRIPT])
        .args(["--connections", &stage.load.callers.to_string()])
        .args(["--duration", &measure.as_secs().max(1).to_string()])
        .arg(format!("http://{address}/"))
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run wrk; install it with `apt-get install wrk` or `brew install wrk`")?;
    let output = String::from_utf8(output.stdout)?;
    let summary = output.lines().last().context("wrk printed nothing")?;
    let [requests, errors, micros, p50, p99]: [u64; 5] = serde_json::from_str(summary)?;
    ensure!(errors == 0, "requests failed:\n{output}");
    Ok(Tally {
        rate: requests as f64 / Duration::from_micros(micros).as_secs_f64(),
        p50: Duration::from_micros(p50),
        p99: Duration::from_micros(p99),
        calls: requests,
        admitted: requests,
        ..Tally::default()
    })
}
