//! A tonic server, limited by the attribute and by the layer, as a tonic client sees it.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use ratelimit_runtime::{ClientIp, Config, Limiter, OnOutage, Quota, RateLimitLayer, rate_limit};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::reply::{item, limits};
use crate::site::{Site, defaults};

struct Service;

#[tonic::async_trait]
impl Health for Service {
    #[rate_limit(
        name = "check", per = "30d",
        limit = 2,
        key = ClientIp::try_from(&request)?,
        cost = request.get_ref().service.parse().unwrap_or(1),
    )]
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        Ok(Response::new(HealthCheckResponse { status: 1 }))
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let updates = [1, 2].map(|status| Ok(HealthCheckResponse { status }));
        Ok(Response::new(stream::iter(updates).boxed()))
    }
}

async fn start(config: Config, layer: RateLimitLayer) -> (Site, HealthClient<Channel>) {
    let site = Site::serve(config, async |listener, _| {
        let server = Server::builder()
            .layer(layer)
            .add_service(HealthServer::new(Service));
        server
            .serve_with_incoming(TcpIncoming::from(listener))
            .await
            .unwrap();
    });
    let channel = Endpoint::from_shared(site.url.clone())
        .unwrap()
        .connect()
        .await
        .unwrap();
    (site, HealthClient::new(channel))
}

fn per_minute(limit: u64) -> RateLimitLayer {
    RateLimitLayer::per_client_ip(Limiter::new("server", Quota::per_minute(limit)))
}

fn no_limit() -> RateLimitLayer {
    RateLimitLayer::new(|_| [])
}

fn costing(cost: i32) -> Request<HealthCheckRequest> {
    Request::new(HealthCheckRequest {
        service: cost.to_string(),
    })
}

fn verdict(status: &Status) -> (Code, Option<i32>) {
    let pushback = status.metadata().get("grpc-retry-pushback-ms");
    (
        status.code(),
        pushback.map(|value| value.to_str().unwrap().parse().unwrap()),
    )
}

#[tokio::test]
async fn a_method_refuses_with_a_true_pushback_that_fits_32_bits() {
    let (site, mut client) = start(defaults(), no_limit()).await;
    assert_eq!(
        client.check(costing(2)).await.unwrap().into_inner().status,
        1
    );

    let refused = client.check(costing(1)).await.unwrap_err();
    assert_eq!(verdict(&refused), (Code::ResourceExhausted, Some(i32::MAX)));
    assert_eq!(refused.message(), "rate limit exceeded");
    assert_eq!(
        limits(refused.metadata().as_ref()),
        [item("check", 0, 30 * 86_400)]
    );

    site.sandbox
        .advance(Duration::from_secs(30 * 86_400) - Duration::from_millis(200));
    let refused = client.check(costing(1)).await.unwrap_err();
    assert_eq!(verdict(&refused), (Code::ResourceExhausted, Some(200)));

    site.sandbox.advance(Duration::from_millis(200));
    client.check(costing(1)).await.unwrap();
}

#[tokio::test]
async fn each_kind_of_refusal_has_its_code() {
    let (site, mut client) = start(defaults().on_outage(OnOutage::Deny), no_limit()).await;
    let never = client.check(costing(3)).await.unwrap_err();
    assert_eq!(verdict(&never), (Code::ResourceExhausted, Some(-1)));

    let invalid = client.check(costing(-1)).await.unwrap_err();
    assert_eq!(verdict(&invalid), (Code::Internal, None));

    site.sandbox.set_outage(true);
    let outage = client.check(costing(1)).await.unwrap_err();
    assert_eq!(verdict(&outage), (Code::Unavailable, None));
}

#[tokio::test]
async fn clients_behind_a_trusted_proxy_have_their_own_budgets() {
    let (_site, mut client) = start(defaults().trusted_proxies("127.0.0.1"), no_limit()).await;
    for (address, admitted) in [
        ("192.0.2.1", true),
        ("192.0.2.2", true),
        ("192.0.2.1", false),
    ] {
        let mut request = costing(2);
        request
            .metadata_mut()
            .insert("x-forwarded-for", address.parse().unwrap());
        assert_eq!(client.check(request).await.is_ok(), admitted, "{address}");
    }
}

#[test]
fn a_request_without_a_peer_is_an_internal_error() {
    let status = Status::from(ClientIp::try_from(&costing(1)).unwrap_err());
    assert_eq!(status.code(), Code::Internal);
}

#[tokio::test]
async fn the_layer_limits_every_method_and_lets_streams_through() {
    let (_site, mut client) = start(defaults(), per_minute(2)).await;
    let unary = client.check(costing(1)).await.unwrap();
    assert_eq!(limits(unary.metadata().as_ref()), [item("server", 1, 60)]);

    let stream = client.watch(costing(1)).await.unwrap().into_inner();
    assert_eq!(
        stream
            .map(|update| update.unwrap().status)
            .collect::<Vec<_>>()
            .await,
        [1, 2]
    );

    let unary = client.check(costing(1)).await.unwrap_err();
    let stream = client.watch(costing(1)).await.unwrap_err();
    for refused in [unary, stream] {
        assert_eq!(verdict(&refused), (Code::ResourceExhausted, Some(60_000)));
        assert_eq!(refused.message(), "rate limit exceeded");
        assert_eq!(limits(refused.metadata().as_ref()), [item("server", 0, 60)]);
    }
}

#[tokio::test]
async fn the_layer_s_custom_response_is_not_sent_to_grpc_clients() {
    let layer = per_minute(1).on_refusal(|_| axum::http::Response::new("slow down"));
    let (site, mut client) = start(defaults().on_outage(OnOutage::Deny), layer).await;
    site.sandbox.set_outage(true);
    assert_eq!(
        verdict(&client.watch(costing(1)).await.unwrap_err()),
        (Code::Unavailable, None)
    );
}
