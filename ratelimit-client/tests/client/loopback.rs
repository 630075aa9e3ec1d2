//! reqwest against a stand-in on loopback, with the budgets in Redis.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use futures::future::join_all;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Response};
use ratelimit_client::Provider;
use ratelimit_runtime::{Config, Quota, RateLimitError, Runtime};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use test_servers::Server;
use tower::{Layer, ServiceExt};

const SECOND: Duration = Duration::from_secs(1);

/// When each request came, and its credential.
type Seen = Arc<Mutex<Vec<(Instant, String)>>>;

/// `respond` takes the request's number and its credential.
async fn stand_in(
    respond: impl Fn(usize, &str) -> Response<Body> + Clone + Send + Sync + 'static,
) -> (String, Seen) {
    let seen = Seen::default();
    let noted = Arc::clone(&seen);
    let app = axum::Router::new().fallback(move |headers: HeaderMap| {
        let credential = headers
            .get(AUTHORIZATION)
            .map_or("", |one| one.to_str().unwrap());
        let mut seen = noted.lock().unwrap();
        let response = respond(seen.len(), credential);
        seen.push((Instant::now(), credential.to_owned()));
        async {
            tokio::time::sleep(SECOND / 20).await;
            response
        }
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/path", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    (url, seen)
}

fn response(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response<Body> {
    let start = Response::builder().status(status);
    let with_headers = (headers.iter()).fold(start, |all, (name, value)| all.header(*name, *value));
    with_headers.body(body.into()).unwrap()
}

fn on(url: &str, provider: Provider) -> Provider {
    provider.with_runtime(&Runtime::new(Config::new(url).timeout(60 * SECOND)).unwrap())
}

fn direct() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn client(provider: Provider) -> ClientWithMiddleware {
    ClientBuilder::new(direct()).with(provider).build()
}

fn wait_in(error: Error) -> Duration {
    let Error::Middleware(error) = error else {
        panic!("{error}");
    };
    error
        .downcast::<RateLimitError>()
        .unwrap()
        .retry_after()
        .unwrap()
}

/// A success that leaves so many requests for the next hour.
fn with_left(left: usize) -> Response<Body> {
    let left = left.to_string();
    let count = [
        ("x-ratelimit-remaining", &*left),
        ("x-ratelimit-reset", "3600"),
    ];
    response(200, &count, "")
}

#[tokio::test]
async fn processes_share_a_count_and_no_credential_reaches_redis() {
    let server = Server::start();
    let (url, seen) = stand_in(|number, _| with_left(9 - number)).await;
    let fleet = [(); 3].map(|()| client(on(&server.url(), Provider::new("maps"))));
    let url = format!("{url}?key=secret");
    let calls = (0..30).map(|call| fleet[call % 3].get(&url).bearer_auth("secret").send());
    let (sent, failed): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().partition(Result::is_ok);

    assert_eq!((sent.len(), seen.lock().unwrap().len()), (10, 10));
    assert!(
        failed
            .into_iter()
            .all(|one| wait_in(one.unwrap_err()) > 3_000 * SECOND)
    );
    let seen = seen.lock().unwrap();
    assert!(seen[1].0 - seen[0].0 >= SECOND / 20, "the first goes alone");
    let keys = server.keys().concat();
    assert!(
        keys.contains("maps:reported") && !keys.contains("secret"),
        "{keys}"
    );
}

#[tokio::test]
async fn a_refusal_pauses_the_fleet_and_is_sent_again_if_there_is_time() {
    let server = Server::start();
    let (url, seen) = stand_in(|number, _| match number {
        0 => response(429, &[("retry-after", "0.4")], ""),
        1 => response(200, &[], ""),
        _ => response(429, &[("retry-after", "604800")], "come back next week"),
    })
    .await;
    let [ours, theirs] = [(); 2].map(|()| client(on(&server.url(), Provider::new("maps"))));
    assert_eq!(ours.get(&url).send().await.unwrap().status(), 200);
    let gap = seen.lock().map(|seen| seen[1].0 - seen[0].0).unwrap();
    assert!(gap >= SECOND * 2 / 5);

    let refusal = ours.get(&url).send().await.unwrap();
    assert_eq!(
        (refusal.status().as_u16(), refusal.url().as_str()),
        (429, &*url)
    );
    assert_eq!(refusal.text().await.unwrap(), "come back next week");
    assert!(wait_in(theirs.get(&url).send().await.unwrap_err()) > 80_000 * SECOND);
    assert_eq!(seen.lock().unwrap().len(), 3);
}

#[tokio::test]
async fn what_waiting_cannot_cure_is_returned_whole_and_pauses_nothing() {
    let text = format!(
        r#"{{"error":{{"code":"insufficient_quota"}}}}{}"#,
        " ".repeat(1 << 20)
    );
    let body = text.clone();
    let (url, seen) =
        stand_in(move |_, _| response(429, &[("retry-after", "3600")], body.clone())).await;
    let service = on("memory://", Provider::openai()).layer(direct());
    for sent in 1..=2 {
        let request = direct()
            .post(&url)
            .body(r#"{"model":"mini"}"#)
            .build()
            .unwrap();
        let refusal = service.clone().oneshot(request).await.unwrap();
        assert!(refusal.text().await.unwrap() == text);
        assert_eq!(seen.lock().unwrap().len(), sent);
    }
}

#[tokio::test]
async fn no_request_waits_for_the_paused_key_of_a_pool() {
    let server = Server::start();
    let (url, seen) = stand_in(|_, credential| match credential {
        "first-secret" => response(429, &[("retry-after", "50")], ""),
        _ => response(200, &[], ""),
    })
    .await;
    let keys = ["first-secret\n", "second-secret"];
    let pool = || {
        on(
            &server.url(),
            Provider::new("maps").credentials(AUTHORIZATION, keys),
        )
    };
    assert!(!format!("{:?}", pool()).contains("secret"));
    let began = Instant::now();
    for client in [pool(), pool()].map(client) {
        let statuses = join_all((0..5).map(|_| client.get(&url).send())).await;
        assert!(statuses.into_iter().all(|one| one.unwrap().status() == 200));
    }
    assert!(began.elapsed() < 40 * SECOND);
    let seen = seen.lock().unwrap();
    assert_eq!(
        seen.iter().filter(|(_, key)| key == "first-secret").count(),
        1
    );
}

#[tokio::test]
async fn it_works_inside_reqwest_retry_and_follows_the_counts_while_redis_is_down() {
    let mut server = Server::start();
    let provider = Provider::new("alone").with_runtime(&Runtime::new(server.url()).unwrap());
    server.kill();
    let (url, seen) = stand_in(|number, _| match number {
        0 => response(503, &[], ""),
        _ => response(200, &[("ratelimit", "\"day\";r=0;t=3600")], ""),
    })
    .await;
    let policy = ExponentialBackoff::builder().retry_bounds(SECOND / 100, SECOND / 50);
    let retry = RetryTransientMiddleware::new_with_policy(policy.build_with_max_retries(2));
    let client = ClientBuilder::new(direct())
        .with(retry)
        .with(provider)
        .build();
    assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
    client.get(&url).send().await.unwrap_err();
    assert_eq!(seen.lock().unwrap().len(), 2);
}

#[tokio::test]
async fn a_pool_uses_its_other_key_while_redis_is_down() {
    let mut server = Server::start();
    let (url, _) = stand_in(|_, credential| match credential {
        "paused" => response(429, &[("retry-after", "3600")], ""),
        _ => response(200, &[], ""),
    })
    .await;
    let pool = Provider::new("pool").credentials(AUTHORIZATION, ["paused", "open"]);
    let client = client(on(&server.url(), pool));
    assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
    server.kill();
    assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_pool_spends_each_keys_quota_while_redis_is_down() {
    let mut server = Server::start();
    let (url, _) = stand_in(|_, _| response(200, &[], "")).await;
    let pool = Provider::new("quotas").credentials(AUTHORIZATION, ["one", "two"]);
    let pool = pool.quota(Quota::per_minute(2)).wait(SECOND);
    let client = client(pool.with_runtime(&Runtime::new(server.url()).unwrap()));
    server.kill();
    for _ in 0..4 {
        assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
    }
    client.get(&url).send().await.unwrap_err();
}

#[tokio::test]
async fn a_request_that_waited_out_an_outage_obeys_the_fleet_again() {
    let mut server = Server::start();
    let (url, seen) = stand_in(|number, _| match number {
        0 => response(200, &[("ratelimit", "\"a\";r=0;t=5")], ""),
        _ => response(429, &[("retry-after", "3600")], ""),
    })
    .await;
    let ours = client(on(&server.url(), Provider::new("back")));
    server.kill();
    ours.get(&url).send().await.unwrap();
    let fleet_is_paused = async {
        tokio::time::sleep(SECOND / 5).await;
        server.restart();
        let theirs = client(on(&server.url(), Provider::new("back")));
        assert_eq!(theirs.get(&url).send().await.unwrap().status(), 429);
    };
    let (waited, ()) = tokio::join!(ours.get(&url).send(), fleet_is_paused);
    assert!(wait_in(waited.unwrap_err()) > 3_000 * SECOND);
    assert_eq!(seen.lock().unwrap().len(), 2);
}

#[tokio::test]
async fn estimated_tokens_are_not_taken_from_a_count_that_names_no_unit() {
    let (url, _) = stand_in(|number, _| with_left(4 - number)).await;
    let client = client(on("memory://", Provider::openai()));
    let send = || {
        client
            .post(&url)
            .body(r#"{"model":"mini","max_tokens":500}"#)
            .send()
    };
    for _ in 0..5 {
        send().await.unwrap();
    }
    assert!(wait_in(send().await.unwrap_err()) > 3_000 * SECOND);
}

#[tokio::test]
async fn a_bad_pool_sends_nothing_and_names_no_secret() {
    let (url, seen) = stand_in(|_, _| response(200, &[], "")).await;
    for (header, keys, cause) in [
        ("x-api-key", &["secret", "sec\nret"][..], "credential 2"),
        ("x-api-key", &[], "no credentials"),
        ("Bearer secret", &["secret"], "a header's name"),
    ] {
        let client = client(on(
            "memory://",
            Provider::new("maps").credentials(header, keys),
        ));
        let message = client.get(&url).send().await.unwrap_err().to_string();
        assert!(
            message.contains(cause) && !message.contains("secret"),
            "{message}"
        );
    }
    assert!(seen.lock().unwrap().is_empty());
}
