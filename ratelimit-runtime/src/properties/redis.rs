//! The production script, under a prelude that tells it the time.

use redis::{Connection, FromRedisValue};
use test_servers::Server;

use crate::model::operation::{Action, Answer, Answers, Charge, Operation};
use crate::model::time::Micros;
use crate::store::redis::reply::Reply;
use crate::store::redis::script::{Position, Request, Source};

/// Shadows `redis`, to answer `TIME` and to note each expiry, which Redis 6.2 cannot tell exactly.
const PRELUDE: &str = "
local real = redis
local redis = { pcall = real.pcall, call = function(command, ...)
  if command == 'TIME' then return { ARGV[2], ARGV[3] } end
  if command == 'SET' or command == 'PEXPIREAT' then
    real.call('HSET', 'expiries', (...), select(-1, ...))
  end
  return real.call(command, ...)
end }
";

pub struct TimedRedis {
    connection: Connection,
    script: String,
    seed: u64,
    _server: Server,
}

impl TimedRedis {
    pub fn start() -> Self {
        let server = Server::start();
        let script = format!("{PRELUDE}{}", ratelimit_lua::SCRIPT);
        Self {
            connection: server.connection(),
            script,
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
            .map(|operation| request.add(operation))
            .collect();
        self.seed += 1_000;
        let mut command = request.command(Source::Text(&self.script), "ratelimit", self.seed, now);
        command.arg(now.0 / 1_000_000).arg(now.0 % 1_000_000);
        let reply = Reply::new(
            command.query(&mut self.connection).unwrap(),
            request.records(),
        )
        .unwrap();
        (positions.into_iter().zip(operations))
            .map(|(position, operation)| (position, reply.answers(position, operation)))
            .collect()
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
