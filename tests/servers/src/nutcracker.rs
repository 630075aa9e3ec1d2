//! twemproxy, which spreads keys over several servers and tells its clients nothing of them.

use std::fs;

use redis::{Client, RedisResult};
use tempfile::TempDir;

use crate::patience::{PATIENCE, wait_until};
use crate::port::Port;
use crate::process::Process;
use crate::program::Program;
use crate::server::{ATTEMPTS, Server};

/// A real twemproxy in front of real servers. It sends a script to the shard of its first key.
#[derive(Debug)]
pub struct Nutcracker {
    front: Front,
    shards: Vec<Server>,
}

#[derive(Debug)]
struct Front {
    process: Process,
    port: Port,
    _statistics_port: Port,
    directory: TempDir,
}

impl Nutcracker {
    /// Starts the servers and the proxy. With `hash_tags`, only the part of a key between braces
    /// picks its shard.
    pub fn start(shards: usize, hash_tags: bool) -> Self {
        let shards: Vec<_> = (0..shards).map(|_| Server::start()).collect();
        let mut log = String::new();
        for _ in 0..ATTEMPTS {
            let mut front = Front::spawn(&shards, hash_tags);
            wait_until("nutcracker answers or exits", || {
                front.process.has_exited() || front.ping().is_ok()
            });
            if !front.process.has_exited() {
                return Self { front, shards };
            }
            log = fs::read_to_string(front.directory.path().join("log")).unwrap_or_default();
        }
        panic!("nutcracker does not start:\n{log}");
    }

    /// The proxy's TCP port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.front.port.number
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        self.front.url()
    }

    /// The servers behind the proxy.
    pub fn shards(&self) -> &[Server] {
        &self.shards
    }

    /// One of them, to kill or restart.
    pub fn shard_mut(&mut self, index: usize) -> &mut Server {
        &mut self.shards[index]
    }
}

impl Front {
    fn spawn(shards: &[Server], hash_tags: bool) -> Self {
        let (port, statistics_port) = (Port::reserve(), Port::reserve());
        let directory = TempDir::with_prefix("nutcracker-").expect("cannot create a directory");
        let (config, log) = (directory.path().join("yml"), directory.path().join("log"));
        fs::write(&config, configuration(port.number, shards, hash_tags))
            .expect("cannot write the configuration");
        let args = [
            format!("--conf-file={}", config.display()),
            format!("--pid-file={}", directory.path().join("pid").display()),
            format!("--output={}", log.display()),
            format!("--stats-port={}", statistics_port.number),
            "--stats-addr=127.0.0.1".to_owned(),
        ];
        Self {
            process: Process::spawn(Program::Nutcracker, directory.path(), &log, &args),
            port,
            _statistics_port: statistics_port,
            directory,
        }
    }

    fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number)
    }

    fn ping(&self) -> RedisResult<()> {
        // twemproxy closes a connection that sends `CLIENT SETINFO`.
        let info = redis::IntoConnectionInfo::into_connection_info(self.url())?;
        let quiet = info.redis_settings().clone().set_skip_set_lib_name();
        let mut connection = Client::open(info.set_redis_settings(quiet))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        redis::cmd("PING").exec(&mut connection)
    }
}

fn configuration(port: u16, shards: &[Server], hash_tags: bool) -> String {
    let mut text = format!("limits:\n  listen: 127.0.0.1:{port}\n  redis: true\n");
    if hash_tags {
        text += "  hash_tag: \"{}\"\n";
    }
    text += "  servers:\n";
    for (index, shard) in shards.iter().enumerate() {
        // Named, so that a key's shard does not depend on the ports of this run.
        text += &format!("    - {}:1 shard{index}\n", shard.address());
    }
    text
}
