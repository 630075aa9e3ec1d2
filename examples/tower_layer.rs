//! One layer that limits a whole router: by address, with writes costing more than reads, and with
//! the health check left alone.
//!
//! ```text
//! cargo run --example tower_layer --features axum,tower [PORT]
//!
//! curl -i localhost:3000/notes
//! curl -i -X POST localhost:3000/notes
//! curl -i localhost:3000/health
//! ```

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_runtime::{ClientIp, Limiter, Quota, RateLimitLayer};
use tokio::net::TcpListener;

static SITE: Limiter = Limiter::new("site", Quota::per_minute(20));

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let limit = RateLimitLayer::new(|request| {
        let cost = if request.method.is_safe() { 1 } else { 5 };
        ClientIp::try_from(request).map(|ip| SITE.claim(ip).cost(cost))
    });
    // A layer covers the routes that were added before it.
    let app = Router::new()
        .route(
            "/notes",
            get(async || "no notes yet\n").post(async || StatusCode::CREATED),
        )
        .layer(limit)
        .route("/health", get(async || "ok\n"));

    let port = std::env::args()
        .nth(1)
        .map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, app).await?)
}
