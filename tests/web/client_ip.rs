//! Who the client is. The test's own client, on 127.0.0.1, plays the proxy.

use std::net::{IpAddr, SocketAddr};

use axum::Router;
use axum::extract::connect_info::MockConnectInfo;
use axum::routing::get;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{ClientIp, Config, Runtime, rate_limit};
use reqwest::Method;

use crate::reply::Reply;
use crate::site::{Site, defaults, on_both};

const XFF: &str = "x-forwarded-for";

async fn whoami(ip: ClientIp) -> String {
    ip.to_string()
}

#[rate_limit(per = "minute", limit = 1, key = ip, http)]
async fn once(ip: ClientIp) -> String {
    ip.address().to_string()
}

fn proxied() -> Config {
    defaults().trusted_proxies("127.0.0.1, 10.0.0.0/8, fd00::/8")
}

async fn assert_keys(config: Config, header: &str, cases: &[(&str, &str)]) {
    for site in on_both!(config.clone(); whoami) {
        for &(value, key) in cases {
            assert_eq!(
                site.get_with("/whoami", &[(header, value)]).await.body,
                key,
                "{value}"
            );
        }
    }
}

#[tokio::test]
async fn the_header_of_an_untrusted_peer_is_ignored() {
    for config in [" None", "10.0.0.0/8", "unix"].map(|list| defaults().trusted_proxies(list)) {
        for site in on_both!(config.clone(); once) {
            assert_eq!(
                site.get_with("/once", &[(XFF, "192.0.2.1")]).await.body,
                "127.0.0.1"
            );
            assert_eq!(
                site.get_with("/once", &[(XFF, "192.0.2.2")]).await.status,
                429
            );
        }
    }
}

#[tokio::test]
async fn a_forwarded_request_from_a_private_peer_is_an_error_until_the_proxies_are_set() {
    for config in [defaults(), defaults().trusted_proxies(" ")] {
        for site in on_both!(config.clone(); whoami) {
            for header in [XFF, "forwarded", "x-real-ip"] {
                let reply = site.get_with("/whoami", &[(header, "192.0.2.1")]).await;
                assert_eq!(reply.problem()["status"], 500);
                assert!(reply.body.contains("`trusted_proxies` is unset"));
            }
            assert_eq!(site.get("/whoami").await.body, "127.0.0.1");
        }
    }
}

/// The key of a request that is made up here, and sent nowhere.
fn key_of(proxies: &str, peer: Option<&str>, forwarded: Option<&str>) -> Result<String, String> {
    let sandbox = Sandbox::with_config(defaults().trusted_proxies(proxies));
    let _inside = sandbox.enter();
    let (mut request, ()) = axum::http::Request::new(()).into_parts();
    if let Some(peer) = peer {
        (request.extensions).insert(SocketAddr::new(peer.parse().unwrap(), 80));
    }
    if let Some(forwarded) = forwarded {
        request.headers.insert(XFF, forwarded.parse().unwrap());
    }
    let client = ClientIp::try_from(&request).map_err(|error| error.to_string())?;
    Ok(client.to_string())
}

#[test]
fn private_trusts_just_the_peers_that_are_in_doubt() {
    let client = Some("192.0.2.1");
    let peers = "10.1.1.1 172.31.0.1 192.168.0.1 100.64.0.1 ::1 ::ffff:10.0.0.1 fd00::1 fe80::1";
    for peer in peers.split(' ').map(Some) {
        assert!(key_of("", peer, client).is_err(), "{peer:?}");
        assert_eq!(key_of("private", peer, client).unwrap(), "192.0.2.1");
    }
    for proxies in ["", "private"] {
        for peer in ["203.0.113.7", "172.32.0.1"] {
            assert_eq!(key_of(proxies, Some(peer), client).unwrap(), peer);
        }
    }
}

#[test]
fn a_peer_without_an_address_can_be_trusted() {
    let hops = Some("192.0.2.66, 192.0.2.1, 10.0.0.1");
    assert_eq!(key_of("unix", None, hops).unwrap(), "10.0.0.1");
    assert_eq!(key_of("Unix, private", None, hops).unwrap(), "192.0.2.1");
    assert!(
        key_of("private", None, hops)
            .unwrap_err()
            .contains("add `unix`")
    );
    for hops in [None, Some("192.0.2.66, unknown")] {
        assert!(
            key_of("unix", None, hops)
                .unwrap_err()
                .contains("`client_ip_header`")
        );
    }
}

