//! The Redis that a scenario runs on, and what it has spent.

use std::slice;
use std::time::{Duration, Instant};

use redis::{InfoDict, Value};
use test_servers::{Cluster, Proxy, Server};

use crate::job::wall_clock;

#[derive(Clone, Copy, Debug)]
pub enum Topology {
    InProcess,
    Single,
    /// A server that notes how long its slower scripts take.
    SlowLogged,
    Cluster,
    /// A server that accepts connections and never answers.
    Frozen,
}

pub enum Store {
    InProcess,
    Single(Server),
    Cluster(Cluster),
    Frozen(Server),
}

/// The counters of all the store's nodes, added up.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub at: Instant,
    /// The same moment on the clock that the workers share.
    pub wall_clock: f64,
    pub cpu_seconds: f64,
    pub scripts: f64,
    pub script_seconds: f64,
    pub used_bytes: f64,
    pub keys: f64,
    /// The size of one of our keys, and its members if it is a log.
    pub key_bytes: f64,
    pub key_entries: f64,
    /// In seconds, since the last reading.
    pub longest_script: f64,
}

impl Store {
    pub fn start(topology: Topology) -> Self {
        match topology {
            Topology::InProcess => Self::InProcess,
            Topology::Single => Self::Single(Server::start()),
            Topology::SlowLogged => Self::Single(Server::with_args(&[
                "--slowlog-log-slower-than",
                "50",
                "--slowlog-max-len",
                "1000000",
            ])),
            Topology::Cluster => Self::Cluster(Cluster::start()),
            Topology::Frozen => {
                let server = Server::start();
                server.freeze();
                Self::Frozen(server)
            }
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::InProcess => "memory://".to_owned(),
            Self::Single(server) | Self::Frozen(server) => server.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    /// A link to the server that delays each direction by half of `round_trip`.
    pub fn link(&self, round_trip: Duration) -> Proxy {
        let Self::Single(server) = self else {
            panic!("only a single server can be put at a distance");
        };
        let link = Proxy::start(server);
        link.set_round_trip(round_trip);
        link
    }

    pub fn clear(&self) {
        for node in self.answering() {
            node.run(&["FLUSHALL", "SYNC"]);
        }
    }

    pub fn read(&self) -> Reading {
        let mut reading = Reading {
            at: Instant::now(),
            wall_clock: wall_clock(),
            cpu_seconds: 0.0,
            scripts: 0.0,
            script_seconds: 0.0,
            used_bytes: 0.0,
            keys: 0.0,
            key_bytes: 0.0,
            key_entries: 0.0,
            longest_script: 0.0,
        };
        for node in self.answering() {
            let info: InfoDict = node.query(&["INFO", "cpu", "memory", "commandstats", "keyspace"]);
            let number = |field| info.get::<f64>(field).unwrap_or_default();
            // These lines look like `calls=12,usec=34`, and are absent until there is one to count.
            let part = |field, at| {
                let line = info.get::<String>(field)?;
                line.split(['=', ',']).nth(at)?.parse::<f64>().ok()
            };
            let count = |field| part(field, 1).unwrap_or_default();
            reading.script_seconds += part("cmdstat_evalsha", 3).unwrap_or_default() / 1e6;
            reading.cpu_seconds += number("used_cpu_user") + number("used_cpu_sys");
            reading.scripts += count("cmdstat_evalsha") + count("cmdstat_eval");
            reading.used_bytes += number("used_memory");
            reading.keys += count("db0");
            (reading.key_bytes, reading.key_entries) = size_of_a_key(node).unwrap_or_default();
            reading.longest_script = reading.longest_script.max(take_longest_script(node));
        }
        reading
    }

    /// It looks at every key, which would be work for Redis in the middle of a measurement.
    pub fn control_bytes(&self) -> f64 {
        let of_node = |node: &Server| -> f64 {
            let size =
                |key: &String| node.query::<Option<f64>>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
            control_keys(node).iter().filter_map(size).sum()
        };
        self.answering().iter().map(of_node).sum()
    }

    fn answering(&self) -> &[Server] {
        match self {
            Self::InProcess | Self::Frozen(_) => &[],
            Self::Single(server) => slice::from_ref(server),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }
}

pub fn control_keys(node: &Server) -> Vec<String> {
    node.query(&["KEYS", "*:{control}:*"])
}

/// In bytes and in entries.
fn size_of_a_key(node: &Server) -> Option<(f64, f64)> {
    let (_, keys): (u64, Vec<String>) =
        node.query(&["SCAN", "0", "MATCH", "*:v1:*", "COUNT", "99"]);
    let key = keys.first()?;
    let bytes = node.query::<Option<f64>>(&["MEMORY", "USAGE", key, "SAMPLES", "0"])?;
    let is_log = node.query::<String>(&["TYPE", key]) == "zset";
    let entries = is_log.then(|| node.query(&["ZCARD", key]));
    Some((bytes, entries.unwrap_or(1.0)))
}

/// Empties the slow log.
fn take_longest_script(node: &Server) -> f64 {
    let log: Vec<Vec<Value>> = node.query(&["SLOWLOG", "GET", "-1"]);
    node.run(&["SLOWLOG", "RESET"]);
    let micros = log.iter().filter_map(|entry| match entry.as_slice() {
        [_, _, Value::Int(micros), Value::Array(command), ..] => {
            let Value::BulkString(name) = command.first()? else {
                return None;
            };
            let is_script = name.to_ascii_uppercase().starts_with(b"EVAL");
            is_script.then_some(*micros)
        }
        _ => None,
    });
    micros.max().unwrap_or(0) as f64 / 1e6
}
