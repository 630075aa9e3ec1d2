//! A stand-in for a paid model. It streams a line for each token, and keeps each customer's bill.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::routing::post;
use futures::{StreamExt, stream};

/// The tokens served to each customer.
pub type Bills = Arc<Mutex<BTreeMap<String, u64>>>;

/// Like a real model, it stops before the most that it was allowed.
async fn complete(
    State(bills): State<Bills>,
    Path((customer, max_tokens)): Path<(String, u64)>,
) -> Body {
    let tokens = max_tokens / 2;
    if let Ok(mut bills) = bills.lock() {
        *bills.entry(customer).or_default() += tokens;
    }
    Body::from_stream(stream::iter(0..tokens).then(async |token| {
        tokio::time::sleep(Duration::from_millis(2)).await;
        Ok::<_, Infallible>(format!("token {token}\n"))
    }))
}

pub fn app(bills: Bills) -> Router {
    Router::new()
        .route("/complete/{customer}/{max_tokens}", post(complete))
        .with_state(bills)
}