#[tokio::test]
async fn the_client_is_the_nearest_hop_that_is_not_trusted() {
    let cases = [
        ("203.0.113.7", "203.0.113.7"),
        ("192.0.2.66, 203.0.113.7", "203.0.113.7"),
        ("192.0.2.66, 203.0.113.7, 10.1.2.3, fd00::1", "203.0.113.7"),
        ("10.9.9.9, 203.0.113.7, ::ffff:10.1.2.3", "203.0.113.7"),
        ("10.0.0.1, 10.0.0.2", "10.0.0.1"),
        ("", "127.0.0.1"),
    ];
    assert_keys(proxied(), XFF, &cases).await;
}

#[tokio::test]
async fn an_entry_without_an_address_is_never_stepped_over() {
    let cases = [
        ("192.0.2.66, unknown", "127.0.0.1"),
        ("192.0.2.66, unix:, 10.0.0.2", "10.0.0.2"),
        ("192.0.2.66, 203.0.113.999", "127.0.0.1"),
    ];
    assert_keys(proxied(), XFF, &cases).await;
}

#[tokio::test]
async fn every_spelling_of_an_address_is_one_key() {
    let cases = [
        ("192.0.2.66,203.0.113.7", "203.0.113.7"),
        ("192.0.2.66 ,\t203.0.113.7 , ,", "203.0.113.7"),
        ("203.0.113.7:51234", "203.0.113.7"),
        ("\"203.0.113.7\"", "203.0.113.7"),
        ("::ffff:203.0.113.7", "203.0.113.7"),
        ("::ffff:203.0.113.7:51234", "203.0.113.7"),
        ("[::FFFF:cb00:7107]:443", "203.0.113.7"),
        ("64:ff9b::203.0.113.7", "203.0.113.7"),
        ("2001:DB8:0:1::7", "2001:db8:0:1::/64"),
        ("2001:0db8:0000:0001:0:0:0:7", "2001:db8:0:1::/64"),
        ("[2001:db8:0:1::7]", "2001:db8:0:1::/64"),
        ("[2001:db8:0:1::7]:51234", "2001:db8:0:1::/64"),
        ("2001:db8:0:1:a:b:c:d:443", "2001:db8:0:1::/64"),
        ("fe80::1%eth0", "fe80::/64"),
        ("[fe80::1%12]:51234", "fe80::/64"),
    ];
    assert_keys(proxied(), XFF, &cases).await;
}

#[tokio::test]
async fn repeated_header_lines_are_one_list() {
    let lines = [
        (XFF, "192.0.2.66"),
        (XFF, "192.0.2.67, 203.0.113.7"),
        (XFF, "10.0.0.2"),
    ];
    for site in on_both!(proxied(); whoami) {
        assert_eq!(site.get_with("/whoami", &lines).await.body, "203.0.113.7");
    }
}

#[tokio::test]
async fn bytes_that_are_not_text_do_not_hide_the_client() {
    for site in on_both!(proxied(); whoami) {
        let request = site.request(Method::GET, "/whoami");
        let reply = Reply::to(request.header(XFF, &b"\xff\", 203.0.113.7"[..])).await;
        assert_eq!(reply.body, "203.0.113.7");
    }
}

#[tokio::test]
async fn the_forwarded_header_is_read_by_its_own_grammar() {
    let cases = [
        ("for=203.0.113.7", "203.0.113.7"),
        (
            "for=192.0.2.66, proto=https;For=\"203.0.113.7:80\"; by=10.0.0.1",
            "203.0.113.7",
        ),
        (
            "for=\"[2001:db8:0:1::7]:_hidden\", for=10.0.0.2",
            "2001:db8:0:1::/64",
        ),
        ("for=192.0.2.66, for=_hidden", "127.0.0.1"),
        ("for=192.0.2.66, proto=https", "127.0.0.1"),
    ];
    assert_keys(proxied().client_ip_header("Forwarded"), "forwarded", &cases).await;
}

