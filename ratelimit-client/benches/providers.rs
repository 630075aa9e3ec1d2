//! Three processes with unequal load call stand-ins on loopback. `docs/providers.md` has the figures.
//!
//! It mostly waits, so it needs no optimised build: `tests/run --bench providers [-- PART...]`, where
//! a part is `alone`, `shared`, `peers`, `order` or `nginx`.

#[path = "../tests/client/limit.rs"]
mod limit;

use std::num::NonZeroU32;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use axum::body::Body;
use futures::future::join_all;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Response};
use limit::{Limit, SHAPES, Shape};
use ratelimit_client::{Cost, Priority, Provider};
use ratelimit_runtime::{Algorithm, Config, Quota};
use reqwest_middleware::ClientBuilder;
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use test_servers::Server;
use tokio::net::TcpListener;
use tokio::time::sleep;

const WINDOW: f64 = 10.0;
const WINDOWS: f64 = 8.0;
/// The callers in each process.
const LOADS: [usize; 3] = [24, 6, 1];
/// The time that the processes are given to start.
const LEAD: f64 = 4.0;

fn clock() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

async fn sleep_until(moment: f64) {
    sleep(Duration::from_secs_f64((moment - clock()).max(0.0))).await;
}

/// One process. It says in each request when it was asked for, and is killed in the end.
async fn work(role: &[&str]) {
    let &[kind, redis, url, start, callers, tokens] = role else {
        panic!("{role:?}");
    };
    ratelimit_runtime::configure(Config::new(redis)).unwrap();
    ratelimit_runtime::ping().await.ok();
    let (provider, has_tokens) = (Provider::new("stand-in"), tokens == "true");
    let builder = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap());
    let keys = ["paused", "open"];
    let nginx = Quota::per_second(20)
        .algorithm(Algorithm::TokenBucket)
        .burst(10);
    let client = match kind {
        "reqwest-retry" => builder.with(RetryTransientMiddleware::new_with_policy(
            ExponentialBackoff::builder().build_with_max_retries(3),
        )),
        "governor" => builder,
        "pool" => builder.with(provider.credentials(AUTHORIZATION, keys)),
        "quota" => builder.with(provider.quota(nginx)),
        _ => builder.with(provider),
    }
    .build();
    let third = NonZeroU32::new(if has_tokens { 3_333 } else { 33 }).unwrap();
    let period = Duration::from_secs_f64(WINDOW) / third.get();
    let governor = governor::Quota::with_period(period)
        .unwrap()
        .allow_burst(third);
    let governor = governor::RateLimiter::direct(governor);
    sleep_until(start.parse().unwrap()).await;
    join_all((0..callers.parse().unwrap()).map(async |_: usize| {
        loop {
            let cost = if has_tokens {
                fastrand::u32(50..=150)
            } else {
                1
            };
            if kind == "governor" {
                governor
                    .until_n_ready(cost.try_into().unwrap())
                    .await
                    .unwrap();
            } else if matches!(kind, "urgent" | "pool") {
                sleep(Duration::from_millis(fastrand::u64(500..900))).await;
            }
            let request = (client.get(url).with_extension(Cost(cost.into())))
                .with_extension(Priority((kind == "urgent").into()))
                .header("x-note", format!("{kind} {cost} {}", clock()));
            request.send().await.ok();
        }
    }))
    .await;
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// A request, as the stand-in saw it arrive.
struct Arrival {
    kind: String,
    at: f64,
    waited: f64,
}

struct Scene {
    redis: String,
    url: String,
    start: f64,
    has_tokens: bool,
    seen: Arc<Mutex<(Limit, Vec<Arrival>)>>,
}

