//! `http` beside the other arguments. `tests/web` covers the responses, through real servers.

#![deny(clippy::pedantic)]

use std::num::ParseIntError;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::executor::block_on;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::assert_send;

fn respond(handler: impl Future<Output = impl IntoResponse> + Send) -> Response {
    block_on(assert_send(handler)).into_response()
}

fn status(handler: impl Future<Output = impl IntoResponse> + Send) -> u16 {
    respond(handler).status().as_u16()
}

struct BadRequest;

impl From<ParseIntError> for BadRequest {
    fn from(_: ParseIntError) -> Self {
        Self
    }
}

impl IntoResponse for BadRequest {
    fn into_response(self) -> Response {
        StatusCode::BAD_REQUEST.into_response()
    }
}

#[test]
fn an_expression_returns_early_as_the_body_would() {
    #[rate_limit(per = "day", limit = 1, key = id.parse::<u8>()?.count_ones(), http)]
    #[rate_limit(per = "day", limit = 9, key = format!("{:02}", page.parse::<u8>()?))]
    #[rate_limit(per = "day", limit = 9, cost = if id == "0" { return Err(BadRequest) } else { 1 })]
    #[rate_limit(per = "day", limit = 9, skip_if = Some(id).and_then(|id| id.get(1..)?.get(9..)).is_some())]
    async fn call(id: &str, page: &str) -> Result<impl IntoResponse, BadRequest> {
        Ok("found")
    }

    let _entered = Sandbox::new().enter();
    let calls = [("x", "1"), ("1", "x"), ("0", "1"), ("1", "1"), ("2", "1")];
    assert_eq!(
        calls.map(|(id, page)| status(call(id, page))),
        [400, 400, 400, 200, 429]
    );
}

#[test]
fn the_request_may_be_read_by_the_key_and_across_an_await() {
    #[rate_limit(per = "day", limit = 1, key = request.uri().path(), http)]
    async fn call(_authenticated: (), request: Request) -> String {
        async {}.await;
        request.uri().to_string()
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(
        [(); 2].map(|()| status(call((), Request::new(Body::empty())))),
        [200, 429]
    );
}

#[test]
fn a_refund_sees_the_value_that_the_handler_declared() {
    #[rate_limit(per = "day", limit = 1, refund_if = StatusCode::is_success, http)]
    async fn login(correct: bool) -> StatusCode {
        if correct {
            return StatusCode::OK;
        }
        StatusCode::UNAUTHORIZED
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(
        [true, true, false, true].map(|correct| status(login(correct))),
        [200, 200, 401, 429]
    );
}

#[test]
fn an_async_fallback_keeps_the_headers_of_a_refusal() {
    #[rate_limit(per = "minute", limit = 1, http, fallback = async |_| Ok(StatusCode::from_u16(code.parse()?).unwrap()))]
    async fn call(code: &str) -> Result<StatusCode, BadRequest> {
        Ok(StatusCode::OK)
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(
        ["418", "418", "x"].map(|code| status(call(code))),
        [200, 418, 400]
    );
    let response = respond(call("418"));
    assert_eq!(
        response.headers().get("retry-after"),
        Some(&HeaderValue::from(60))
    );
}

#[test]
fn a_skipped_or_shadow_limit_is_not_announced() {
    #[rate_limit(per = "day", limit = 1, name = "skipped", skip_if = true)]
    #[rate_limit(per = "day", limit = 1, name = "trial", shadow)]
    #[rate_limit(per = "minute", limit = 7, name = "kept", permit = permit, http)]
    async fn call() -> String {
        permit.remaining().to_string()
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(
        respond(call()).headers()["ratelimit-policy"],
        "\"kept\";q=7;w=60"
    );
}
