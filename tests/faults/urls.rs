//! URLs as providers and other clients write them.

use ratelimit_runtime::Runtime;
use test_servers::{Cluster, Sentinel, Server, wait_until};

use crate::access::exercise;
use crate::caller::*;
use crate::journal::Journal;

#[test]
fn a_database_in_the_query_is_used_in_any_letter_case() {
    let server = Server::start();
    for (suffix, left) in ["/8", "?db=8", "/?DB=8", "?Database=8", "/8?db=8"]
        .into_iter()
        .zip((0..10).rev())
    {
        let limiter = limiter(patient(format!("{}{suffix}", server.url())), 10);
        assert_eq!(take_shared(&limiter, "ann"), left, "{suffix}");
    }
    assert_eq!(server.budgets(), [""; 0]);
}

#[test]
fn a_database_in_the_query_is_used_under_sentinel() {
    let group = Sentinel::start();
    take_shared(&limiter(patient(group.url() + "?db=8"), 10), "ann");
    assert!(group.servers()[0].info("db8").is_some());
}

#[test]
fn a_cluster_says_itself_whether_it_has_the_database() {
    let cluster = Cluster::start();
    let config = patient(cluster.url() + "/3");
    let node = &cluster.nodes()[0];
    let setting: Vec<String> = node.query(&["CONFIG", "GET", "cluster-databases"]);
    let refused = complaint(config);
    assert_mentions(&refused, "refused the database number");
    if setting.is_empty() {
        return assert_mentions(&refused, "select is not allowed in cluster mode");
    }
    let cluster = Cluster::with_args(&["--cluster-databases", "4"]);
    exercise(&runtime(patient(cluster.url() + "/3")));
    let has = |database| (cluster.nodes().iter()).any(|node| node.info(database).is_some());
    assert!(has("db3") && !has("db0"));
}

#[test]
fn a_login_in_the_query_is_used() {
    let server = Server::with_args(&["--requirepass", "a+b@c="]);
    server.run(&["ACL", "SETUSER", "ann", "on", ">own", "~*", "+@all"]);
    server.run(&["ACL", "SETUSER", "bob", "on", "nopass", "~*", "+@all"]);
    let (address, socket) = (server.address(), server.socket());
    for url in [
        format!("redis://{address}?password=a+b@c="),
        format!("redis://{address}?UserName=ann&PASSWORD=own"),
        format!("redis://ann@{address}?pass=own"),
        format!("redis://{address}?user=bob"),
        format!("unix://ann:own@{}", socket.display()),
        format!("unix://{}?username=ann&password=own", socket.display()),
    ] {
        assert_eq!(take_shared(&limiter(patient(&url), 10), &url), 9);
    }
}

#[test]
fn harmless_settings_of_other_clients_stay_harmless() {
    let server = Server::start();
    for query in [
        "socket_timeout=5&health_check_interval=30&decode_responses=True",
        "client_name=web@eu-1&family=0&keyPrefix=app:",
        "ssl=false&ssl_cert_reqs=none",
        "tls_handshake_timeout=3s&tcp_user_timeout=1&use_replicas=1&process_limit=4&x&&y=",
        "username=&password=",
    ] {
        let url = format!("{}?{query}", server.url());
        assert_eq!(take_shared(&limiter(patient(url), 10), query), 9);
    }
}

