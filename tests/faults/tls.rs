//! TLS, with certificates made on the spot.

use ratelimit_runtime::Runtime;
use test_servers::{Certificates, Cluster, Sentinel, Server};

use crate::access::exercise;
use crate::caller::*;

const HOST: &str = "127.0.0.1";

fn trusting(url: String, certificates: &Certificates) -> String {
    format!("{url}?tls_ca={}", certificates.authority())
}

#[test]
fn a_private_authority_is_trusted_across_a_restart() {
    let certificates = Certificates::for_host(HOST);
    let mut server = Server::with_args(&certificates.server_args());
    let limiter = limiter(patient(trusting(server.url(), &certificates)), 10);
    assert_eq!(take_shared(&limiter, "ann"), 9);
    server.restart();
    assert_eq!(left_once_reachable(&limiter, "ann"), 10);
}

#[test]
fn a_certificate_from_an_unknown_authority_is_named() {
    let [ours, theirs] = [HOST; 2].map(Certificates::for_host);
    let server = Server::with_args(&theirs.server_args());
    for url in [server.url(), trusting(server.url(), &ours)] {
        assert_mentions(&complaint(patient(url)), "certificate");
    }
}

#[test]
fn a_certificate_for_another_host_is_named() {
    let certificates = Certificates::for_host("elsewhere.test");
    let server = Server::with_args(&certificates.server_args());
    let url = trusting(server.url(), &certificates);
    assert_mentions(&complaint(patient(url)), "certificate");
}

#[test]
fn a_client_certificate_is_presented() {
    let certificates = Certificates::for_host(HOST);
    let mut args = certificates.server_args();
    args.extend(["--tls-auth-clients", "yes"]);
    let server = Server::with_args(&args);

    let url = trusting(server.url(), &certificates);
    assert!(runtime(patient(&url)).ping_blocking().is_err());
    let (certificate, key) = (certificates.client_certificate(), certificates.client_key());
    let url = format!("{url}&tls_cert={certificate}&tls_key={key}");
    assert_eq!(take_shared(&limiter(patient(url), 10), "ann"), 9);
}

#[test]
fn unusable_files_are_an_error_at_once_that_names_the_setting() {
    let certificates = Certificates::for_host(HOST);
    let server = Server::with_args(&certificates.server_args());
    let (certificate, key) = (certificates.client_certificate(), certificates.client_key());
    for (query, setting) in [
        (format!("tls_ca={certificate}.missing"), "tls_ca"),
        (format!("tls_ca={key}"), "tls_ca"),
        (format!("tls_cert={certificate}"), "tls_key"),
        (
            format!("tls_cert={certificate}&tls_key={certificate}"),
            "tls_key",
        ),
    ] {
        let error = Runtime::new(format!("{}?{query}", server.url())).unwrap_err();
        assert_mentions(&error.to_string(), setting);
    }
}

#[test]
fn tls_never_falls_back_to_plain_text() {
    let certificates = Certificates::for_host(HOST);
    let server = Server::start();
    let url = trusting(format!("rediss://{}", server.address()), &certificates);
    take_in_outage(&limiter(hasty(url), 10), "ann");
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn cluster() {
    let certificates = Certificates::for_host(HOST);
    let cluster = Cluster::with_args(&certificates.server_args());
    exercise(&runtime(patient(trusting(cluster.url(), &certificates))));
}

#[test]
fn sentinel() {
    let certificates = Certificates::for_host(HOST);
    let args = certificates.server_args();
    let group = Sentinel::with_args(&args, &args);
    exercise(&runtime(patient(trusting(group.url(), &certificates))));
}
