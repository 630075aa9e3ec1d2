//! An example's server in a process of its own: this test binary again, in place of the test.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, io, thread};

use axum::Router;
use tokio::net::TcpListener;

const IS_INSTANCE: &str = "WEB_TEST_INSTANCE";

pub struct Instance {
    process: Child,
    output: BufReader<ChildStdout>,
    pub url: String,
}

pub fn is_instance() -> bool {
    env::var_os(IS_INSTANCE).is_some()
}

impl Instance {
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(IS_INSTANCE, "1")
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let url = (&mut output)
            .lines()
            .find_map(|line| Some(line.unwrap().split_once("listening on ")?.1.to_owned()))
            .expect("the instance did not start");
        Self {
            process,
            output,
            url,
        }
    }

    pub fn stop_and_read_log(mut self) -> String {
        drop(self.process.stdin.take());
        let mut log = String::new();
        self.output.read_to_string(&mut log).unwrap();
        assert!(self.process.wait().unwrap().success(), "{log}");
        log
    }
}

/// Serves until standard input closes, which it does however the test ends.
pub async fn serve(app: Router) {
    // A busy machine must not turn a slow reply into an outage.
    let config = ratelimit_runtime::Config::from_env().timeout(std::time::Duration::from_secs(30));
    ratelimit_runtime::configure(config).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("listening on http://{}", listener.local_addr().unwrap());
    let server = axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    );
    tokio::spawn(server.into_future());
    tokio::task::spawn_blocking(|| io::read_to_string(io::stdin()))
        .await
        .unwrap()
        .unwrap();
}
