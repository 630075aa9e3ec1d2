//! The tower layer around an HTTP router.

use std::net::SocketAddr;

use axum::http::{Response, StatusCode};
use axum::routing::{get, post};
use axum::{Extension, Router};
use ratelimit_runtime::{HeaderStyle, Limiter, Quota, RateLimitLayer, Runtime, rate_limit};
use reqwest::Method;

use crate::reply::{Reply, item};
use crate::site::{Site, defaults};

static SITE: Limiter = Limiter::new("site", Quota::per_minute(3));

#[rate_limit(limiter = SITE, key = "127.0.0.1", http)]
async fn same_budget() {}

#[rate_limit(per = "hour", limit = 1, http)]
async fn export() {}

fn app(layer: RateLimitLayer) -> Router {
    Router::new()
        .route("/", get(async || "home"))
        .route("/echo", post(async |body: String| body))
        .route("/export", get(export))
        .layer(layer)
        .route("/same_budget", get(same_budget))
}

fn by_address() -> RateLimitLayer {
    RateLimitLayer::per_client_ip(SITE.clone())
}

#[tokio::test]
async fn every_route_draws_on_one_budget_and_answers_as_the_attribute_does() {
    let site = Site::axum(defaults(), app(by_address()));
    let echo = Reply::to(site.request(Method::POST, "/echo").body("hello")).await;
    assert_eq!(
        (echo.body.as_str(), echo.header("content-length")),
        ("hello", Some("5"))
    );
    assert_eq!(echo.limits(), [item("site", 2, 60)]);
    assert_eq!(
        site.get("/same_budget").await.limits(),
        [item("site", 1, 60)]
    );

    let missing = site.get("/missing").await;
    assert_eq!(
        (missing.status, missing.limits()),
        (404, vec![item("site", 0, 60)])
    );

    let (layer, attribute) = (site.get("/").await, site.get("/same_budget").await);
    assert_eq!(
        (layer.status, layer.header("retry-after")),
        (429, Some("60"))
    );
    assert_eq!(layer.problem(), attribute.problem());
    assert_eq!(
        (layer.policies(), layer.limits()),
        (attribute.policies(), attribute.limits())
    );
}

#[tokio::test]
async fn the_headers_of_a_layer_and_a_handler_combine() {
    let site = Site::axum(defaults().headers(HeaderStyle::Both), app(by_address()));
    let admitted = site.get("/export").await;
    assert_eq!(
        admitted.limits(),
        [item("export", 0, 3600), item("site", 2, 60)]
    );
    assert_eq!(admitted.legacy(), [Some("1"), Some("0"), Some("3600")]);

    let refused = site.get("/export").await;
    assert_eq!(
        (refused.status, refused.header("retry-after")),
        (429, Some("3600"))
    );
    assert_eq!(refused.legacy(), [Some("1"), Some("0"), Some("3600")]);
}

#[tokio::test]
async fn a_layer_never_repeats_a_name_from_further_in() {
    let layer =
        |limit| RateLimitLayer::per_client_ip(Limiter::new("export", Quota::per_minute(limit)));
    let site = Site::axum(defaults(), app(layer(5)).layer(layer(9)));
    assert_eq!(
        site.get("/export").await.policies(),
        [
            item("export", 1, 3600),
            item("export~2", 5, 60),
            item("export~3", 9, 60)
        ]
    );
}

#[tokio::test]
async fn a_request_chooses_its_key_and_cost_or_goes_unlimited() {
    let layer = RateLimitLayer::new(|request| {
        let tenant = request.headers.get("tenant")?.to_str().ok()?;
        Some(SITE.claim(tenant).cost(2))
    });
    let site = Site::axum(defaults(), app(layer));
    for (tenant, status) in [("a", 200), ("b", 200), ("a", 429)] {
        let reply = site.get_with("/", &[("tenant", tenant)]).await;
        assert_eq!(
            (reply.status, reply.limits()),
            (status, vec![item("site", 1, 60)])
        );
    }
    let unlimited = site.get("/").await;
    assert_eq!((unlimited.status, unlimited.limits()), (200, vec![]));
}

