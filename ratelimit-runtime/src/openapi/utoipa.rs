//! Describes refusals and headers for utoipa.

use std::collections::BTreeMap;

use utoipa::openapi::{Header, OpenApi, RefOr, Response};
use utoipa::{IntoResponses, Modify};

use crate::RateLimitError;

/// List it among a path's `responses` for the 429 and the 503.
impl IntoResponses for RateLimitError {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let read = |(status, json): (u16, _)| {
            Some((
                status.to_string(),
                RefOr::T(serde_json::from_value(json).ok()?),
            ))
        };
        super::refusals().into_iter().filter_map(read).collect()
    }
}

/// A modifier for utoipa. Where a path lists [`RateLimitError`] among its responses, it adds the
/// rate-limit headers to the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimitHeaders;

impl Modify for RateLimitHeaders {
    fn modify(&self, document: &mut OpenApi) {
        let refusals = RateLimitError::responses();
        let headers: BTreeMap<String, Header> =
            serde_json::from_value(super::headers()).unwrap_or_default();
        let operations = document.paths.paths.values_mut().flat_map(|path| {
            let methods = [
                &mut path.get,
                &mut path.put,
                &mut path.post,
                &mut path.delete,
                &mut path.options,
                &mut path.head,
                &mut path.patch,
                &mut path.trace,
                &mut path.query,
            ];
            (methods.into_iter().flatten()).chain(path.additional_operations.values_mut())
        });
        let limited = operations.map(|operation| &mut operation.responses.responses);
        for responses in limited.filter(|all| all.get("429") == refusals.get("429")) {
            for (status, response) in responses {
                let (RefOr::T(response), false) = (response, refusals.contains_key(status)) else {
                    continue;
                };
                for (name, header) in headers.clone() {
                    response.headers.entry(name).or_insert(RefOr::T(header));
                }
            }
        }
    }
}
