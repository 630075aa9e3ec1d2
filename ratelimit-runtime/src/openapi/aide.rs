//! Lets aide's `api_route` take a limited handler, and describe it.

use aide::generate::GenContext;
use aide::openapi::{Operation, Response};
use aide::{OperationInput, OperationOutput};
use serde_json::json;

use crate::web::Limited;
use crate::{ClientIp, RateLimitError};

type Responses = Vec<(Option<u16>, Response)>;

/// It comes from the connection or from a proxy, so a client has nothing to send for it.
impl OperationInput for ClientIp {}

impl OperationOutput for RateLimitError {
    type Inner = ();

    fn inferred_responses(_: &mut GenContext, _: &mut Operation) -> Responses {
        let read = |(status, json)| Some((Some(status), serde_json::from_value(json).ok()?));
        super::refusals().into_iter().filter_map(read).collect()
    }
}

impl<T: OperationOutput> OperationOutput for Limited<T> {
    type Inner = T::Inner;

    fn operation_response(context: &mut GenContext, operation: &mut Operation) -> Option<Response> {
        T::operation_response(context, operation).map(with_headers)
    }

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        let own = T::inferred_responses(context, operation).into_iter();
        let mut all = Vec::from_iter(own.map(|(status, one)| (status, with_headers(one))));
        for (status, refusal) in RateLimitError::inferred_responses(context, operation) {
            match all.iter_mut().find(|(own, _)| *own == status) {
                Some((_, own)) => add(own, refusal),
                None => all.push((status, refusal)),
            }
        }
        all
    }
}

fn with_headers(mut response: Response) -> Response {
    let headers = json!({ "description": "", "headers": super::headers() });
    add(
        &mut response,
        serde_json::from_value(headers).unwrap_or_default(),
    );
    response
}

/// What the handler says of a response stands.
fn add(response: &mut Response, other: Response) {
    for (name, header) in other.headers {
        response.headers.entry(name).or_insert(header);
    }
    for (media_type, content) in other.content {
        response.content.entry(media_type).or_insert(content);
    }
}
