//! Runs a test on each algorithm, in Redis and in process.
//!
//! `RATELIMIT_TEST_BACKEND` picks what stands behind a [`Backend`]'s URL: `redis` (the default),
//! `kvrocks`, or three shards behind `nutcracker` or `nutcracker-with-hash-tags`.

use std::env;
use std::time::Duration;

use ratelimit_runtime::{Algorithm, Config, Limiter, OnOutage, Quota, Runtime};
use test_servers::{Nutcracker, Server};

pub const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::Counter,
    Algorithm::FixedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingWindow,
    Algorithm::TokenBucket,
];

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3_600);

/// A window in which the real time that a test takes counts for nothing.
pub fn lasting(limit: u64) -> Quota {
    Quota::new(limit, 300 * 24 * HOUR)
}

/// Settings under which a slow machine cannot pass for an outage, nor an outage for Redis.
pub fn patient(url: &str) -> Config {
    Config::new(url)
        .timeout(60 * SECOND)
        .on_outage(OnOutage::Deny)
}

/// What a test starts when it needs only a URL. One that looks inside Redis starts a [`Server`].
pub enum Backend {
    Server(Server),
    Nutcracker(Nutcracker),
}

impl Backend {
    pub fn start() -> Self {
        match env::var("RATELIMIT_TEST_BACKEND")
            .unwrap_or_default()
            .as_str()
        {
            "" | "redis" => Self::Server(Server::start()),
            "kvrocks" => Self::Server(Server::kvrocks()),
            "nutcracker" => Self::Nutcracker(Nutcracker::start(3, false)),
            "nutcracker-with-hash-tags" => Self::Nutcracker(Nutcracker::start(3, true)),
            other => panic!("RATELIMIT_TEST_BACKEND names no backend: {other:?}"),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Server(server) => server.url(),
            Self::Nutcracker(proxy) => proxy.url(),
        }
    }
}

pub trait HasUrl {
    fn url(&self) -> String;
}

impl HasUrl for Server {
    fn url(&self) -> String {
        Server::url(self)
    }
}

impl HasUrl for Backend {
    fn url(&self) -> String {
        Backend::url(self)
    }
}

/// A runtime of its own is, to Redis, another process.
pub fn process_on(server: &impl HasUrl) -> Runtime {
    Runtime::new(patient(&server.url())).unwrap()
}

/// One that sends only what its calls need, for a test that counts scripts.
pub fn uncontrolled_process_on(server: &impl HasUrl) -> Runtime {
    Runtime::new(patient(&server.url()).control(false)).unwrap()
}

pub fn scripts_run(server: &Server) -> u64 {
    let calls = |command| {
        let stats = server.info(command)?;
        stats
            .strip_prefix("calls=")?
            .split(',')
            .next()?
            .parse::<u64>()
            .ok()
    };
    calls("cmdstat_eval").unwrap_or(0) + calls("cmdstat_evalsha").unwrap_or(0)
}

pub struct Store {
    runtime: Runtime,
    pub algorithm: Algorithm,
}

impl Store {
    pub fn quota(&self, limit: u64) -> Quota {
        lasting(limit).algorithm(self.algorithm)
    }

    pub fn limiter(&self, name: &'static str, limit: u64) -> Limiter {
        Limiter::new(name, self.quota(limit)).with_runtime(&self.runtime)
    }
}

pub fn on_every_store(test: impl Fn(&Store)) {
    let backend = Backend::start();
    for url in [backend.url().as_str(), "memory://"] {
        for algorithm in ALGORITHMS {
            println!("{algorithm:?} on {url}");
            test(&Store {
                runtime: Runtime::new(patient(url)).unwrap(),
                algorithm,
            });
        }
    }
}

/// How many of that many calls in a row pass.
pub fn admitted(limiter: &Limiter, key: &str, calls: usize) -> usize {
    (0..calls)
        .filter(|_| limiter.acquire_blocking(key).is_ok())
        .count()
}

pub fn remaining(limiter: &Limiter, key: &str) -> u64 {
    limiter.peek_blocking(key).unwrap().remaining()
}
