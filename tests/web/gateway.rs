//! The gateway example as three processes, through an outage, against its provider's bill.

use std::env;
use std::time::{Duration, Instant};

use test_servers::Server;
use tokio::net::TcpListener;

use self::example::provider::{self, Bills};
use crate::instance::{Instance, is_instance, serve};
use crate::reply::Reply;
use crate::site::client;

#[expect(dead_code, reason = "the example's `main`")]
#[path = "../../examples/gateway/main.rs"]
mod example;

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
    serde_json::from_str::<serde_json::Value>(&page).ok()?["tokens"]["used"].as_u64()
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
    fleet
        .into_iter()
        .for_each(|instance| drop(instance.stop_and_read_log()));
}
