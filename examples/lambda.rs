//! An AWS Lambda function that meters the words it is sent, by the month. Set `RATELIMIT_REDIS_URL`
//! on the function, and build it with `cargo lambda build --example lambda --features lambda`.
//!
//! Lambda freezes the process as soon as the handler has replied, and may never thaw it. Nothing
//! here has to allow for that: `count_words` returns only when Redis has what it owes.

use lambda_http::http::StatusCode;
use lambda_http::{Error, Request, Response, service_fn};
use ratelimit_runtime::{ErrorKind, RateLimitError, rate_limit};

#[rate_limit(name = "words", per = "month", limit = 1_000, key = customer, cost = 10, permit = words)]
async fn count_words(customer: &str, text: &[u8]) -> Result<usize, RateLimitError> {
    let count = String::from_utf8_lossy(text).split_whitespace().count();
    words.settle(count as u64);
    Ok(count)
}

/// The path names the customer. A real function would take that from its authorizer.
async fn handle(request: Request) -> Result<Response<String>, Error> {
    let customer = request.uri().path().trim_matches('/');
    let (status, text) = match count_words(customer, request.body()).await {
        Ok(count) => (StatusCode::OK, format!("{count} words")),
        Err(error) if error.kind() == ErrorKind::Exceeded => {
            (StatusCode::TOO_MANY_REQUESTS, error.to_string())
        }
        Err(error) => return Err(error.into()),
    };
    Ok(Response::builder().status(status).body(text)?)
}

#[tokio::main]
pub async fn main() -> Result<(), Error> {
    lambda_http::run(service_fn(handle)).await
}
