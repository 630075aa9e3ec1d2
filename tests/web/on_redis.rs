//! The axum example as it is deployed: two processes, one real Redis, settings from the environment.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, io};

use metrics_exporter_prometheus::PrometheusBuilder;
use test_servers::Server;
use tokio::net::TcpListener;
use tracing::Level;

use crate::reply::{Reply, item};
use crate::site::client;

#[expect(dead_code, reason = "the example's `main`")]
#[path = "../../examples/axum_api.rs"]
mod example;

const IS_INSTANCE: &str = "WEB_TEST_INSTANCE";
const API_KEY: &str = "free-demo-key";

/// This test binary again, running [`serve`] in place of the test.
struct Instance {
    process: Child,
    output: BufReader<ChildStdout>,
    url: String,
}

impl Instance {
    fn start(redis: &Server) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args([
                "--exact",
                "on_redis::instances_share_limits_and_leak_no_api_key",
                "--nocapture",
            ])
            .env(IS_INSTANCE, "1")
            .env("RATELIMIT_REDIS_URL", redis.url())
            .env("RATELIMIT_TRUSTED_PROXIES", "10.0.0.0/8, 127.0.0.1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let url = (&mut output)
            .lines()
            .find_map(|line| Some(line.unwrap().split_once("listening on ")?.1.to_owned()))
            .expect("the instance did not start");
        Self {
            process,
            output,
            url,
        }
    }

    async fn login(&self, address: &str, password: &str) -> u16 {
        let request = client()
            .post(format!("{}/login", self.url))
            .header("x-forwarded-for", address)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(format!("user=demo&password={password}"));
        Reply::to(request).await.status
    }

    async fn get(&self, path: &str, api_key: &str) -> Reply {
        Reply::to(
            client()
                .get(format!("{}{path}", self.url))
                .header("x-api-key", api_key),
        )
        .await
    }

    fn stop_and_read_log(mut self) -> String {
        drop(self.process.stdin.take());
        let mut log = String::new();
        self.output.read_to_string(&mut log).unwrap();
        assert!(self.process.wait().unwrap().success(), "{log}");
        log
    }
}

/// Serves until standard input closes, which it does however the test ends.
async fn serve() {
    tracing_subscriber::fmt()
        .with_max_level(Level::TRACE)
        .init();
    // A busy machine must not turn a slow reply into an outage.
    let config = ratelimit_runtime::Config::from_env().timeout(std::time::Duration::from_secs(30));
    ratelimit_runtime::configure(config).unwrap();

    let app = example::app(PrometheusBuilder::new().install_recorder().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("listening on http://{}", listener.local_addr().unwrap());
    let server = axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    );
    tokio::spawn(server.into_future());
    tokio::task::spawn_blocking(|| io::read_to_string(io::stdin()))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn instances_share_limits_and_leak_no_api_key() {
    if env::var_os(IS_INSTANCE).is_some() {
        return serve().await;
    }
    let redis = Server::start();
    let instances = [Instance::start(&redis), Instance::start(&redis)];
    let mut in_turn = instances.iter().cycle();
    let mut next = || in_turn.next().unwrap();

    for _ in 0..5 {
        assert_eq!(next().login("192.0.2.1", "wrong").await, 401);
    }
    assert_eq!(next().login("192.0.2.1", "demo").await, 429);
    for _ in 0..6 {
        assert_eq!(instances[0].login("192.0.2.2", "demo").await, 200);
    }

    for status in [200; 10].into_iter().chain([429; 2]) {
        let reply = next().get("/search?q=ru", API_KEY).await;
        assert_eq!(
            (reply.status, &reply.policies()[0]),
            (status, &item("plan", 10, 60))
        );
        assert!(!reply.mentions(API_KEY), "{reply:?}");
    }
    let pro = next().get("/search?q=ru", "pro-demo-key").await;
    assert_eq!(pro.body, r#"["ruby","rust"]"#);
    assert_eq!(
        pro.policies(),
        [item("plan", 1_000, 60), item("burst", 20, 1)]
    );

    let keys = redis.keys().join("\n");
    assert!(keys.contains(":plan:") && !keys.contains(API_KEY), "{keys}");

    for instance in instances {
        let page = instance.get("/metrics", API_KEY).await.body;
        let admitted =
            r#"ratelimit_decisions_total{limit="plan",outcome="admitted",decided_by="redis"}"#;
        assert!(page.contains(admitted), "{page}");
        assert!(
            !page.contains(API_KEY) && !page.contains("192.0.2."),
            "{page}"
        );

        let log = instance.stop_and_read_log();
        assert!(!log.contains(API_KEY), "{log}");
    }
}
