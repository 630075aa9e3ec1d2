//! A primary and its replica, watched by a sentinel.

use crate::patience::wait_until;
use crate::server::Server;

/// Two servers, known by their index, and one sentinel that is a quorum by itself.
///
/// Server 0 starts as the primary.
#[derive(Debug)]
pub struct Sentinel {
    servers: [Server; 2],
    sentinel: Server,
}

impl Sentinel {
    /// The name under which the sentinel knows the primary.
    pub const SERVICE: &str = "limits";

    /// Starts all three, and waits until the sentinel could promote the replica.
    pub fn start() -> Self {
        Self::with_args(&[], &[])
    }

    /// Starts them with more command-line arguments for the two servers and for the sentinel.
    pub fn with_args(for_servers: &[&str], for_sentinel: &[&str]) -> Self {
        let password = for_servers
            .windows(2)
            .find_map(|pair| (pair[0] == "--requirepass").then_some(pair[1]));
        let args = [&["--masterauth", password.unwrap_or("")], for_servers].concat();
        let [primary, replica] = [(); 2].map(|()| Server::with_args(&args));
        // The sentinel learns of replicas when it first asks, and then only every ten seconds.
        replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
        replica.wait_until_in_step_with(&primary);

        let service = Self::SERVICE;
        let mut config = format!(
            "sentinel monitor {service} 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds {service} 3000\n\
             sentinel failover-timeout {service} 5000\n",
            primary.port()
        );
        if let Some(password) = password {
            config += &format!("sentinel auth-pass {service} {password}\n");
        }
        let group = Self {
            servers: [primary, replica],
            sentinel: Server::launch(&config, &[for_sentinel, &["--sentinel"]].concat()),
        };
        wait_until("the sentinel has heard from the replica", || {
            let replicas: Vec<Vec<String>> = group.ask("REPLICAS");
            let linked = |pair: &[String]| pair == ["master-link-status", "ok"];
            replicas.iter().any(|fields| fields.chunks(2).any(linked))
        });
        group
    }

    /// `redis+sentinel://SENTINEL/SERVICE`.
    pub fn url(&self) -> String {
        let (scheme, address) = (self.sentinel.scheme(), self.sentinel.address());
        format!("{scheme}+sentinel://{address}/{}", Self::SERVICE)
    }

    /// The two servers that hold data.
    pub fn servers(&self) -> &[Server; 2] {
        &self.servers
    }

    /// One of them, to kill or restart.
    pub fn server_mut(&mut self, index: usize) -> &mut Server {
        &mut self.servers[index]
    }

    /// The sentinel itself.
    pub fn sentinel(&self) -> &Server {
        &self.sentinel
    }

    /// The sentinel itself, to kill or restart.
    pub fn sentinel_mut(&mut self) -> &mut Server {
        &mut self.sentinel
    }

    /// Waits until the sentinel names server `index` as the primary.
    pub fn wait_until_primary_is(&self, index: usize) {
        wait_until("the sentinel names the new primary", || {
            let (_host, port): (String, u16) = self.ask("GET-MASTER-ADDR-BY-NAME");
            port == self.servers[index].port()
        });
    }

    /// Has the sentinel promote server `index`, and waits until the other one follows it.
    pub fn fail_over_to(&self, index: usize) {
        self.promote(index);
        self.servers[1 - index].wait_until_in_step_with(&self.servers[index]);
    }

    /// Has the sentinel promote server `index`. The other stays a primary for some seconds more.
    pub fn promote(&self, index: usize) {
        // The sentinel declines until it has fresh news of the replica.
        wait_until("the sentinel begins the failover", || {
            let mut failover = redis::cmd("SENTINEL");
            failover.arg("FAILOVER").arg(Self::SERVICE);
            failover.exec(&mut self.sentinel.connection()).is_ok()
        });
        self.wait_until_primary_is(index);
    }

    fn ask<T: redis::FromRedisValue>(&self, question: &str) -> T {
        self.sentinel.query(&["SENTINEL", question, Self::SERVICE])
    }
}