#[test]
fn a_setting_that_matters_is_never_ignored() {
    for (suffix, cause) in [
        ("/2?db=8", "`db` twice"),
        ("?db=1&DB=2", "`db` twice"),
        ("?db=first", "database"),
        ("?db", "`db` has no value"),
        ("?dbIndex=2", "not supported"),
        ("?password=other", "`password` twice"),
        ("?sslmode=require", "not supported"),
        ("?enableTLSForSentinelMode=true", "not supported"),
        ("?timeout=1&ssl_ciphers=HIGH", "number 2"),
        ("?timeout=1&amp;ssl=true", "not supported"),
        ("?timeout=1;ssl=true", "with & between"),
        ("?timeout=1?db=2", "with & between"),
        ("#db=2", "with & between"),
        ("?Auth_Token=x", "not supported"),
        ("?ssl=maybe", "true or false"),
        ("?ssl=true&tls=false", "`ssl` twice"),
        ("?ssl_cert_reqs=none", "rediss"),
        ("#insecure", "rediss"),
        ("?ssl=1&ssl_check_hostname=false", "tls_ca"),
        ("?ssl=1&tls_ca=ca.pem#insecure", "remove one"),
        ("?ssl=1&ssl_cert_reqs=required#insecure", "on and off"),
        ("?protocol=4", "resp2 or resp3"),
    ] {
        let error = Runtime::new(format!("redis://:sesame@127.0.0.1{suffix}")).unwrap_err();
        assert_mentions(&error.to_string(), cause);
    }
    for (url, cause) in [
        ("rediss://127.0.0.1?ssl=false", "turns TLS off"),
        ("unix:///run/redis.sock?ssl=true", "cannot use TLS"),
        ("redis+cluster://127.0.0.1?topology=single", "contradicts"),
    ] {
        assert_mentions(&Runtime::new(url).unwrap_err().to_string(), cause);
    }
}

#[cfg(not(feature = "tls"))]
#[test]
fn a_query_that_asks_for_tls_names_the_feature() {
    let error = Runtime::new("redis://:sesame@127.0.0.1?ssl=true").unwrap_err();
    assert_mentions(&error.to_string(), "`tls`");
}

#[test]
fn an_unencoded_password_is_an_error_that_says_to_encode_it() {
    for password in ["12?Word=c", "ab/cd=", "a@b?db=1&x=y", "12#x=y", "/x="] {
        for user in ["", "ann"] {
            let error = Runtime::new(format!("redis://{user}:{password}@127.0.0.1")).unwrap_err();
            assert_mentions(&error.to_string(), "percent-encoded");
        }
    }
}

/// The unit tests of the URL parser hold the same for URLs that are mistyped.
#[test]
fn no_part_of_a_refused_password_is_printed() {
    let servers = [
        Server::with_args(&["--requirepass", "another"]),
        Server::start(),
        // A server that does not know a command quotes its arguments.
        Server::with_args(&[
            "--rename-command",
            "AUTH",
            "",
            "--rename-command",
            "HELLO",
            "",
        ]),
    ];
    let (journal, mut random) = (Journal::open(), fastrand::Rng::with_seed(11));
    let mut printed = String::new();
    for server in servers.iter().cycle().take(60) {
        let marks = [
            " ", "'", "`", "\r\n", "@", "/", "?", "=", "&", "%", "é", "\"",
        ];
        let password: String = (0..random.usize(1..40))
            .map(|_| format!("Qzx{}", marks[random.usize(..marks.len())]))
            .collect();
        let encode = |byte: u8| match byte {
            b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let password: String = password.bytes().map(encode).collect();
        let (address, protocol) = (server.address(), random.u8(2..=3));
        printed += &complaint(patient(if random.bool() {
            format!("redis://ann:{password}@{address}?protocol={protocol}")
        } else {
            format!("redis://{address}?user=ann&password={password}&protocol={protocol}")
        }));
    }
    printed += &journal.text().to_lowercase();
    assert!(!printed.contains("qzx"), "{printed}");
}

#[test]
fn an_ignored_setting_is_logged_once() {
    let (server, journal) = (Server::start(), Journal::open());
    let limiter = limiter(patient(server.url() + "?min_idle_conns=4"), 10);
    take_shared(&limiter, "ann");
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    left_once_reachable(&limiter, "ann");
    let count = || journal.text().matches("ignores `min_idle_conns`").count();
    wait_until("it is logged", || count() > 0);
    assert_eq!(count(), 1);
}
