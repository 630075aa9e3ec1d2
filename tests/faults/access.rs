//! Passwords, permissions, databases and sockets.

use ratelimit_runtime::{
    Algorithm, Config, DecidedBy, Limiter, OnOutage, Quota, Runtime, acquire_all_blocking,
};
use test_servers::{Server, wait_until};

use crate::caller::*;
use crate::journal::Journal;

/// The manual's `ACL SETUSER` line for a single server, which makes `limiter` with `PASSWORD`.
pub fn documented_user() -> Vec<&'static str> {
    documented_command("ACL SETUSER limiter on")
}

/// The words of the manual's line that begins with `start`.
pub fn documented_command(start: &str) -> Vec<&'static str> {
    let mut lines = include_str!("../../docs/operations.md").lines();
    let line = lines.find(|line| line.starts_with(start));
    line.expect("the manual has the line").split(' ').collect()
}

/// Runs every operation on every algorithm, and checks that Redis did each.
pub fn exercise(runtime: &Runtime) {
    use Algorithm::*;
    runtime.ping_blocking().unwrap();
    for algorithm in [Counter, FixedWindow, SlidingLog, SlidingWindow, TokenBucket] {
        let quota = Quota::new(10, DEADLINE * 86_400 * 366).algorithm(algorithm);
        let limiter = Limiter::new("api", quota).with_runtime(runtime);
        let left = |key| limiter.peek_blocking(key).unwrap().remaining();

        let stack = [limiter.claim("ann"), limiter.claim("bob")];
        for (permit, actual) in acquire_all_blocking(stack).unwrap().into_iter().zip([0, 3]) {
            assert_eq!(permit.decided_by(), DecidedBy::Redis);
            permit.settle(actual);
        }
        assert_eq!((left("ann"), left("bob")), (10, 7), "{algorithm:?}");
        limiter.pause_blocking("bob", 60 * DEADLINE).unwrap();
        limiter.resume_blocking("bob").unwrap();
        limiter.reset_blocking("bob").unwrap();
        assert_eq!(take_shared(&limiter, "bob"), 9);
    }
}

#[test]
fn a_password_may_hold_any_character() {
    let server = Server::with_args(&["--requirepass", "p@ss/w:rd,#?% é"]);
    for user in ["", "default"] {
        let password = "p%40ss%2Fw%3Ard%2C%23%3F%25%20%C3%A9";
        let url = format!("redis://{user}:{password}@{}", server.address());
        assert_eq!(take_shared(&limiter(patient(url), 10), user), 9);
    }
}

#[test]
fn a_wrong_or_missing_password_is_named() {
    let server = Server::with_args(&["--requirepass", "right"]);
    for credentials in ["", ":wrong@", "nobody:right@"] {
        let url = format!("redis://{credentials}{}", server.address());
        assert_mentions(&complaint(patient(url)), "password");
    }
}

#[test]
fn a_wrong_password_is_logged_once_and_not_held_against_the_server() {
    let server = Server::with_args(&["--requirepass", "old"]);
    let journal = Journal::open();
    let limiter = limiter(patient(format!("redis://:new@{}", server.address())), 100);
    for _ in 0..20 {
        take_in_outage(&limiter, "ann");
    }
    journal.assert_one_outage(&server.url(), "password");

    server.run(&["ACL", "SETUSER", "default", ">new"]);
    wait_until("Redis is charged for the outage", || {
        left_once_reachable(&limiter, "ann") == 80
    });
}

#[test]
fn the_documented_permissions_are_enough() {
    let server = Server::start();
    server.run(&documented_user());
    let url = format!("redis://limiter:PASSWORD@{}/2", server.address());
    exercise(&runtime(patient(url)));
}

#[test]
fn ping_names_any_documented_permission_that_is_missing() {
    let server = Server::start();
    let user = documented_user();
    let url = format!("redis://limiter:PASSWORD@{}/2", server.address());
    for needed in user.iter().filter(|rule| rule.starts_with(['+', '~'])) {
        let lacking: Vec<_> = user.iter().copied().filter(|rule| rule != needed).collect();
        server.run(&["ACL", "DELUSER", "limiter"]);
        server.run(&lacking);
        println!("without {needed}");
        assert_mentions(&complaint(patient(&url)), "permission");
        let keyspace = server.info("db2").unwrap_or("keys=0,expires=0".into());
        let counts: Vec<_> = keyspace.split([',', '=']).collect();
        assert_eq!(counts[1], counts[3], "a key has no expiry: {keyspace}");
    }
}

