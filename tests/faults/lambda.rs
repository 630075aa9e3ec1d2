//! The Lambda example under the real `lambda_http`, against a stand-in for Lambda's runtime API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use ratelimit_runtime::{Limiter, Quota, configure};
use rustix::process::Signal;
use test_servers::{Proxy, Server, wait_until};

use crate::again::{Again, url_of_child};
use crate::caller::*;

#[path = "../../examples/lambda.rs"]
mod example;

/// The function asks for each event, and posts its answer.
struct RuntimeApi(TcpListener);

impl RuntimeApi {
    /// Takes the next request, which must be for `path`. Each has a connection of its own.
    fn accept(&self, path: &str) -> (TcpStream, String) {
        let mut accepted = None;
        wait_until("the function calls the API", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        let (stream, _) = accepted.unwrap();
        stream.set_nonblocking(false).unwrap();
        let mut reader = BufReader::new(stream);
        let lines = (&mut reader).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_mentions(&head[0], path);
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).unwrap();
        (reader.into_inner(), String::from_utf8(body).unwrap())
    }

    /// Has the function count so many words, and freezes it the moment that it has answered.
    fn invoke(&self, function: &Again, words: usize) -> String {
        let event = format!(
            r#"{{"version": "2.0", "rawPath": "/acme", "headers": {{"host": "example.test"}},
                "requestContext": {{"http": {{"method": "POST"}}, "timeEpoch": 0}},
                "body": "{}", "isBase64Encoded": false}}"#,
            "word ".repeat(words)
        );
        function.signal(Signal::CONT);
        respond(self.accept("/invocation/next").0, &event);
        let (stream, answer) = self.accept("/invocation/1/response");
        function.signal(Signal::STOP);
        respond(stream, "");
        answer
    }
}

fn respond(mut stream: TcpStream, body: &str) {
    let head = "HTTP/1.1 200 OK\r\nconnection: close\r\nlambda-runtime-aws-request-id: 1\r\n\
                lambda-runtime-deadline-ms: 9999999999999\r\ncontent-length";
    write!(stream, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
}

#[test]
fn a_function_that_is_frozen_between_requests_loses_no_debt_and_admits_no_excess() {
    if let Some(url) = url_of_child() {
        configure(patient(url).timeout(3 * DEADLINE)).unwrap();
        return example::main().unwrap();
    }
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(DEADLINE / 2);
    let words = Limiter::new("words", Quota::per_month(1_000));
    let words = words.with_runtime(&runtime(patient(server.url())));
    let api = RuntimeApi(TcpListener::bind("127.0.0.1:0").unwrap());
    api.0.set_nonblocking(true).unwrap();
    let address = api.0.local_addr().unwrap().to_string();
    let variables = [
        ("AWS_LAMBDA_RUNTIME_API", address.as_str()),
        ("AWS_LAMBDA_FUNCTION_NAME", "words"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
    ];
    let function = Again::with_variables(&proxy.url(), &variables);

    for used in [400, 800, 1_200] {
        assert_mentions(&api.invoke(&function, 400), "400 words");
        assert_eq!(words.peek_blocking("acme").unwrap().used(), used);
    }
    proxy.strand_connections();
    thread::sleep(Duration::from_secs(11));
    words.reset_blocking("acme").unwrap();
    assert_mentions(&api.invoke(&function, 1_000), "1000 words");
    assert_eq!(words.peek_blocking("acme").unwrap().used(), 1_000);
    assert_mentions(&api.invoke(&function, 1), r#""statusCode":429"#);
}
