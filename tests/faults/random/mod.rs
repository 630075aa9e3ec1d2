//! Several processes call while Redis suffers random faults, and a checker reads their history.
//!
//! Each fault strikes once. `FAULT_SECONDS` keeps the run going for that long, and `FAULT_SEED`
//! picks another order of faults and calls.

mod budget;
mod fault;
mod history;
mod worker;

use std::env;
use std::time::{Duration, Instant};

use test_servers::{Proxy, Server};

use self::fault::Fault;
use self::history::History;
use self::worker::Worker;

const WORKERS: u64 = 3;

#[test]
fn nothing_is_over_the_limit_under_random_faults() {
    if let Some(orders) = worker::Orders::received() {
        return orders.carry_out();
    }
    let seed = setting("FAULT_SEED").unwrap_or(1);
    let end = Instant::now() + Duration::from_secs(setting("FAULT_SECONDS").unwrap_or(0));
    println!("FAULT_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);

    let mut server = Server::start();
    let proxy = Proxy::start(&server);
    let workers: Vec<_> = (0..WORKERS)
        .map(|_| Worker::spawn(&proxy.url(), random.u64(..)))
        .collect();

    let mut history = History::default();
    loop {
        let mut faults = Fault::ALL;
        random.shuffle(&mut faults);
        for fault in faults {
            wait_for_traffic(&server);
            std::thread::sleep(Duration::from_millis(random.u64(200..700)));
            assert_every_key_expires(&server);
            let length = Duration::from_millis(random.u64(50..600));
            history
                .losses
                .extend(fault.strike(&mut server, &proxy, length));
        }
        if Instant::now() >= end {
            break;
        }
    }

    history
        .calls
        .extend(workers.into_iter().flat_map(Worker::finish));
    assert_every_key_expires(&server);
    println!("{history}");
    assert_eq!(history.violations(), [""; 0]);
    assert!(history.is_eventful(), "the run proves nothing");
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

fn wait_for_traffic(server: &Server) {
    let writes = || server.info("rdb_changes_since_last_save");
    let before = writes();
    test_servers::wait_until("the workers reach Redis", || writes() != before);
}

fn assert_every_key_expires(server: &Server) {
    if let Some(keyspace) = server.info("db0") {
        let counts: Vec<_> = keyspace.split([',', '=']).collect();
        assert!(
            matches!(counts[..], ["keys", keys, "expires", expiring, ..] if keys == expiring),
            "{keyspace}"
        );
    }
}
