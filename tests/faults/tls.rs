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
        let complaint = complaint(patient(url));
        assert_mentions(&complaint, "certificate is from no trusted authority");
        assert_mentions(&complaint, "tls_ca=");
    }
}

#[test]
fn a_certificate_for_another_host_is_named() {
    let certificates = Certificates::for_host("elsewhere.test");
    let server = Server::with_args(&certificates.server_args());
    let url = trusting(server.url(), &certificates);
    let complaint = complaint(patient(url));
    assert_mentions(&complaint, "certificate is for another host");
    assert_mentions(&complaint, "(elsewhere.test)");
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
    let ours = format!("{url}&tls_cert={certificate}&tls_key={key}");
    assert_eq!(take_shared(&limiter(patient(ours), 10), "ann"), 9);

    let (address, authority) = (server.address(), certificates.authority());
    let python = format!(
        "redis://{address}?SSL=True&ssl_ca_certs={authority}&ssl_certfile={certificate}&\
         ssl_keyfile={key}&ssl_cert_reqs=CERT_REQUIRED"
    );
    assert_eq!(take_shared(&limiter(patient(python), 10), "ann"), 8);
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
    assert_eq!(server.budgets(), [""; 0]);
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

/// The servers announce 127.0.0.1, whatever name the URL has for them.
fn by_name(url: String) -> String {
    url.replace(HOST, "localhost")
}

#[test]
fn a_cluster_that_announces_addresses_is_verified_by_either_name() {
    let certificates = Certificates::for_host("localhost");
    let cluster = Cluster::with_args(&certificates.server_args());
    let url = trusting(cluster.url(), &certificates);
    exercise(&runtime(patient(by_name(url.clone()))));
    assert_mentions(&complaint(patient(url)), "for another host");

    let one_node = by_name(cluster.nodes()[0].url());
    exercise(&runtime(
        patient(trusting(one_node, &certificates)).prefix("plain"),
    ));
}

#[test]
fn a_primary_that_sentinel_announces_by_address_is_verified_by_the_name_in_the_url() {
    let certificates = Certificates::for_host("localhost");
    let args = certificates.server_args();
    let group = Sentinel::with_args(&args, &args);
    let url = trusting(by_name(group.url()), &certificates);
    exercise(&runtime(patient(url)));
}

#[test]
fn an_announced_server_needs_its_own_address_or_the_name_in_the_url() {
    let sentinels = Certificates::for_host("localhost");
    for (host, is_accepted) in [(HOST, true), ("elsewhere.test", false)] {
        let servers = Certificates::for_host(host);
        let both = tempfile::NamedTempFile::new().unwrap();
        let read = |one: &Certificates| std::fs::read(one.authority()).unwrap();
        std::fs::write(&both, [read(&sentinels), read(&servers)].concat()).unwrap();
        let both = both.path().to_str().unwrap();
        let [for_servers, for_sentinel] = [&servers, &sentinels]
            .map(|one| [one.server_args(), vec!["--tls-ca-cert-file", both]].concat());
        let group = Sentinel::with_args(&for_servers, &for_sentinel);

        let config = patient(format!("{}?tls_ca={both}", by_name(group.url())));
        if is_accepted {
            assert_eq!(take_shared(&limiter(config, 10), "ann"), 9);
        } else {
            assert_mentions(&complaint(config), "for another host");
        }
    }
}

#[test]
fn a_self_signed_certificate_in_tls_ca_is_trusted_and_no_other() {
    let [ours, theirs] = [(); 2].map(|()| Certificates::self_signed());
    let pinned = |server: &Server| {
        let (url, certificate) = (server.url(), ours.server_certificate());
        patient(format!("{url}?tls_ca={certificate}"))
    };
    for version in ["TLSv1.2", "TLSv1.3"] {
        let [server, impostor] = [&ours, &theirs].map(|one| {
            Server::with_args(&[one.server_args(), vec!["--tls-protocols", version]].concat())
        });
        assert_eq!(take_shared(&limiter(pinned(&server), 10), "ann"), 9);
        assert_mentions(&complaint(pinned(&impostor)), "self-signed and not trusted");
        assert_mentions(&complaint(patient(server.url())), "tls_ca=");
    }
}

#[test]
fn an_expired_certificate_is_named_even_if_it_is_in_tls_ca() {
    let certificates = Certificates::expired(HOST);
    let server = Server::with_args(&certificates.server_args());
    let url = format!(
        "{}?tls_ca={}",
        server.url(),
        certificates.server_certificate()
    );
    assert_mentions(&complaint(patient(url)), "has expired");
}

#[test]
fn verification_is_skipped_only_when_the_url_says_so() {
    let certificates = Certificates::expired("elsewhere.test");
    let server = Server::with_args(&certificates.server_args());
    let config = |suffix| patient(format!("{}{suffix}", server.url()));
    for suffix in [
        "#insecure",
        "/#INSECURE",
        "?ssl_cert_reqs=none",
        "?SSL_CERT_REQS=CERT_NONE",
        "?skip_verify=true",
        "?rejectUnauthorized=false",
    ] {
        assert_eq!(take_shared(&limiter(config(suffix), 10), suffix), 9);
    }
    for suffix in ["", "?ssl_cert_reqs=optional", "?skip_verify=false"] {
        assert_mentions(&complaint(config(suffix)), "certificate");
    }
}

#[test]
fn a_query_that_asks_for_tls_sends_no_password_in_clear() {
    let server = Server::with_args(&["--requirepass", "sesame"]);
    for query in ["ssl=true", "TLS=1", "useSsl=yes", "ssl"] {
        let url = format!("redis://:sesame@{}?{query}", server.address());
        let limiter = limiter(hasty(url), 10);
        take_in_outage(&limiter, "ann");
    }
    assert_eq!(server.budgets(), [""; 0]);
}

#[test]
fn the_wrong_scheme_for_a_port_is_named_with_the_right_one() {
    let certificates = Certificates::for_host(HOST);
    let (secure, plain) = (
        Server::with_args(&certificates.server_args()),
        Server::start(),
    );
    for (login, database) in [("", ""), (":sesame@", ""), ("", "/1")] {
        let url = format!("redis://{login}{}{database}", secure.address());
        assert_mentions(&complaint(patient(url)), "rediss://");
    }
    let url = trusting(format!("rediss://{}", plain.address()), &certificates);
    let config = patient(url).timeout(4 * DEADLINE);
    assert_mentions(&complaint(config), "start the url with redis://");
}
