//! The production script, under a prelude that tells it the time.

use std::collections::HashMap;

use redis::{Arg, Connection, FromRedisValue, ToRedisArgs};
use test_servers::Server;

use crate::model::operation::{Action, Answer, Answers, Charge, Operation};
use crate::model::time::Micros;
use crate::store::redis::script::{Position, Reply, Request};

/// Shadows `redis`, to answer `TIME` and to note each expiry, which Redis 6.2 cannot tell exactly.
const PRELUDE: &str = "
local real, ARGV = redis, { unpack(ARGV) }
local micros = table.remove(ARGV)
local time = { table.remove(ARGV), micros }
local redis = { pcall = real.pcall, call = function(command, ...)
  if command == 'TIME' then return time end
  if command == 'SET' or command == 'PEXPIREAT' then
    real.call('HSET', 'expiries', (...), select(-1, ...))
  end
  return real.call(command, ...)
end }
";

/// Each value, with its key.
#[derive(Default)]
pub struct Snapshot(Vec<(Vec<u8>, Vec<u8>)>);

pub struct TimedRedis {
    connection: Connection,
    /// The hash of each script, behind the prelude.
    hashes: HashMap<&'static str, String>,
    seed: u64,
    _server: Server,
}

impl TimedRedis {
    pub fn start() -> Self {
        let server = Server::start();
        Self {
            connection: server.connection(),
            hashes: HashMap::new(),
            seed: 0,
            _server: server,
        }
    }

    /// Runs the operations as one batch, which must put none of them off.
    pub fn run(&mut self, now: Micros, operations: &[Operation]) -> Vec<(Position, Answers)> {
        let replies = self.try_run(now, operations).into_iter();
        replies
            .map(|(position, answers)| (position, answers.unwrap()))
            .collect()
    }

    pub fn try_run(
        &mut self,
        now: Micros,
        operations: &[Operation],
    ) -> Vec<(Position, Option<Answers>)> {
        let mut request = Request::default();
        let positions: Vec<_> = operations
            .iter()
            .map(|operation| request.add(operation, 1))
            .collect();
        self.seed += 1_000;
        let command = request.command(false, "ratelimit", self.seed, now);
        let arguments = command
            .args_iter()
            .skip(2)
            .filter_map(|argument| match argument {
                Arg::Simple(bytes) => Some(bytes),
                _ => None,
            });
        let reply: Vec<u8> = self.eval(now, ratelimit_lua::SCRIPT, Vec::from_iter(arguments));
        let reply = Reply::new(&reply, &request).unwrap();
        (positions.into_iter().zip(operations))
            .map(|(position, operation)| (position, reply.answers(position, operation)))
            .collect()
    }

    /// `arguments` start with the number of keys.
    pub fn eval<T: FromRedisValue>(
        &mut self,
        now: Micros,
        script: &'static str,
        arguments: impl ToRedisArgs,
    ) -> T {
        let hash = self.hashes.entry(script).or_insert_with(|| {
            let mut load = redis::cmd("SCRIPT");
            load.arg("LOAD")
                .arg(format!("{PRELUDE}{script}"))
                .query(&mut self.connection)
                .unwrap()
        });
        let mut command = redis::cmd("EVALSHA");
        command
            .arg(&*hash)
            .arg(arguments)
            .arg(now.0 / 1_000_000)
            .arg(now.0 % 1_000_000);
        command.query(&mut self.connection).unwrap()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let keys: Vec<Vec<u8>> = self.query("KEYS", &[b"*"]);
        Snapshot(
            keys.into_iter()
                .map(|key| (self.query("DUMP", &[&key]), key))
                .collect(),
        )
    }

    pub fn roll_back(&mut self, snapshot: &Snapshot) {
        self.query::<()>("FLUSHALL", &[]);
        (snapshot.0.iter()).for_each(|(value, key)| self.query("RESTORE", &[key, b"0", value]));
    }

    pub fn one(&mut self, now: Micros, action: Action, charge: &Charge) -> Answer {
        self.run(now, &[Operation::single(action, *charge)])[0].1[0]
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &str, arguments: &[&[u8]]) -> T {
        redis::cmd(command)
            .arg(arguments)
            .query(&mut self.connection)
            .unwrap()
    }

    /// When the budget's key expires, if it exists.
    pub fn expiry(&mut self, charge: &Charge) -> Option<Micros> {
        let key = key_of(charge);
        match self.query::<i64>("PTTL", &[key.as_bytes()]) {
            -2 => None,
            -1 => panic!("{key} has no expiry"),
            _ => Some(Micros::from_millis(
                self.query("HGET", &[b"expiries", key.as_bytes()]),
            )),
        }
    }
}

pub fn key_of(charge: &Charge) -> String {
    let mut key = String::new();
    charge.budget.write_redis_key("ratelimit", &mut key);
    key
}
