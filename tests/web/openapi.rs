//! Real responses against the generated documents, judged by the `boon` validator.

use aide::axum::ApiRouter;
use aide::axum::routing::get;
use axum::Json;
use ratelimit_runtime::{ClientIp, HeaderStyle, RateLimitError, RateLimitHeaders, rate_limit};
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::reply::Reply;
use crate::site::{Site, defaults};

#[utoipa::path(get, path = "/search", responses((status = 200, body = Vec<String>), RateLimitError))]
#[rate_limit(per = "minute", limit = 1, key = ip, on_outage = "deny", http)]
async fn search(ip: ClientIp) -> Json<Vec<String>> {
    Json(vec![format!("{ip:?}")])
}

#[rate_limit(per = "minute", limit = 1, http)]
async fn twice() -> Result<String, RateLimitError> {
    Ok(String::new())
}

#[utoipa::path(get, path = "/health", responses((status = 200)))]
async fn health() {}

#[derive(OpenApi)]
#[openapi(paths(search, health), modifiers(&RateLimitHeaders))]
struct Document;

fn fits(schema: &Value, value: &Value) -> bool {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler
        .add_resource("urn:test:schema", schema.clone())
        .unwrap();
    let index = compiler.compile("urn:test:schema", &mut schemas).unwrap();
    schemas.validate(value, index).is_ok()
}

/// Returns how many headers it checked.
fn check(document: &Value, reply: &Reply) -> usize {
    let response = &document["paths"]["/search"]["get"]["responses"][reply.status.to_string()];
    let schema = &response["content"][reply.header("content-type").unwrap()]["schema"];
    let body: Value = serde_json::from_str(&reply.body).unwrap();
    assert!(
        fits(schema, &body) && !fits(schema, &json!({ "status": 418 })),
        "{body} and {response}"
    );
    if let Some(fields) = body.as_object() {
        assert!(
            fields
                .keys()
                .all(|field| schema["properties"][field].is_object()),
            "{body}"
        );
    }
    let ours = reply
        .headers
        .iter()
        .filter(|(name, _)| name.as_str().contains("ratelimit") || *name == "retry-after");
    let check = |(name, value): (&axum::http::HeaderName, &axum::http::HeaderValue)| {
        let mut listed = response["headers"].as_object().unwrap().iter();
        let (_, header) = listed
            .find(|(own, _)| own.eq_ignore_ascii_case(name.as_str()))
            .unwrap_or_else(|| panic!("{name}"));
        let text = value.to_str().unwrap();
        let value = text
            .parse::<u64>()
            .map_or_else(|_| json!(text), Value::from);
        assert!(fits(&header["schema"], &value), "{name}: {text}");
    };
    ours.map(check).count()
}

#[tokio::test]
async fn both_documents_describe_what_a_limited_handler_sends() {
    aide::generate::on_error(|error| panic!("{error}"));
    let mut of_aide = aide::openapi::OpenApi::default();
    let routes = ApiRouter::new()
        .api_route("/search", get(search))
        .api_route("/twice", get(twice));
    let app = routes
        .api_route("/health", get(health))
        .finish_api(&mut of_aide);
    let site = Site::axum(defaults().headers(HeaderStyle::Both), app);

    site.sandbox.set_outage(true);
    let unavailable = site.get("/search").await;
    site.sandbox.set_outage(false);
    let replies = [
        site.get("/search").await,
        site.get("/search").await,
        unavailable,
    ];
    assert_eq!(
        replies.each_ref().map(|reply| reply.status),
        [200, 429, 503]
    );
    for document in [json!(of_aide), json!(Document::openapi())] {
        assert_eq!(
            replies.each_ref().map(|reply| check(&document, reply)),
            [5, 6, 0]
        );
        assert!(
            !document["paths"]["/health"]
                .to_string()
                .contains("RateLimit")
        );
    }
}
