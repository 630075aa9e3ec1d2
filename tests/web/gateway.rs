//! The gateway example as three processes, through an outage and a change of plans, against its provider's bill.

use std::env;
use std::time::{Duration, Instant};

use ratelimit_runtime::control::{Control, NewPlans};
use ratelimit_runtime::{Config, Runtime};
use test_servers::Server;
use tokio::net::TcpListener;

use self::example::provider::{self, Bills};
use crate::instance::{Instance, is_instance, serve};
use crate::reply::Reply;
use crate::site::client;

#[expect(dead_code, reason = "the example's `main`")]
#[path = "../../examples/gateway/main.rs"]
mod example;

const PLANS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/gateway/plans.toml");
const API_KEY: (&str, &str) = ("x-api-key", "free-demo-key");

/// It is served half of `max_tokens`.
async fn chat(instance: &Instance, max_tokens: u64) -> Reply {
    let request = client().post(format!("{}/chat?max_tokens={max_tokens}", instance.url));
    Reply::to(request.header(API_KEY.0, API_KEY.1)).await
}

/// `None` in an outage.
async fn tokens_used(instance: &Instance) -> Option<u64> {
    let request = client().get(format!("{}/usage", instance.url));
    let page = Reply::to(request.header(API_KEY.0, API_KEY.1)).await.body;
    let page: Vec<serde_json::Value> = serde_json::from_str(&page).ok()?;
    page.iter().find(|row| row["name"] == "tokens")?["used"].as_u64()
}

async fn wait_until_all_show(fleet: &[Instance], used: Option<u64>) {
    let deadline = Instant::now() + Duration::from_secs(60);
    for instance in fleet {
        while let shown = tokens_used(instance).await
            && shown != used
        {
            assert!(Instant::now() < deadline, "{shown:?} used, not {used:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test]
async fn the_budget_equals_the_bill_through_an_outage() {
    if is_instance() {
        tracing_subscriber::fmt().with_ansi(false).init();
        return serve(example::app(env::var("PROVIDER_URL").unwrap()).unwrap()).await;
    }
    let (bills, listener) = (
        Bills::default(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let provider_url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, provider::app(bills.clone())).into_future());
    let billed = || bills.lock().unwrap()["hobby"];
    let mut redis = Server::with_args(&["--appendonly", "yes", "--appendfsync", "always"]);
    let start = |()| {
        Instance::start(&[
            ("RATELIMIT_REDIS_URL", &redis.url()),
            ("PROVIDER_URL", &provider_url),
            ("RATELIMIT_PLANS", PLANS),
        ])
    };
    let fleet = [(); 3].map(start);

    for instance in &fleet {
        let reply = chat(instance, 200).await;
        assert_eq!((reply.status, reply.body.lines().count()), (200, 100));
        assert!(
            reply
                .header("ratelimit-policy")
                .unwrap()
                .starts_with("\"tokens\";q=1000,")
        );
    }
    // Each process hears that there are three, and that 700 are left.
    tokio::time::sleep(Duration::from_millis(2_500)).await;
    for instance in &fleet {
        assert_eq!(chat(instance, 0).await.status, 200);
    }
    wait_until_all_show(&fleet, Some(300)).await;

    redis.kill();
    wait_until_all_show(&fleet, None).await;
    for instance in &fleet {
        // A third is 234. The fourth call would reserve 100 on top of the 150 that were served.
        for status in [200, 200, 200, 503] {
            assert_eq!(chat(instance, 100).await.status, status);
        }
    }
    assert_eq!(billed(), 750);

    redis.restart();
    wait_until_all_show(&fleet, Some(750)).await;
    assert_eq!(chat(&fleet[0], 251).await.status, 429);
    // It keeps to its part until it hears that the others have charged theirs.
    let deadline = Instant::now() + Duration::from_secs(60);
    while let status @ (300..) = chat(&fleet[1], 250).await.status {
        assert!(status == 503 && Instant::now() < deadline, "{status}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    wait_until_all_show(&fleet, Some(billed())).await;

    let operator = Config::new(redis.url())
        .timeout(Duration::from_secs(30))
        .for_operator();
    let control = Control::new().with_runtime(&Runtime::new(operator).unwrap());
    let plans = std::fs::read_to_string(PLANS).unwrap();
    let plans = plans
        .replace("version = 1", "version = 2")
        .replace("1,000/month", "1,200/month");
    control
        .apply_plans(NewPlans::new(plans.parse().unwrap()))
        .await
        .unwrap();
    for instance in &fleet {
        while !chat(instance, 0).await.mentions(";q=1200") {
            assert!(Instant::now() < deadline, "the new plans are not obeyed");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    // It reserves 975 of 1,200.
    while chat(&fleet[2], 100).await.status != 200 {
        assert!(Instant::now() < deadline, "the outage's parts still stand");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    wait_until_all_show(&fleet, Some(925)).await;
    while !control.alerts().await.unwrap().is_empty() {
        assert!(Instant::now() < deadline, "alerts are left");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let logs = fleet.map(Instance::stop_and_read_log).concat();
    let count = |percent| {
        logs.matches(&format!("hobby has used {percent}% of its tokens"))
            .count()
    };
    assert_eq!((count(80), count(100)), (2, 1), "{logs}");
}
