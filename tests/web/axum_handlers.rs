//! The shapes that an axum handler takes.

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use ratelimit_runtime::{ClientIp, Limiter, Quota, RateLimitError, rate_limit};
use serde::Deserialize;

use crate::reply::item;
use crate::site::{Site, defaults};

#[derive(Deserialize)]
struct Search {
    q: String,
}

#[rate_limit(per = "minute", limit = 1, key = ip, http)]
async fn json(ip: ClientIp, Query(search): Query<Search>) -> Json<Vec<String>> {
    Json(vec![search.q])
}

#[rate_limit(per = "minute", limit = 1, http)]
async fn opaque() -> impl IntoResponse {
    (StatusCode::CREATED, "made")
}

#[rate_limit(per = "minute", limit = 1, http)]
async fn nothing() {}

#[rate_limit(per = "minute", limit = 1, http)]
#[tracing::instrument]
#[axum::debug_handler]
async fn outermost() -> &'static str {
    "outermost"
}

#[axum::debug_handler]
#[tracing::instrument]
#[rate_limit(per = "minute", limit = 1, http)]
async fn innermost() -> &'static str {
    "innermost"
}

#[tracing::instrument(err)]
#[rate_limit(per = "minute", limit = 1)]
async fn unflagged() -> Result<&'static str, RateLimitError> {
    Ok("unflagged")
}

#[tokio::test]
async fn a_handler_keeps_its_response_and_gains_the_limit() {
    let app = Router::new()
        .route("/json", get(json))
        .route("/opaque", get(opaque))
        .route("/nothing", get(nothing))
        .route("/outermost", get(outermost))
        .route("/innermost", get(innermost))
        .route("/unflagged", get(unflagged));
    let site = Site::axum(defaults(), app);
    for (name, status, body) in [
        ("json", 200, r#"["rust"]"#),
        ("opaque", 201, "made"),
        ("nothing", 200, ""),
        ("outermost", 200, "outermost"),
        ("innermost", 200, "innermost"),
        ("unflagged", 200, "unflagged"),
    ] {
        let path = format!("/{name}?q=rust");
        let admitted = site.get(&path).await;
        assert_eq!((admitted.status, admitted.body.as_str()), (status, body));
        let refused = site.get(&path).await;
        assert_eq!(
            (refused.status, refused.limits()),
            (429, vec![item(name, 0, 60)])
        );
    }
}

#[tokio::test]
async fn every_way_out_of_a_fallible_handler_carries_the_headers() {
    #[rate_limit(per = "minute", limit = 3, http)]
    async fn halve(Path(text): Path<String>) -> Result<impl IntoResponse, StatusCode> {
        let number: u32 = text.parse().map_err(|_| StatusCode::BAD_REQUEST)?;
        if number % 2 == 1 {
            return Err(StatusCode::UNPROCESSABLE_ENTITY);
        }
        Ok(Json(number / 2))
    }
    let site = Site::axum(defaults(), Router::new().route("/{text}", get(halve)));
    for (path, status, left) in [
        ("/8", 200, 2),
        ("/x", 400, 1),
        ("/7", 422, 0),
        ("/8", 429, 0),
    ] {
        let reply = site.get(path).await;
        assert_eq!(
            (reply.status, reply.limits()),
            (status, vec![item("halve", left, 60)])
        );
    }
}

#[tokio::test]
async fn a_key_may_fail_with_the_handler_s_own_error() {
    fn tenant(headers: &HeaderMap) -> Result<&str, StatusCode> {
        let tenant = headers
            .get("tenant")
            .and_then(|tenant| tenant.to_str().ok());
        tenant.ok_or(StatusCode::UNAUTHORIZED)
    }
    #[rate_limit(limiter = limiter, key = tenant(&headers)?, http)]
    async fn list(State(limiter): State<Limiter>, headers: HeaderMap) -> Result<(), StatusCode> {
        Ok(())
    }
    let limiter = Limiter::new("tenants", Quota::per_minute(1));
    let site = Site::axum(
        defaults(),
        Router::new().route("/", get(list)).with_state(limiter),
    );

    let anonymous = site.get("/").await;
    assert_eq!((anonymous.status, anonymous.limits()), (401, vec![]));
    for (tenant, status) in [("a", 200), ("b", 200), ("a", 429)] {
        assert_eq!(
            site.get_with("/", &[("tenant", tenant)]).await.status,
            status
        );
    }
}

#[tokio::test]
async fn a_fallback_is_the_refusal_and_still_gets_the_headers() {
    fn slow_down(_: RateLimitError) -> Response {
        (StatusCode::IM_A_TEAPOT, "slow down").into_response()
    }
    #[rate_limit(per = "minute", limit = 1, fallback = slow_down, http)]
    async fn brew() -> Response {
        "tea".into_response()
    }
    let site = Site::axum(defaults(), Router::new().route("/", get(brew)));
    assert_eq!(site.get("/").await.body, "tea");

    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.body.as_str()), (418, "slow down"));
    assert_eq!(refused.header("retry-after"), Some("60"));
    assert_eq!(refused.limits(), [item("brew", 0, 60)]);
}

#[tokio::test]
async fn middleware_finds_the_error_on_a_refusal() {
    async fn restyle(response: Response) -> Response {
        match response.extensions().get::<RateLimitError>() {
            Some(error) => format!("{:?}", error.kind()).into_response(),
            None => response,
        }
    }
    let app = Router::new()
        .route("/", get(opaque))
        .layer(map_response(restyle));
    let site = Site::axum(defaults(), app);
    assert_eq!(site.get("/").await.body, "made");
    assert_eq!(site.get("/").await.body, "Exceeded");
}
