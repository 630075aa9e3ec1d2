//! A small API on axum: logins limited by address, searches by the API key's plan, streams by
//! how many are open, and a page for Prometheus. Set `RATELIMIT_REDIS_URL` and start it on two ports
//! to see both share the limits.
//!
//! ```text
//! cargo run --example axum_api --features axum,metrics [PORT]
//!
//! curl -i localhost:3000/login -d 'user=demo&password=wrong'
//! curl -i 'localhost:3000/search?q=ru' -H 'x-api-key: free-demo-key'
//! curl -iN localhost:3000/countdown -H 'x-api-key: free-demo-key'
//! curl localhost:3000/metrics
//! ```

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use futures::{Stream, StreamExt, stream};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ratelimit_runtime::{ClientIp, Hashed, Quota, rate_limit};
use serde::Deserialize;
use tokio::net::TcpListener;

#[derive(Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

/// Only failures count: a good password gives its permit back.
#[rate_limit(per = "15 min", limit = 5, key = ip, refund_if = Result::is_ok, http)]
async fn login(ip: ClientIp, Form(form): Form<Credentials>) -> Result<&'static str, StatusCode> {
    match (form.user.as_str(), form.password.as_str()) {
        ("demo", "demo") => Ok("free-demo-key\n"),
        _ => Err(StatusCode::UNAUTHORIZED),
    }
}

/// Extractors run before the limit, so an unknown key is turned away without getting a budget.
struct Account {
    api_key: String,
    plan: Quota,
}

impl<S: Sync> FromRequestParts<S> for Account {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let header = request.headers.get("x-api-key");
        let api_key = header.and_then(|key| key.to_str().ok()).unwrap_or_default();
        let plan = match api_key {
            "free-demo-key" => Quota::per_minute(10),
            "pro-demo-key" => Quota::per_minute(1_000),
            _ => return Err(StatusCode::UNAUTHORIZED),
        };
        Ok(Self {
            api_key: api_key.to_owned(),
            plan,
        })
    }
}

#[derive(Deserialize)]
struct Search {
    q: String,
}

/// `Hashed` keeps the API key itself out of Redis.
#[rate_limit(name = "plan", quota = account.plan, key = Hashed(&account.api_key), http)]
#[rate_limit(name = "burst", per = "second", limit = 20, key = Hashed(&account.api_key))]
async fn search(account: Account, Query(search): Query<Search>) -> Json<Vec<&'static str>> {
    let languages = ["c", "go", "lua", "ruby", "rust"].into_iter();
    Json(languages.filter(|name| name.contains(&search.q)).collect())
}

/// Two streams at a time for each API key. A slot is held until its stream ends or its client leaves.
#[rate_limit(concurrent = 2, key = Hashed(&account.api_key), http)]
#[rate_limit(per = "minute", limit = 30, key = Hashed(&account.api_key))]
async fn countdown(account: Account) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    Sse::new(stream::iter((0..10).rev()).then(async |left| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Event::default().data(left.to_string()))
    }))
}

pub fn app(metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/login", post(login))
        .route("/search", get(search))
        .route("/countdown", get(countdown))
        .route("/metrics", get(async move || metrics.render()))
}

/// The exporter keeps every histogram sample until it is scraped or told to fold them in.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));

    let port = std::env::args()
        .nth(1)
        .map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);

    // `ClientIp` needs the peer's address, which axum records only when asked.
    let app = app(metrics).into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, app).await?)
}