#[test]
fn a_database_number_keeps_budgets_apart_across_reconnections() {
    let server = Server::start();
    let [zero, three] = [0, 3].map(|db| limiter(patient(format!("{}/{db}", server.url())), 10));
    assert_eq!(take_shared(&three, "ann"), 9);
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(left_once_reachable(&three, "ann"), 9);
    assert_eq!(left_once_reachable(&zero, "ann"), 10);
    assert!(server.info("db3").is_some());
}

#[test]
fn a_database_that_does_not_exist_is_named() {
    let server = Server::start();
    let url = format!("{}/99", server.url());
    assert_mentions(&complaint(patient(url)), "db index");
}

#[test]
fn a_unix_socket_takes_its_password_and_database_from_the_query() {
    let server = Server::with_args(&["--requirepass", "sesame"]);
    for (scheme, left) in [("unix", 9), ("redis+unix", 8)] {
        let url = format!("{scheme}://{}?pass=sesame&db=4", server.socket().display());
        assert_eq!(take_shared(&limiter(patient(url), 10), "ann"), left);
    }
    assert!(server.info("db4").is_some());
}

#[test]
fn resp3_works() {
    let server = Server::start();
    exercise(&runtime(patient(format!(
        "{}?protocol=resp3",
        server.url()
    ))));
}

#[cfg(not(feature = "tls"))]
#[test]
fn a_url_whose_feature_is_off_names_the_feature() {
    let server = Server::start();
    for scheme in ["rediss", "rediss+cluster", "rediss+sentinel"] {
        let path = if scheme.ends_with("sentinel") {
            "/limits"
        } else {
            ""
        };
        let error = Runtime::new(format!("{scheme}://{}{path}", server.address())).unwrap_err();
        assert_mentions(&error.to_string(), "`tls`");
    }
}

#[test]
fn secrets_never_print() {
    const SECRET: &str = "hunter2";
    let server = Server::with_args(&["--requirepass", "another"]);
    // A server that does not know a command quotes its arguments.
    let without_auth = Server::with_args(&["--rename-command", "AUTH", ""]);
    let (address, socket) = (server.address(), server.socket());
    let journal = Journal::open();
    let mut printed = String::new();
    for url in [
        format!("redis://:{SECRET}@{address}"),
        format!("redis://:{SECRET}@{}", without_auth.address()),
        format!("redis://user:{SECRET}@{address}/1?protocol=resp3"),
        format!("redis+unix://{}?pass={SECRET}", socket.display()),
        format!("redis+cluster://:{SECRET}@{address},{address}"),
        format!("redis+sentinel://:{SECRET}@{address}/limits?sentinel_password={SECRET}"),
        format!("redis://:{SECRET}@{address}/not-a-number"),
        format!("redis://:{SECRET}/unescaped@{address}"),
        format!("redis://{address}?password={SECRET}"),
        format!("reddis://:{SECRET}@{address}"),
        format!(":{SECRET}@{address}"),
    ] {
        let config = Config::new(url).on_outage(OnOutage::Deny);
        printed += &format!("{config:?}\n");
        match Runtime::new(config) {
            Err(error) => printed += &format!("{error} {error:?}\n"),
            Ok(runtime) => {
                let limiter = Limiter::new("api", Quota::per_hour(1)).with_runtime(&runtime);
                printed += &format!("{runtime:?} {limiter:?} {:?}\n", limiter.claim("ann"));
                let ping = runtime.ping_blocking().err();
                for error in ping
                    .into_iter()
                    .chain(limiter.acquire_blocking("ann").err())
                {
                    printed += &format!("{error} {error:?}\n");
                }
            }
        }
    }
    printed += &journal.text();
    assert_mentions(&printed, &address);
    let leaks: Vec<_> = printed
        .lines()
        .filter(|line| line.contains(SECRET))
        .collect();
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn a_command_that_the_server_has_disabled_is_named_with_the_fix() {
    for command in ["EVALSHA", "EVAL", "TIME", "ZADD", "SELECT", "AUTH"] {
        let server = Server::with_args(&["--rename-command", command, ""]);
        let login = if command == "AUTH" { ":sesame@" } else { "" };
        let complaint = complaint(patient(format!("redis://{login}{}/1", server.address())));
        for words in ["has disabled a command", &command.to_lowercase(), "enable"] {
            assert_mentions(&complaint, words);
        }
    }
}

#[test]
fn a_missing_permission_comes_with_the_fix() {
    let server = Server::start();
    let url = format!("redis://limiter:PASSWORD@{}", server.address());
    for (rule, words) in [
        ("-time", "time"),
        ("-eval", "eval"),
        ("resetkeys", "prefix"),
    ] {
        server.run(&documented_user());
        server.run(&["ACL", "SETUSER", "limiter", rule]);
        let complaint = complaint(patient(&url));
        assert_mentions(&complaint, words);
        assert_mentions(&complaint, "grant");
    }
}