#[tokio::test]
async fn several_claims_pass_or_fail_together() {
    static PATH: Limiter = Limiter::new("path", Quota::per_minute(1));
    let layer = RateLimitLayer::new(|request| [SITE.claim(()), PATH.claim(request.uri.path())]);
    let site = Site::axum(defaults(), app(layer));
    assert_eq!(
        site.get("/").await.limits(),
        [item("site", 2, 60), item("path", 0, 60)]
    );
    assert_eq!(
        site.get("/").await.problem()["violated-policies"][0],
        "path"
    );
    assert_eq!(
        site.get("/other").await.limits(),
        [item("site", 1, 60), item("path", 0, 60)]
    );
}

#[tokio::test]
async fn a_limiter_with_a_runtime_of_its_own_brings_its_settings() {
    let config = defaults()
        .trusted_proxies("127.0.0.1")
        .headers(HeaderStyle::Legacy);
    let limiter = SITE.with_runtime(&Runtime::new(config).unwrap());
    let site = Site::axum(defaults(), app(RateLimitLayer::per_client_ip(limiter)));
    for address in ["192.0.2.1", "192.0.2.2"] {
        let reply = site.get_with("/", &[("x-forwarded-for", address)]).await;
        assert_eq!(reply.header("x-ratelimit-remaining"), Some("2"));
    }
}

#[tokio::test]
async fn a_custom_refusal_gets_the_headers() {
    let layer = RateLimitLayer::new(|_| SITE.claim(()).cost(3)).on_refusal(|error| {
        let mut response = Response::new(format!("{:?}", error.kind()));
        *response.status_mut() = StatusCode::IM_A_TEAPOT;
        response
    });
    let site = Site::axum(defaults(), app(layer));
    assert_eq!(site.get("/").await.body, "home");

    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.body.as_str()), (418, "Exceeded"));
    assert_eq!(refused.header("retry-after"), Some("60"));
    assert_eq!(refused.limits(), [item("site", 0, 60)]);
}

#[tokio::test]
async fn grpc_on_the_same_port_is_refused_in_its_own_content_type() {
    let site = Site::axum(
        defaults(),
        app(RateLimitLayer::new(|_| SITE.claim(()).cost(4))),
    );
    for (asked, answered) in [
        ("application/grpc+proto", "application/grpc"),
        ("Application/gRPC-Web+proto", "application/grpc-web"),
        ("application/grpc-web-text", "application/grpc-web-text"),
    ] {
        let reply = site.get_with("/", &[("content-type", asked)]).await;
        assert_eq!((reply.status, reply.body.as_str()), (200, ""));
        assert_eq!(reply.header("content-type"), Some(answered));
        assert_eq!(reply.header("grpc-status"), Some("8"));
    }
    assert_eq!(
        site.get_with("/", &[("content-type", "application/json")])
            .await
            .status,
        429
    );
}

#[tokio::test]
async fn without_connection_info_no_request_gets_through() {
    let site = Site::serve(defaults(), async |listener, _| {
        axum::serve(listener, app(by_address())).await.unwrap();
    });
    let reply = site.get("/").await;
    assert_eq!(reply.problem()["status"], 500);
    assert!(reply.mentions("into_make_service_with_connect_info"));

    let grpc = site
        .get_with("/", &[("content-type", "application/grpc")])
        .await;
    assert_eq!(grpc.header("grpc-status"), Some("13"));
}

#[tokio::test]
async fn any_server_can_supply_the_peer_as_an_extension() {
    let site = Site::serve(defaults(), async |listener, _| {
        let peer = Extension(SocketAddr::from(([192, 0, 2, 1], 80)));
        axum::serve(listener, app(by_address()).layer(peer))
            .await
            .unwrap();
    });
    assert_eq!(site.get("/").await.body, "home");
    let status = site.sandbox.scope(SITE.peek("192.0.2.1")).await.unwrap();
    assert_eq!(status.remaining(), 2);
}
