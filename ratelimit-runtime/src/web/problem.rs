//! A refusal as an HTTP response, with an RFC 9457 problem for its body.

use http::StatusCode;

use super::refusal::Refusal;

pub(super) const CONTENT_TYPE: &str = "application/problem+json";

impl Refusal {
    pub fn problem(&self) -> Vec<u8> {
        let detail = self.report();
        let (kind, title) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => ("quota-exceeded", "Quota exceeded"),
            StatusCode::SERVICE_UNAVAILABLE => {
                ("temporary-reduced-capacity", "Temporary reduced capacity")
            }
            _ => {
                return format!(
                    r#"{{"title":"Internal Server Error","status":500,"detail":"{detail}"}}"#
                )
                .into();
            }
        };
        let mut policy = Vec::new();
        if let Some(name) = self.policy {
            name.write_quoted(&mut policy);
        }
        let body: &[&[u8]] = &[
            br#"{"type":"https://iana.org/assignments/http-problem-types#"#,
            kind.as_bytes(),
            br#"","title":""#,
            title.as_bytes(),
            br#"","status":"#,
            self.status.as_str().as_bytes(),
            br#","detail":""#,
            detail.as_bytes(),
            br#"","violated-policies":["#,
            &policy,
            b"]}",
        ];
        body.concat()
    }
}

#[cfg(any(feature = "axum", feature = "tower"))]
impl Refusal {
    pub fn into_response<B: From<Vec<u8>>>(self) -> http::Response<B> {
        let mut response = http::Response::new(self.problem().into());
        *response.status_mut() = self.status;
        let content_type = http::HeaderValue::from_static(CONTENT_TYPE);
        response
            .headers_mut()
            .insert(http::header::CONTENT_TYPE, content_type);
        self.complete(response)
    }

    /// Adds the rate-limit headers, and the error for middleware to find.
    pub fn complete<B>(self, mut response: http::Response<B>) -> http::Response<B> {
        self.headers.write_to(response.headers_mut());
        if let Some(error) = self.error {
            response.extensions_mut().insert(error);
        }
        response
    }
}
