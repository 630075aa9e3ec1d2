//! The axum example as it is deployed: two processes, one real Redis, settings from the environment.

use metrics_exporter_prometheus::PrometheusBuilder;
use test_servers::Server;
use tracing::Level;

use crate::instance::{Instance, is_instance, serve};
use crate::reply::{Reply, item};
use crate::site::client;

#[expect(dead_code, reason = "the example's `main`")]
#[path = "../../examples/axum_api.rs"]
mod example;

const API_KEY: &str = "free-demo-key";

fn start(redis: &Server) -> Instance {
    Instance::start(&[
        ("RATELIMIT_REDIS_URL", &redis.url()),
        ("RATELIMIT_TRUSTED_PROXIES", "10.0.0.0/8, 127.0.0.1"),
    ])
}

impl Instance {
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
}

#[tokio::test]
async fn instances_share_limits_and_leak_no_api_key() {
    if is_instance() {
        tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .init();
        return serve(example::app(
            PrometheusBuilder::new().install_recorder().unwrap(),
        ))
        .await;
    }
    let redis = Server::start();
    let instances = [start(&redis), start(&redis)];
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
        let admitted =
            r#"ratelimit_decisions_total{limit="plan",outcome="admitted",decided_by="redis"}"#;
        // The counters follow the calls by up to 100 ms.
        let (mut page, began) = (String::new(), std::time::Instant::now());
        while !page.contains(admitted) && began.elapsed().as_secs() < 10 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            page = instance.get("/metrics", API_KEY).await.body;
        }
        assert!(page.contains(admitted), "{page}");
        assert!(
            !page.contains(API_KEY) && !page.contains("192.0.2."),
            "{page}"
        );

        let log = instance.stop_and_read_log();
        assert!(!log.contains(API_KEY), "{log}");
    }
}
