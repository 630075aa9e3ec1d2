//! A limited gRPC method, and a client that waits as long as the server asks.
//!
//! ```text
//! cargo run --example tonic_service --features tonic
//! ```
//!
//! The service is gRPC's health check only because its generated code comes ready-made. A service
//! of your own takes the attribute in the same way.

use std::time::Duration;

use futures::stream::Empty;
use ratelimit_runtime::{ClientIp, rate_limit};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

struct Service;

#[tonic::async_trait]
impl Health for Service {
    #[rate_limit(per = "second", limit = 3, key = ClientIp::try_from(&request)?)]
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        Ok(Response::new(HealthCheckResponse::default()))
    }

    type WatchStream = Empty<Result<HealthCheckResponse, Status>>;

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("use `Check`"))
    }
}

/// A negative pushback means "do not retry", and does not parse as `u64`.
fn pushback(status: &Status) -> Option<Duration> {
    let trailer = status.metadata().get("grpc-retry-pushback-ms")?;
    trailer
        .to_str()
        .ok()?
        .parse()
        .ok()
        .map(Duration::from_millis)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let endpoint = Endpoint::from_shared(format!("http://{}", incoming.local_addr()?))?;
    tokio::spawn(Server::builder().serve_with_incoming(HealthServer::new(Service), incoming));

    let mut client = HealthClient::new(endpoint.connect().await?);
    for call in 1..=8 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(_) => println!("call {call}: ok"),
            Err(status) => {
                let Some(wait) = pushback(&status) else {
                    return Err(status.into());
                };
                println!("call {call}: {:?}, waiting {wait:?}", status.code());
                tokio::time::sleep(wait).await;
            }
        }
    }
    Ok(())
}
