//! Thirty requests to an API that allows ten every two seconds, with no quota in the client's code.
//!
//! ```sh
//! cargo run -p ratelimit-client --example provider
//! ```

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::http::StatusCode;
use futures::future::try_join_all;
use ratelimit_client::{Priority, Provider};
use reqwest_middleware::{ClientBuilder, Error};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (listener, began) = (TcpListener::bind("127.0.0.1:0").await?, Instant::now());
    let url = format!("http://{}/geocode", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, stand_in(began)).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    let client = ClientBuilder::new(client)
        .with(Provider::new("maps"))
        .build();
    try_join_all((1..=30).map(async |number| {
        // The last to be asked for is among the first to be sent.
        let priority = Priority((number == 30).into());
        let status = client
            .get(&url)
            .with_extension(priority)
            .send()
            .await?
            .status();
        println!("request {number:2}: {status} after {:.1?}", began.elapsed());
        Ok::<_, Error>(())
    }))
    .await?;
    Ok(())
}

fn stand_in(began: Instant) -> axum::Router {
    let windows = Arc::new(Mutex::new((0, 0_u64)));
    axum::Router::new().fallback(async move || {
        let now = began.elapsed().as_secs_f64();
        let (window, used) = &mut *windows.lock().unwrap_or_else(|error| error.into_inner());
        if *window != (now / 2.0) as u64 {
            (*window, *used) = ((now / 2.0) as u64, 0);
        }
        *used += 1;
        let headers = [
            (
                "x-ratelimit-remaining",
                10_u64.saturating_sub(*used).to_string(),
            ),
            ("x-ratelimit-reset", (2.0 - now % 2.0).to_string()),
        ];
        (
            if *used > 10 {
                StatusCode::TOO_MANY_REQUESTS
            } else {
                StatusCode::OK
            },
            headers,
        )
    })
}