#[tokio::test]
async fn cloudfront_s_port_is_not_taken_for_a_part_of_the_address() {
    let header = "CloudFront-Viewer-Address";
    let cases = [
        ("203.0.113.7:443", "203.0.113.7"),
        ("2001:db8::a:b:c:d:443", "2001:db8::/64"),
    ];
    assert_keys(proxied().client_ip_header(header), header, &cases).await;
}

#[tokio::test]
async fn only_the_configured_header_is_read() {
    let headers = [
        (XFF, "192.0.2.1"),
        ("forwarded", "for=192.0.2.2"),
        ("x-real-ip", "192.0.2.3"),
    ];
    for site in on_both!(proxied(); whoami) {
        assert_eq!(site.get_with("/whoami", &headers).await.body, "192.0.2.1");
        assert_eq!(
            site.get_with("/whoami", &headers[1..]).await.body,
            "127.0.0.1"
        );
    }
    for site in on_both!(proxied().client_ip_header(" X-Real-IP "); whoami) {
        assert_eq!(site.get_with("/whoami", &headers).await.body, "192.0.2.3");
        assert_eq!(
            site.get_with("/whoami", &headers[..2]).await.body,
            "127.0.0.1"
        );
    }
}

#[tokio::test]
async fn two_addresses_in_one_ipv6_network_share_a_budget() {
    for site in on_both!(proxied(); once) {
        let from = async |address| site.get_with("/once", &[(XFF, address)]).await;
        assert_eq!(from("2001:db8:0:1::7").await.body, "2001:db8:0:1::7");
        assert_eq!(from("2001:db8:0:1:ffff::8").await.status, 429);
        assert_eq!(from("2001:db8:0:2::7").await.status, 200);
    }
}

#[test]
fn the_ipv6_prefix_is_a_setting() {
    let client = |address: &str| ClientIp::from(address.parse::<IpAddr>().unwrap());
    for (prefix, key) in [(48, "2001:db8:1::/48"), (128, "2001:db8:1:2::7/128")] {
        let sandbox = Sandbox::with_config(defaults().ipv6_prefix(prefix));
        let _inside = sandbox.enter();
        assert_eq!(client("2001:db8:1:2::7").to_string(), key);
        assert_eq!(
            client("2001:db8:1:2::7") == client("2001:db8:1:3::8"),
            prefix == 48
        );
        assert_eq!(client("203.0.113.7").to_string(), "203.0.113.7");
    }
}

#[tokio::test]
async fn every_spelling_of_the_trusted_proxies_works() {
    for list in [
        "127.0.0.0/8",
        " ::1 ,127.0.0.1,",
        "127.9.9.9/8",
        "::ffff:127.0.0.0/104",
    ] {
        assert_keys(
            defaults().trusted_proxies(list),
            XFF,
            &[("192.0.2.1", "192.0.2.1")],
        )
        .await;
    }
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    for (config, cause) in [
        (
            defaults().trusted_proxies("10.0.0.0/8, proxy.internal"),
            "proxy.internal",
        ),
        (defaults().trusted_proxies("10.0.0.0/33"), "10.0.0.0/33"),
        (defaults().trusted_proxies("10.0.0.1 10.0.0.2"), "commas"),
        (defaults().trusted_proxies("none, private"), "beside"),
        (defaults().client_ip_header("X Real IP"), "X Real IP"),
        (defaults().ipv6_prefix(0), "1 to 128"),
        (defaults().ipv6_prefix(129), "1 to 128"),
    ] {
        let error = Runtime::new(config).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_server_without_connection_info_says_how_to_add_it() {
    let site = Site::serve(proxied(), async |listener, _| {
        axum::serve(listener, Router::new().route("/", get(once)))
            .await
            .unwrap();
    });
    let problem = site.get_with("/", &[(XFF, "192.0.2.1")]).await.problem();
    assert_eq!(problem["status"], 500);
    assert!(
        problem["detail"]
            .as_str()
            .unwrap()
            .contains("into_make_service_with_connect_info")
    );
}

#[tokio::test]
async fn axum_s_mock_peer_counts_as_connection_info() {
    let site = Site::serve(defaults(), async |listener, _| {
        let peer = MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 80)));
        axum::serve(listener, Router::new().route("/", get(whoami)).layer(peer))
            .await
            .unwrap();
    });
    assert_eq!(site.get("/").await.body, "192.0.2.1");
}
