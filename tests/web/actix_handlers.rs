//! The shapes that an actix-web handler takes.

use actix_web::dev::Service;
use actix_web::error::ErrorBadRequest;
use actix_web::web::{self, Json, Path};
use actix_web::{HttpRequest, HttpResponse, Responder, get, test};
use ratelimit_runtime::{ClientIp, RateLimitError, rate_limit};

use crate::reply::item;
use crate::site::{Site, defaults};

#[rate_limit(per = "minute", limit = 1, key = ip, http)]
#[get("/above")]
async fn above(ip: ClientIp) -> Json<[u8; 2]> {
    Json([1, 2])
}

#[get("/below")]
#[rate_limit(per = "minute", limit = 1, key = ClientIp::try_from(&request)?, http)]
async fn below(request: HttpRequest) -> actix_web::Result<HttpResponse> {
    Ok(HttpResponse::Created().body("made"))
}

#[rate_limit(per = "minute", limit = 1, http)]
#[get("/around")]
#[tracing::instrument]
#[rate_limit(name = "daily", per = "day", limit = 9)]
async fn around() -> impl Responder {
    "around"
}

#[get("/nothing")]
#[rate_limit(per = "minute", limit = 1, http)]
async fn nothing() -> actix_web::Result<()> {
    Ok(())
}

#[get("/unflagged")]
#[rate_limit(per = "minute", limit = 1)]
async fn unflagged() -> actix_web::Result<impl Responder> {
    Ok("unflagged")
}

#[tokio::test]
async fn a_handler_keeps_its_response_and_gains_the_limit() {
    let site = Site::actix(defaults(), |app| {
        app.service((above, below, around, nothing, unflagged));
    });
    for (name, status, body, announced) in [
        ("above", 200, "[1,2]", 1),
        ("below", 201, "made", 1),
        ("around", 200, "around", 2),
        ("nothing", 204, "", 1),
        ("unflagged", 200, "unflagged", 0),
    ] {
        let path = format!("/{name}");
        let admitted = site.get(&path).await;
        assert_eq!((admitted.status, admitted.body.as_str()), (status, body));
        assert_eq!(admitted.limits().len(), announced, "{name}");
        let refused = site.get(&path).await;
        assert_eq!(
            (refused.status, refused.limits()),
            (429, vec![item(name, 0, 60)])
        );
    }
}

#[tokio::test]
async fn every_way_out_of_a_fallible_handler_carries_the_headers() {
    #[get("/{text}")]
    #[rate_limit(per = "minute", limit = 2, http)]
    async fn halve(text: Path<String>) -> actix_web::Result<impl Responder> {
        let number: u32 = text.parse().map_err(ErrorBadRequest)?;
        Ok(Json(number / 2))
    }
    let site = Site::actix(defaults(), |app| {
        app.service(halve);
    });
    for (path, status, left) in [("/8", 200, 1), ("/x", 400, 0), ("/8", 429, 0)] {
        let reply = site.get(path).await;
        assert_eq!(
            (reply.status, reply.limits()),
            (status, vec![item("halve", left, 60)])
        );
    }
}

#[tokio::test]
async fn a_fallback_keeps_its_own_retry_after() {
    fn tomorrow(_: RateLimitError) -> HttpResponse {
        HttpResponse::Forbidden()
            .insert_header(("retry-after", "86400"))
            .finish()
    }
    #[rate_limit(per = "minute", limit = 1, fallback = tomorrow, http)]
    async fn strict() -> HttpResponse {
        HttpResponse::Ok().finish()
    }
    let site = Site::actix(defaults(), |app| {
        app.route("/", web::to(strict));
    });
    assert_eq!(site.get("/").await.status, 200);

    let refused = site.get("/").await;
    assert_eq!(
        (refused.status, refused.header("retry-after")),
        (403, Some("86400"))
    );
    assert_eq!(refused.limits(), [item("strict", 0, 60)]);
}

#[tokio::test]
async fn middleware_finds_the_error_on_a_refusal() {
    let site = Site::actix(defaults(), |app| {
        app.service(
            web::scope("")
                .service((above, unflagged))
                .wrap_fn(|request, inner| {
                    let response = inner.call(request);
                    async {
                        let response = response.await?;
                        let refused = response
                            .response()
                            .extensions()
                            .contains::<RateLimitError>();
                        Ok(response.into_response(HttpResponse::Ok().body(refused.to_string())))
                    }
                }),
        );
    });
    for path in ["/above", "/unflagged"] {
        assert_eq!(site.get(path).await.body, "false");
        assert_eq!(site.get(path).await.body, "true");
    }
}

#[tokio::test]
async fn a_request_without_a_peer_is_an_error_and_not_one_budget_for_everyone() {
    let request = test::TestRequest::default().to_http_request();
    let error = actix_web::Error::from(ClientIp::try_from(&request).unwrap_err());
    assert_eq!(error.error_response().status(), 500);
}
