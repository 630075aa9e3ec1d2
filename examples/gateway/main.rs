//! A gateway that resells a paid, streaming model: plans with a monthly budget of tokens and a limit
//! on streams, a usage page, and alerts. It starts a stand-in for the provider itself.
//! Set `RATELIMIT_REDIS_URL` and start it on several ports to see them share the limits.
//!
//! ```text
//! cargo run --example gateway --features web [PORT]
//!
//! curl -i -X POST 'localhost:3000/chat?max_tokens=400' -H 'x-api-key: free-demo-key'
//! curl -i -X POST 'localhost:3000/chat?max_tokens=400&batch=true' -H 'x-api-key: free-demo-key'
//! curl localhost:3000/usage -H 'x-api-key: free-demo-key'
//! ratelimit plans apply examples/gateway/plans.toml    # after you have raised its version
//! ```

mod orgs;
pub mod provider;

use std::net::Ipv4Addr;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::stream;
use ratelimit_runtime::{Config, Permit, Plan, RateLimitError, Status, rate_limit};
use serde::Deserialize;
use tokio::net::TcpListener;

use self::orgs::Org;

#[derive(Clone)]
struct Provider {
    client: reqwest::Client,
    url: String,
}

#[derive(Deserialize)]
struct Ask {
    max_tokens: u64,
    #[serde(default)]
    batch: bool,
}

/// Reserves the most that the answer can cost, and settles when the stream ends.
#[rate_limit(name = "tokens", plan = org.plan, key = org.id, cost = ask.max_tokens, zone = org.zone,
             anchor = org.subscribed_at, alert_at = [80, 100], permit = reserved, http)]
#[rate_limit(name = "requests", plan = org.plan, key = org.id)]
#[rate_limit(name = "batch", plan = org.plan, key = org.id, skip_if = !ask.batch)]
#[rate_limit(name = "streams", plan = org.plan, key = org.id)]
async fn chat(
    State(provider): State<Provider>,
    org: Org,
    Query(ask): Query<Ask>,
) -> Result<Body, StatusCode> {
    let meter = Meter {
        reserved: Some(reserved),
        tokens: 0,
    };
    let url = format!("{}/complete/{}/{}", provider.url, org.id, ask.max_tokens);
    let answer = provider.client.post(url).send().await;
    let answer = answer.map_err(|_| StatusCode::BAD_GATEWAY)?;
    Ok(Body::from_stream(stream::try_unfold(
        (answer, meter),
        async |(mut answer, mut meter)| {
            let chunk = answer.chunk().await?;
            let lines = chunk.iter().flatten().filter(|&&byte| byte == b'\n');
            meter.tokens += lines.count() as u64;
            Ok::<_, reqwest::Error>(chunk.map(|chunk| (chunk, (answer, meter))))
        },
    )))
}

/// Settles for the tokens that have passed, however the stream ends.
struct Meter {
    reserved: Option<Permit>,
    tokens: u64,
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(reserved) = self.reserved.take() {
            reserved.settle(self.tokens);
        }
    }
}

/// In an outage it fails, and shows no numbers that only this process believes.
async fn usage(org: Org) -> Result<Json<Vec<Status>>, RateLimitError> {
    let plan = Plan::new(org.plan).zone(org.zone).anchor(org.subscribed_at);
    Ok(Json(plan.usage(org.id).await?))
}

/// Every process runs this, and one of them gets each alert. A real service would send an email.
async fn tell_customers() -> Result<(), RateLimitError> {
    loop {
        let alert = ratelimit_runtime::alerts().next().await?;
        tracing::info!(
            "{} has used {}% of its {}",
            alert.subject(),
            alert.percent(),
            alert.name()
        );
        let _ = alert.ack().await; // if that fails, the alert comes again
    }
}

pub fn app(provider_url: String) -> reqwest::Result<Router> {
    tokio::spawn(tell_customers());
    let provider = Provider {
        client: reqwest::Client::builder().no_proxy().build()?,
        url: provider_url,
    };
    let routes = Router::new()
        .route("/chat", post(chat))
        .route("/usage", get(usage));
    Ok(routes.with_state(provider))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    ratelimit_runtime::configure(Config::from_env().plans(include_str!("plans.toml").parse()?))?;
    let stand_in = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let app = app(format!("http://{}", stand_in.local_addr()?))?;
    tokio::spawn(axum::serve(stand_in, provider::app(Default::default())).into_future());

    let port = std::env::args()
        .nth(1)
        .map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
