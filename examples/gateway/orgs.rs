//! The customers, which a real service would keep in its database.

use std::time::{Duration, SystemTime};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

pub struct Org {
    pub id: &'static str,
    pub plan: &'static str,
    pub zone: &'static str,
    pub subscribed_at: SystemTime,
}

impl<S: Sync> FromRequestParts<S> for Org {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let api_key = request.headers.get("x-api-key").map(|key| key.as_bytes());
        let (id, plan, zone) = match api_key {
            Some(b"free-demo-key") => ("hobby", "free", "Europe/Paris"),
            Some(b"pro-demo-key") => ("acme", "pro", "America/Los_Angeles"),
            _ => return Err(StatusCode::UNAUTHORIZED),
        };
        Ok(Self {
            id,
            plan,
            zone,
            // 31 January 2026, 17:30 UTC.
            subscribed_at: SystemTime::UNIX_EPOCH + Duration::from_secs(1_769_880_600),
        })
    }
}
