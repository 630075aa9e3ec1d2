//! A slot follows a streamed body, until it ends or its client leaves.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::HttpResponse;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::get;
use futures::{Stream, StreamExt, stream};
use ratelimit_runtime::{ConcurrencyLimiter, RateLimitLayer, rate_limit};
use reqwest::Method;
use tokio::time::{sleep, timeout};

use crate::site::{Site, defaults};

/// At `/endless` it never ends, and anywhere else it has three chunks.
fn ticks(path: &str) -> impl Stream<Item = Result<Bytes, Infallible>> + use<> {
    let chunks = if path == "/endless" { usize::MAX } else { 3 };
    stream::iter(0..chunks).then(async |_| {
        sleep(Duration::from_millis(10)).await;
        Ok(Bytes::from("."))
    })
}

async fn assert_the_slot_follows_the_body(site: Site) {
    // The connection stays open between these.
    for _ in 0..3 {
        let reply = site.get("/short").await;
        assert_eq!((reply.status, reply.body.as_str()), (200, "..."));
    }

    let mut endless = site.request(Method::GET, "/endless").send().await.unwrap();
    assert_eq!(endless.status(), 200);
    assert!(endless.chunk().await.unwrap().is_some());
    let refused = site.get("/short").await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, None));
    assert!(refused.body.contains("in flight"), "{refused:?}");

    // The sandbox's clock stands still, so no expiry can free the slot.
    drop(endless);
    let freed = timeout(Duration::from_secs(45), async {
        while site.get("/short").await.status != 200 {
            sleep(Duration::from_millis(10)).await;
        }
    });
    freed.await.expect("the abandoned stream keeps its slot");
}

#[tokio::test]
async fn on_axum() {
    #[rate_limit(concurrent = 1, http)]
    #[rate_limit(per = "minute", limit = 600)]
    async fn handler(uri: axum::http::Uri) -> Body {
        Body::from_stream(ticks(uri.path()))
    }
    let app = Router::new().route("/{length}", get(handler));
    assert_the_slot_follows_the_body(Site::axum(defaults(), app)).await;
}

#[tokio::test]
async fn on_actix_web() {
    #[rate_limit(concurrent = 1, http)]
    async fn handler(request: actix_web::HttpRequest) -> HttpResponse {
        HttpResponse::Ok().streaming(ticks(request.path()))
    }
    let site = Site::actix(defaults(), |app| {
        app.route("/{length}", actix_web::web::to(handler));
    });
    assert_the_slot_follows_the_body(site).await;
}

#[tokio::test]
async fn in_the_tower_layer() {
    static STREAMS: ConcurrencyLimiter = ConcurrencyLimiter::new("streams", 1);
    let handler = async |uri: axum::http::Uri| Body::from_stream(ticks(uri.path()));
    let app = Router::new()
        .route("/{length}", get(handler))
        .layer(RateLimitLayer::new(|_| STREAMS.claim(())));
    assert_the_slot_follows_the_body(Site::axum(defaults(), app)).await;
}
