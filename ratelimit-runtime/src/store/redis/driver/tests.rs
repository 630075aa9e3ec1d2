//! What the store relies on and no public call shows, against real servers.

use std::sync::mpsc;

use once_cell::sync::Lazy;
use pollster::block_on;
use redis::Value;
use test_servers::{Nutcracker, Server};

use super::*;
use crate::store::redis::command::Script;
use crate::store::redis::endpoint::Endpoint;

const TIMEOUT: Micros = Micros::from_millis(30_000);

static ECHO: Lazy<Script> = Lazy::new(|| Script::new("return ARGV[1]"));
static BROKEN: Lazy<Script> = Lazy::new(|| Script::new("return redis.call('NO-SUCH-COMMAND')"));

fn driver(url: &str, reclaim: impl Fn(Operation) + Send + Sync + 'static) -> Driver {
    let Ok(Endpoint::Redis(servers)) = url.parse() else {
        panic!("not the URL of a server");
    };
    let options = Options {
        reads_when_full: false,
        prefix: "test".to_owned(),
        timeout: TIMEOUT,
        connect_timeout: TIMEOUT,
        queue_capacity: 1_000,
    };
    let hooks = Hooks {
        reclaim: Box::new(reclaim),
        connected: Box::new(drop),
    };
    Driver::start(*servers, options, SteadyClock::start(), hooks)
}

fn take(driver: &Driver) -> Member {
    let call = Operation::single(Action::Take, ping_charge(7, Algorithm::Counter).costing(1));
    let now = driver.settings.clock.now();
    driver.ask(call, now, now + TIMEOUT)
}

/// Makes a call whose caller leaves while the server has it.
fn abandon_a_call(driver: &Driver, server: &Server) {
    block_on(driver.ping()).unwrap();
    server.run(&["CLIENT", "PAUSE", "30000", "WRITE"]);
    let outcome = take(driver);
    test_servers::wait_until("the server has the call", || {
        server.info("blocked_clients").as_deref() == Some("1")
    });
    drop(outcome);
    server.run(&["CLIENT", "UNPAUSE"]);
}

fn run_script(driver: &Driver, script: &'static Script, tag: u32) -> Result<Value, Failure> {
    let command = Command::Script {
        script,
        keys: vec![format!("test:{{{tag}}}:a")],
        arguments: vec![b"\0text".to_vec()],
    };
    block_on(driver.ask_node(String::new(), command)).value
}

fn assert_scripts_run(driver: &Driver) {
    for tag in 0..20 {
        let value = run_script(driver, &ECHO, tag).unwrap();
        assert_eq!(value, Value::BulkString(b"\0text".to_vec()));
    }
}

#[test]
fn a_drain_waits_until_an_abandoned_grant_is_reclaimed() {
    let server = Server::start();
    let (sender, refunds) = mpsc::channel();
    let driver = driver(&server.url(), move |refund| drop(sender.send(refund)));
    block_on(driver.drain());
    assert!(driver.inbox.get().is_none());

    abandon_a_call(&driver, &server);
    block_on(driver.drain());
    let refund = refunds.try_recv().unwrap();
    assert!(matches!(refund.action, Action::Refund { amount: 1, .. }));
}

#[test]
fn a_task_that_panics_starts_again() {
    let server = Server::start();
    let driver = driver(&server.url(), |_| panic!("on purpose"));
    abandon_a_call(&driver, &server);
    let meanwhile = block_on(take(&driver));
    assert!(matches!(meanwhile, Ok(_) | Err(Failure::Overloaded(_))));
    block_on(driver.drain());
    assert!(block_on(take(&driver)).is_ok());
}

#[test]
fn a_debt_that_is_in_flight_when_the_task_panics_may_have_run() {
    let debt = Operation::single(Action::Owe, ping_charge(7, Algorithm::Counter).costing(1));
    let (sender, outcome) = mpsc::channel();
    let mut job = Job::in_background(debt, Micros::ZERO, TIMEOUT, move |one| {
        drop(sender.send(one))
    });
    job.is_sent = true;
    let task = std::thread::spawn(move || {
        let _in_flight = job;
        panic!("on purpose");
    });
    assert!(task.join().is_err());
    assert!(outcome.recv().unwrap().unwrap_err().may_have_run());
}

#[test]
fn a_script_that_fails_is_no_outage() {
    let server = Server::start();
    let driver = driver(&server.url(), drop);
    for _ in 0..10 {
        assert!(run_script(&driver, &BROKEN, 0).is_err());
        assert!(driver.known().outage.load().is_none());
    }
    let connections = server.info("total_connections_received").unwrap();
    assert_scripts_run(&driver);
    assert!(connections.parse::<u32>().unwrap() < 10);
}

#[cfg(feature = "cluster")]
#[test]
fn on_a_cluster_a_script_finds_its_slot_and_a_command_every_primary() {
    let cluster = test_servers::Cluster::start();
    for url in [cluster.url(), cluster.nodes()[0].url()] {
        let driver = driver(&url, drop);
        assert_scripts_run(&driver);
        let replies = block_on(driver.inspect(redis::cmd("DBSIZE")));
        assert_eq!(replies.len(), 3);
        for node in cluster.nodes() {
            let is_its = |reply: &NodeReply| reply.node == node.address() && reply.value.is_ok();
            assert!(replies.iter().any(is_its));
        }
        assert_eq!(driver.settings.topology(), Some(Topology::Cluster));
    }
}

#[test]
fn a_proxy_runs_scripts_and_is_sent_no_command_that_would_make_it_hang_up() {
    let proxy = Nutcracker::start(3, true);
    let driver = driver(&proxy.url(), drop);
    assert_scripts_run(&driver);
    let replies = block_on(driver.inspect(redis::cmd("INFO")));
    assert!(matches!(&replies[0].value, Err(Failure::Outage(fault)) if !fault.may_have_run));
}
