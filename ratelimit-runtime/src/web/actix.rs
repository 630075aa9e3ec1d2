//! actix-web's extractor, responder and error traits.

use std::future::{Ready, ready};

use actix_web::body::{BoxBody, EitherBody};
use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder, ResponseError};

use super::headers::{Fields, Headers};
use super::holding::Holding;
use super::problem::{self, Problem};
use super::settings::with_settings;
use super::{ClientIp, ClientIpError, Limited};
use crate::RateLimitError;

impl<T: Responder> Responder for Limited<T> {
    type Body = EitherBody<Holding<T::Body>>;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse<Self::Body> {
        let mut response = match self.outcome {
            Ok(response) => response
                .respond_to(request)
                .map_body(|_, body| Holding::new(body, self.slots))
                .map_into_left_body(),
            Err(refusal) => refuse(refusal.problem, refusal.error).map_into_right_body(),
        };
        self.headers.write_to(response.headers_mut());
        response
    }
}

/// The refusal that the `http` flag sends. The error stays in the response's extensions, for
/// middleware that wants to answer differently.
impl ResponseError for RateLimitError {
    fn status_code(&self) -> StatusCode {
        status(Problem::status_of(self))
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = refuse(Problem::refusal(self, &[]), self.clone());
        Headers::refused(self, &[]).write_to(response.headers_mut());
        response
    }
}

impl TryFrom<&HttpRequest> for ClientIp {
    type Error = ClientIpError;

    fn try_from(request: &HttpRequest) -> Result<Self, ClientIpError> {
        with_settings(None, |settings| {
            Self::resolve(settings, request.peer_addr(), |name| {
                request.headers().get_all(name).map(HeaderValue::as_bytes)
            })
        })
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
        respond(Problem::unknown_client(self))
    }
}

fn refuse(problem: Problem, error: RateLimitError) -> HttpResponse {
    let mut response = respond(problem);
    response.extensions_mut().insert(error);
    response
}

fn respond(problem: Problem) -> HttpResponse<BoxBody> {
    HttpResponse::build(status(problem.status))
        .content_type(problem::CONTENT_TYPE)
        .body(problem.body)
}

fn status(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl Fields for HeaderMap {
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        self.get(name).map(HeaderValue::as_bytes)
    }

    fn joined(&self, name: &'static str) -> Vec<u8> {
        let lines = self.get_all(name);
        lines.flat_map(HeaderValue::as_bytes).copied().collect()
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
