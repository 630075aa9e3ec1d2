//! actix-web's extractor, responder and error traits.

use std::future::{Ready, ready};

use actix_web::body::EitherBody;
use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder, ResponseError};

use super::headers::Fields;
use super::holding::Holding;
use super::problem;
use super::refusal::{Refusal, status_of};
use super::{ClientIp, ClientIpError, Limited};
use crate::RateLimitError;

impl<T: Responder> Responder for Limited<T> {
    type Body = EitherBody<Holding<T::Body>>;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse<Self::Body> {
        let (response, headers) = match self.outcome {
            Ok(admitted) => admitted,
            Err(refusal) => return respond(*refusal).map_into_right_body(),
        };
        let mut response = response.respond_to(request);
        headers.write_to(response.headers_mut());
        (response.map_body(|_, body| Holding::new(body, self.slots))).map_into_left_body()
    }
}

/// The refusal that the `http` flag sends. The error stays in the response's extensions, for
/// middleware that wants to answer differently.
impl ResponseError for RateLimitError {
    fn status_code(&self) -> StatusCode {
        status(status_of(self))
    }

    fn error_response(&self) -> HttpResponse {
        respond(Refusal::new(self.clone(), &[]))
    }
}

impl TryFrom<&HttpRequest> for ClientIp {
    type Error = ClientIpError;

    fn try_from(request: &HttpRequest) -> Result<Self, ClientIpError> {
        Self::resolve(None, request.peer_addr(), request.headers())
    }
}

impl FromRequest for ClientIp {
    type Error = ClientIpError;
    type Future = Ready<Result<Self, ClientIpError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::try_from(request))
    }
}

impl ResponseError for ClientIpError {
    fn error_response(&self) -> HttpResponse {
        respond(Refusal::unknown_client(self))
    }
}

fn respond(refusal: Refusal) -> HttpResponse {
    let mut response = HttpResponse::build(status(refusal.status))
        .content_type(problem::CONTENT_TYPE)
        .body(refusal.problem());
    refusal.headers.write_to(response.headers_mut());
    if let Some(error) = refusal.error {
        response.extensions_mut().insert(error);
    }
    response
}

fn status(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl Fields for HeaderMap {
    fn lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get_all(name).map(HeaderValue::as_bytes)
    }

    fn insert(&mut self, name: &'static str, number: u64) {
        self.insert(HeaderName::from_static(name), number.into());
    }

    fn append(&mut self, name: &'static str, value: &[u8]) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            self.append(HeaderName::from_static(name), value);
        }
    }
}
