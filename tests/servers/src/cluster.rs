//! A Redis Cluster of three primaries.

use redis::Value;

use crate::patience::wait_until;
use crate::server::Server;

const PRIMARIES: usize = 3;
const SLOTS: usize = 16_384;

/// Three primaries that share the slots evenly, and any replicas added later.
///
/// Nodes are known by their index. The cluster keeps serving the slots it has when a node dies.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Server>,
    ids: Vec<String>,
    args: Vec<String>,
}

impl Cluster {
    /// Starts the primaries and waits until each serves its slots, which takes about two seconds.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts a cluster with more command-line arguments for each node.
    pub fn with_args(args: &[&str]) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            ids: Vec::new(),
            args: args.iter().map(ToString::to_string).collect(),
        };
        for index in 0..PRIMARIES {
            let node = cluster.start_node();
            // Distinct epochs, or the nodes would spend their first moments settling a tie.
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            let share = SLOTS * index / PRIMARIES..SLOTS * (index + 1) / PRIMARIES;
            let slots: Vec<String> = share.map(|slot| slot.to_string()).collect();
            let mut command = vec!["CLUSTER", "ADDSLOTS"];
            command.extend(slots.iter().map(String::as_str));
            node.run(&command);
            cluster.join(node);
        }
        cluster.wait_until_formed();
        cluster
    }

    /// `redis+cluster://` with the first three nodes as seeds.
    pub fn url(&self) -> String {
        let seeds: Vec<_> = self.nodes[..PRIMARIES]
            .iter()
            .map(Server::address)
            .collect();
        format!("{}+cluster://{}", self.nodes[0].scheme(), seeds.join(","))
    }

    /// Every node, the three original primaries first.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// One node, to kill or restart.
    pub fn node_mut(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }

    /// The slot that `key` hashes to.
    pub fn slot_of(&self, key: &str) -> u16 {
        let node = self.running().next().expect("every node is down");
        node.query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The node that was given `slot` at the start.
    pub fn first_owner(slot: u16) -> usize {
        (1..PRIMARIES)
            .filter(|index| usize::from(slot) >= SLOTS * index / PRIMARIES)
            .count()
    }

    /// Adds a replica of `primary`, waits until it is in step, and returns its index.
    pub fn add_replica(&mut self, primary: usize) -> usize {
        self.join(self.start_node());
        self.wait_until_formed();
        let index = self.nodes.len() - 1;
        let replica = &self.nodes[index];
        replica.run(&["CLUSTER", "REPLICATE", &self.ids[primary]]);
        replica.wait_until_in_step_with(&self.nodes[primary]);
        // A node votes only for what it knows to be a replica.
        let role = format!("slave {}", self.ids[primary]);
        wait_until("every node knows the replica", || {
            self.running().all(|node| view(node).contains(&role))
        });
        index
    }

    /// Opens the migration of `slot`. Its keys stay where they are.
    pub fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        self.set_slot(to, slot, "IMPORTING", from);
        self.set_slot(from, slot, "MIGRATING", to);
    }

    /// Moves up to `count` keys of a slot whose migration is open, and says how many it found.
    pub fn migrate_keys(&self, slot: u16, from: usize, to: usize, count: usize) -> usize {
        let (source, port) = (&self.nodes[from], self.nodes[to].port().to_string());
        let (slot, count) = (slot.to_string(), count.to_string());
        let keys: Vec<String> = source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, &count]);
        for key in &keys {
            source.run(&["MIGRATE", "127.0.0.1", &port, key, "0", "30000"]);
        }
        keys.len()
    }

    /// Moves what is left of `slot`, and hands it over.
    pub fn finish_migration(&self, slot: u16, from: usize, to: usize) {
        while self.migrate_keys(slot, from, to, 100) > 0 {}
        self.set_slot(to, slot, "NODE", to);
        self.set_slot(from, slot, "NODE", to);
    }

    /// Waits until every running node knows that node `owner` serves `slot`.
    pub fn wait_until_owner_is(&self, slot: u16, owner: usize) {
        let slot = i64::from(slot);
        let names_owner = |range: &Vec<Value>| match &range[..] {
            [
                Value::Int(first),
                Value::Int(last),
                Value::Array(primary),
                ..,
            ] => {
                (*first..=*last).contains(&slot)
                    && primary[1] == Value::Int(self.nodes[owner].port().into())
            }
            _ => false,
        };
        wait_until("every node knows the slot's owner", || {
            self.running().all(|node| {
                let ranges: Vec<Vec<Value>> = node.query(&["CLUSTER", "SLOTS"]);
                ranges.iter().any(names_owner)
            })
        });
    }

    fn set_slot(&self, node: usize, slot: u16, state: &str, other: usize) {
        let slot = slot.to_string();
        self.nodes[node].run(&["CLUSTER", "SETSLOT", &slot, state, &self.ids[other]]);
    }

    fn start_node(&self) -> Server {
        let mut args = vec!["--cluster-enabled", "yes"];
        args.extend(["--cluster-require-full-coverage", "no"]);
        // A primary pings its replicas this often, and none may take over before the first ping.
        args.extend(["--repl-ping-replica-period", "1"]);
        args.extend(self.args.iter().map(String::as_str));
        Server::with_args(&args)
    }

    fn join(&mut self, node: Server) {
        // Meeting everyone is quicker than waiting for gossip.
        for other in &self.nodes {
            node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
        }
        self.ids.push(node.query(&["CLUSTER", "MYID"]));
        self.nodes.push(node);
    }

    fn wait_until_formed(&self) {
        for node in &self.nodes {
            wait_until("the cluster has formed", || {
                let (info, view) = (node.query::<String>(&["CLUSTER", "INFO"]), view(node));
                info.contains("cluster_state:ok")
                    && info.contains(&format!("cluster_slots_ok:{SLOTS}"))
                    && self.ids.iter().all(|id| view.contains(id))
            });
        }
    }

    fn running(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }
}

fn view(node: &Server) -> String {
    node.query(&["CLUSTER", "NODES"])
}
