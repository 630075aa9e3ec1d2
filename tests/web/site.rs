//! A server on a free loopback port, with a store and a clock of its own.

use std::net::SocketAddr;
use std::time::Duration;
use std::{mem, thread};

use actix_web::web::ServiceConfig;
use actix_web::{App, HttpServer};
use axum::Router;
use ratelimit_runtime::Config;
use ratelimit_runtime::testing::Sandbox;
use reqwest::{Client, Method, RequestBuilder};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::reply::Reply;

/// Whatever `RATELIMIT_TRUSTED_PROXIES` says where the tests run.
pub fn defaults() -> Config {
    Config::new("memory://").trusted_proxies("")
}

/// The same handlers on axum and on actix-web, each at `/its_name`.
macro_rules! on_both {
    ($config:expr; $($handler:ident),+) => {
        [
            $crate::site::Site::axum(
                $config,
                axum::Router::new()
                    $(.route(concat!("/", stringify!($handler)), axum::routing::get($handler)))+,
            ),
            $crate::site::Site::actix($config, |app| {
                $(app.route(concat!("/", stringify!($handler)), actix_web::web::to($handler));)+
            }),
        ]
    };
}
pub(crate) use on_both;

/// Stops its server when dropped.
pub struct Site {
    pub sandbox: Sandbox,
    pub url: String,
    client: Client,
    _running: oneshot::Sender<()>,
}

impl Site {
    pub fn axum(config: Config, app: Router) -> Self {
        Self::serve(config, async |listener, _| {
            let app = app.into_make_service_with_connect_info::<SocketAddr>();
            axum::serve(listener, app).await.unwrap();
        })
    }

    pub fn actix(config: Config, routes: fn(&mut ServiceConfig)) -> Self {
        Self::serve(config, async move |listener, sandbox| {
            let server = HttpServer::new(move || {
                // This runs on the worker's own thread, which stays in the sandbox for life.
                mem::forget(sandbox.enter());
                App::new().configure(routes)
            });
            let server = server.workers(1).disable_signals();
            server
                .listen(listener.into_std().unwrap())
                .unwrap()
                .run()
                .await
                .unwrap();
        })
    }

    /// Runs `server` and all its tasks on one thread, inside the sandbox.
    pub fn serve(
        config: Config,
        server: impl AsyncFnOnce(TcpListener, Sandbox) + Send + 'static,
    ) -> Self {
        let sandbox = Sandbox::with_config(config);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (running, dropped) = oneshot::channel();
        let site = Self {
            sandbox: sandbox.clone(),
            url: format!("http://{}", listener.local_addr().unwrap()),
            client: client(),
            _running: running,
        };
        thread::spawn(move || {
            let _inside = sandbox.enter();
            actix_web::rt::System::new().block_on(async {
                tokio::select! {
                    () = server(TcpListener::from_std(listener).unwrap(), sandbox.clone()) => {}
                    _ = dropped => {}
                }
            });
        });
        site
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.get_with(path, &[]).await
    }

    pub async fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        let mut request = self.request(Method::GET, path);
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        Reply::to(request).await
    }
}

pub fn client() -> Client {
    Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(60))
        .build()
        .unwrap()
}