impl Scene {
    /// Each stand-in has a port, and so a budget, of its own.
    async fn new(redis: &Server, shape: Shape, has_tokens: bool, foreign_share: f64) -> Self {
        let limit = Limit::new(shape, has_tokens, WINDOW, foreign_share);
        let (start, seen) = (clock() + LEAD, Arc::new(Mutex::new((limit, Vec::new()))));
        let noted = Arc::clone(&seen);
        let latency = || sleep(Duration::from_millis(fastrand::u64(10..=100)));
        let app = axum::Router::new().fallback(async move |headers: HeaderMap| {
            let note = Vec::from_iter(headers["x-note"].to_str().unwrap().split(' '));
            let (kind, at) = (note[0].to_owned(), clock());
            let waited = at - note[2].parse::<f64>().unwrap();
            if headers
                .get(AUTHORIZATION)
                .is_some_and(|key| key == "paused")
            {
                let refusal = Response::builder().status(429).header("retry-after", 50);
                return refusal.body(Body::empty()).unwrap();
            }
            noted.lock().unwrap().1.push(Arrival { kind, at, waited });
            if note[0] == "doomed" {
                sleep_until(start + 60.0).await;
            }
            latency().await;
            let response =
                (noted.lock().unwrap().0).respond(clock() - start, note[1].parse().unwrap());
            latency().await;
            response
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self {
            redis: redis.url(),
            url,
            start,
            has_tokens,
            seen,
        }
    }

    fn spawn(&self, kind: &str, callers: usize, after: f64) -> Process {
        let Self { redis, url, .. } = self;
        let role = format!(
            "{kind} {redis} {url} {} {callers} {}",
            self.start + after,
            self.has_tokens
        );
        Process(
            Command::new(env::current_exe().unwrap())
                .env("WORKER", role)
                .spawn()
                .unwrap(),
        )
    }

    fn fleet(&self, kind: &str) -> [Process; 3] {
        LOADS.map(|callers| self.spawn(kind, callers, 0.0))
    }

    /// The median and the longest wait, in milliseconds, of the requests that came `after` so long.
    fn waits(&self, kind: &str, after: f64) -> String {
        let arrivals = &self.seen.lock().unwrap().1;
        let of_kind = arrivals
            .iter()
            .filter(|one| one.kind == kind && one.at > self.start + after);
        let mut waits = Vec::from_iter(of_kind.map(|one| (one.waited * 1e3) as u64));
        waits.sort_unstable();
        let (count, longest) = (waits.len(), waits[waits.len() - 1]);
        format!(
            "{count} requests, median wait {} ms, longest {longest} ms",
            waits[count / 2]
        )
    }
}

async fn throughput(redis: &Server, kind: &str, foreign_share: f64) {
    let limits = SHAPES
        .into_iter()
        .flat_map(|shape| [(shape, false), (shape, true)]);
    let rows = join_all(limits.map(async |(shape, has_tokens)| {
        let scene = Scene::new(redis, shape, has_tokens, foreign_share).await;
        let _fleet = scene.fleet(kind);
        sleep_until(scene.start + WINDOWS * WINDOW).await;
        let limit = &scene.seen.lock().unwrap().0;
        let mut row = format!(
            "{kind}, {shape:?}, {}: {:.1}% used, {} refused ({:.2}%)",
            if has_tokens { "tokens" } else { "requests" },
            100.0 * limit.share_used(WINDOWS),
            limit.refused,
            100.0 * limit.share_refused(),
        );
        if foreign_share > 0.0 {
            row += &format!(
                "; the other program got {:.0}%",
                100.0 * limit.share_left_to_others()
            );
        }
        row
    }));
    println!("{}", rows.await.join("\n"));
}

async fn order(redis: &Server) {
    let bucket = || Scene::new(redis, Shape::Bucket, false, 0.0);
    let urgent = async {
        let scene = bucket().await;
        let _fleet = (scene.fleet("ours"), scene.spawn("urgent", 1, 2.0));
        sleep_until(scene.start + 30.0).await;
        println!(
            "urgent, with a permit each 100 ms: {}",
            scene.waits("urgent", 0.0)
        );
    };
    let pool = async {
        let scene = bucket().await;
        let _fleet = [2, 1, 1].map(|callers| scene.spawn("pool", callers, 0.0));
        sleep_until(scene.start + 30.0).await;
        println!(
            "a pool with one key paused for 50 s: {}",
            scene.waits("pool", 0.0)
        );
    };
    // A doomed process is never answered; a large one has far more waiters than the others.
    let killed = async |what, kind, callers, after: f64| {
        let scene = bucket().await;
        let victim = scene.spawn(kind, callers, 0.0);
        let _others = [6, 2].map(|callers| scene.spawn("ours", callers, 0.2));
        sleep_until(scene.start + after).await;
        drop(victim);
        let killed_at = clock();
        sleep_until(killed_at + 4.0).await;
        let arrivals = &scene.seen.lock().unwrap().1;
        let next = arrivals
            .iter()
            .find(|one| one.kind == "ours" && one.at > killed_at);
        println!(
            "killed while it {what}: the others go on after {:.2?} s",
            next.map(|one| one.at - killed_at)
        );
    };
    tokio::join!(
        urgent,
        pool,
        killed("probes", "doomed", 1, 0.3),
        killed("waits", "large", 50, 5.0)
    );
}

/// `limit_req` allows 20 a second with a burst of 10, and sends no counts and no delay.
async fn nginx(redis: &Server, kind: &str) {
    let mut scene = Scene::new(redis, Shape::Bucket, false, 0.0).await;
    let address = TcpListener::bind("127.0.0.1:0")
        .await
        .unwrap()
        .local_addr()
        .unwrap();
    let folder = env::temp_dir().join(format!("ratelimit-nginx-{}", address.port()));
    let config = format!(
        "daemon off; master_process off; pid pid; error_log /dev/null; events {{}}
         http {{ log_format status $status; access_log log status;
           limit_req_zone $server_port zone=all:1m rate=20r/s; limit_req_status 429;
           server {{ listen {address}; location / {{ limit_req zone=all burst=9 nodelay; empty_gif; }} }} }}"
    );
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(folder.join("conf"), config))
        .unwrap();
    let nginx = Command::new("nginx")
        .args(["-c", "conf", "-p"])
        .arg(&folder)
        .spawn();
    let _nginx = Process(nginx.expect("nginx is not installed"));
    scene.url = format!("http://{address}");
    let fleet = scene.fleet(kind);
    sleep_until(scene.start + 30.0).await;
    drop(fleet);
    let log = fs::read_to_string(folder.join("log")).unwrap();
    let [served, refused] = ["200", "429"].map(|status| log.matches(status).count());
    println!("nginx, {kind}: {served} served of 610, {refused} refused");
    fs::remove_dir_all(folder).unwrap();
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Ok(role) = env::var("WORKER") {
        return work(&Vec::from_iter(role.split(' '))).await;
    }
    let parts = Vec::from_iter(env::args().skip(1).filter(|one| !one.starts_with('-')));
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|one| one == part);
    let redis = Server::start();
    for (part, kind, foreign_share) in [
        ("alone", "ours", 0.0),
        ("shared", "ours", 0.4),
        ("peers", "reqwest-retry", 0.0),
        ("peers", "governor", 0.0),
    ] {
        if wants(part) {
            throughput(&redis, kind, foreign_share).await;
        }
    }
    if wants("order") {
        order(&redis).await;
    }
    if wants("nginx") {
        join_all(["quota", "ours", "reqwest-retry"].map(|kind| nginx(&redis, kind))).await;
    }
}
