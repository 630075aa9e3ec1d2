//! The Redis that a scenario runs on, and what it has spent.

use std::slice;
use std::time::Instant;

use redis::InfoDict;
use test_servers::{Cluster, Server};

#[derive(Clone, Copy, Debug)]
pub enum Topology {
    InProcess,
    Single,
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
    pub cpu_seconds: f64,
    pub scripts: f64,
    pub used_bytes: f64,
    pub keys: f64,
    /// The size of one key, picked at random.
    pub key_bytes: f64,
}

impl Store {
    pub fn start(topology: Topology) -> Self {
        match topology {
            Topology::InProcess => Self::InProcess,
            Topology::Single => Self::Single(Server::start()),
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

    pub fn clear(&self) {
        for node in self.answering() {
            node.run(&["FLUSHALL", "SYNC"]);
        }
    }

    pub fn read(&self) -> Reading {
        let mut reading = Reading {
            at: Instant::now(),
            cpu_seconds: 0.0,
            scripts: 0.0,
            used_bytes: 0.0,
            keys: 0.0,
            key_bytes: 0.0,
        };
        for node in self.answering() {
            let info: InfoDict = node.query(&["INFO", "cpu", "memory", "commandstats", "keyspace"]);
            let number = |field| info.get::<f64>(field).unwrap_or_default();
            // These lines look like `calls=12,usec=34`, and are absent until there is one to count.
            let first_count = |field| {
                let line = info.get::<String>(field)?;
                line.split(['=', ',']).nth(1)?.parse::<f64>().ok()
            };
            let count = |field| first_count(field).unwrap_or_default();
            reading.cpu_seconds += number("used_cpu_user") + number("used_cpu_sys");
            reading.scripts += count("cmdstat_evalsha") + count("cmdstat_eval");
            reading.used_bytes += number("used_memory");
            reading.keys += count("db0");
            reading.key_bytes = size_of_a_key(node).unwrap_or_default();
        }
        reading
    }

    fn answering(&self) -> &[Server] {
        match self {
            Self::InProcess | Self::Frozen(_) => &[],
            Self::Single(server) => slice::from_ref(server),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }
}

fn size_of_a_key(node: &Server) -> Option<f64> {
    let key = node.query::<Option<String>>(&["RANDOMKEY"])?;
    node.query(&["MEMORY", "USAGE", &key, "SAMPLES", "0"])
}
