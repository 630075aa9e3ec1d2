//! The customers and their plans, which a real service would keep in its database.

use std::time::{Duration, SystemTime};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

pub struct Plan {
    pub tokens: u64,
    pub requests: u64,
    pub streams: u64,
}

const FREE: Plan = Plan {
    tokens: 1_000,
    requests: 60,
    streams: 2,
};
const PRO: Plan = Plan {
    tokens: 1_000_000,
    requests: 600,
    streams: 20,
};

pub struct Org {
    pub id: &'static str,
    pub plan: Plan,
    pub zone: String,
    pub subscribed_at: SystemTime,
}

impl<S: Sync> FromRequestParts<S> for Org {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let api_key = request.headers.get("x-api-key").map(|key| key.as_bytes());
        let (id, plan, zone) = match api_key {
            Some(b"free-demo-key") => ("hobby", FREE, "Europe/Paris"),
            Some(b"pro-demo-key") => ("acme", PRO, "America/Los_Angeles"),
            _ => return Err(StatusCode::UNAUTHORIZED),
        };
        Ok(Self {
            id,
            plan,
            zone: zone.to_owned(),
            // 31 January 2026, 17:30 UTC.
            subscribed_at: SystemTime::UNIX_EPOCH + Duration::from_secs(1_769_880_600),
        })
    }
}
