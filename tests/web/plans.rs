//! A handler on a plan.

use axum::Json;
use axum::routing::get;
use ratelimit_runtime::{Plan, rate_limit};
use serde_json::{Value, json};

use crate::reply::item;
use crate::site::{Site, defaults};

#[rate_limit(name = "api", plan = "free", key = 7, http)]
async fn call() -> &'static str {
    "done"
}

#[tokio::test]
async fn its_headers_name_each_quota_and_its_usage_page_is_json() {
    let plans = "version = 1\n[free]\napi = ['5/10s', '2/hour', 'unlimited/month', '3 concurrent']\nother = 'unlimited'";
    let usage = async || Json(Plan::new("free").usage(7).await.unwrap());
    let app = axum::Router::new()
        .route("/call", get(call))
        .route("/usage", get(usage));
    let site = Site::axum(defaults().plans(plans.parse().unwrap()), app);

    assert_eq!(
        site.get("/call").await.policies(),
        [item("api", 5, 10), item("api~2", 2, 3_600)]
    );
    assert_eq!(site.get("/call").await.status, 200);
    let refused = site.get("/call").await;
    assert_eq!(
        (refused.status, &refused.problem()["violated-policies"]),
        (429, &json!(["api~2"]))
    );

    let page: Value = serde_json::from_str(&site.get("/usage").await.body).unwrap();
    let row =
        |at: usize| json!(["per", "limit", "used", "remaining"].map(|field| &page[at][field]));
    assert_eq!(
        [0, 2, 3, 4].map(row),
        [
            json!(["10s", 5, 2, 3]),
            json!(["month", null, 2, null]),
            json!(["concurrent", 3, 0, 3]),
            json!([null, null, 0, null])
        ]
    );
    assert_eq!(
        page[1],
        json!({
            "name": "api", "per": "hour", "limit": 2, "used": 2, "remaining": 0,
            "reset_after_seconds": 3600.0, "retry_after_seconds": 3600.0, "reason": "usage",
        })
    );
}
