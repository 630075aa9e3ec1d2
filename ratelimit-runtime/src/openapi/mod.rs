//! What `web` sends, in the terms of OpenAPI 3.1. Both generators read their types from this JSON.

#[cfg(feature = "aide")]
mod aide;
#[cfg(feature = "utoipa")]
mod utoipa;

use serde_json::{Value, json};

#[cfg(feature = "utoipa")]
pub use self::utoipa::RateLimitHeaders;

/// By status.
fn refusals() -> [(u16, Value); 2] {
    let mut headers_of_429 = headers();
    headers_of_429["Retry-After"] =
        seconds("When the same call will pass. It is absent if nobody knows, or if it never will.");
    let too_many = json!({
        "description": "A rate limit refused the call.",
        "headers": headers_of_429,
        "content": problem(429, "quota-exceeded"),
    });
    let unavailable = json!({
        "description": "The rate limit could not be checked. Try again after a short wait.",
        "content": problem(503, "temporary-reduced-capacity"),
    });
    [(429, too_many), (503, unavailable)]
}

/// None is required: that depends on the header style, and an unlimited quota has none.
fn headers() -> Value {
    let header =
        |description: &str, schema: Value| json!({ "description": description, "schema": schema });
    let (text, count) = (
        json!({ "type": "string" }),
        json!({ "type": "integer", "minimum": 0 }),
    );
    json!({
        "RateLimit-Policy": header("Each limit's quota `q`, and its window `w` in seconds.", text.clone()),
        "RateLimit": header("What remains of each limit, `r`, and the seconds until it resets, `t`.", text),
        "X-RateLimit-Limit": header("The quota of the limit that is nearest to refusing.", count.clone()),
        "X-RateLimit-Remaining": header("What remains of that limit.", count),
        "X-RateLimit-Reset": seconds("When that limit resets."),
    })
}

fn seconds(description: &str) -> Value {
    json!({
        "description": format!("{description} In seconds from now."),
        "schema": { "type": "integer", "minimum": 0 },
    })
}

fn problem(status: u16, kind: &str) -> Value {
    let kind = format!("https://iana.org/assignments/http-problem-types#{kind}");
    let schema = json!({
        "type": "object",
        "required": ["type", "title", "status", "detail", "violated-policies"],
        "properties": {
            "type": { "type": "string", "enum": [kind] },
            "title": { "type": "string" },
            "status": { "type": "integer", "enum": [status] },
            "detail": { "type": "string" },
            "violated-policies": { "type": "array", "items": { "type": "string" } },
        },
    });
    json!({ "application/problem+json": { "schema": schema } })
}
