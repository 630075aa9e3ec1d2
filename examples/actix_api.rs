//! Two limited handlers on actix-web.
//!
//! ```text
//! cargo run --example actix_api --features actix [PORT]
//!
//! curl -i localhost:3000/hello/world
//! curl -i -X POST localhost:3000/reports/7
//! ```

use std::net::Ipv4Addr;

use actix_web::web::Path;
use actix_web::{App, HttpResponse, HttpServer, Responder, get, post};
use ratelimit_runtime::{ClientIp, rate_limit};

/// With `http`, every response says how much is left.
#[get("/hello/{name}")]
#[rate_limit(per = "minute", limit = 5, key = ip, http)]
async fn hello(ip: ClientIp, name: Path<String>) -> impl Responder {
    format!("Hello, {name}!\n")
}

/// Without it, a refusal is an ordinary actix error, and still a 429.
#[post("/reports/{team}")]
#[rate_limit(per = "hour", limit = 2, key = team)]
async fn build_report(team: Path<u64>) -> actix_web::Result<HttpResponse> {
    Ok(HttpResponse::Accepted().body(format!("building the report of team {team}\n")))
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let port = std::env::args()
        .nth(1)
        .map_or(Ok(3000), |port| port.parse())?;
    let server = HttpServer::new(|| App::new().service(hello).service(build_report))
        .bind((Ipv4Addr::LOCALHOST, port))?;
    for address in server.addrs() {
        println!("listening on http://{address}");
    }
    Ok(server.run().await?)
}
