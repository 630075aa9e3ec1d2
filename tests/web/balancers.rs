//! A load balancer that appends its own public address after the client's.

use ratelimit_runtime::{ClientIp, rate_limit};

use crate::site::{Site, defaults, on_both};

#[rate_limit(per = "minute", limit = 1, key = ip, http)]
async fn once(ip: ClientIp) -> String {
    ip.to_string()
}

/// The key of one client, and the status that a second client gets after it.
async fn two_clients(site: &Site) -> (String, u16) {
    let from = async |client| {
        let hops = format!("{client}, 198.51.100.10");
        site.get_with("/once", &[("x-forwarded-for", &hops)]).await
    };
    (
        from("203.0.113.7").await.body,
        from("203.0.113.8").await.status,
    )
}

#[tokio::test]
async fn clients_share_a_budget_until_the_public_address_is_trusted() {
    for site in on_both!(defaults().trusted_proxies("127.0.0.1"); once) {
        assert_eq!(two_clients(&site).await, ("198.51.100.10".into(), 429));
    }
    for site in on_both!(defaults().trusted_proxies("127.0.0.1, 198.51.100.10"); once) {
        assert_eq!(two_clients(&site).await, ("203.0.113.7".into(), 200));
    }
}
