//! A fleet to look at, and the command to look with.

use std::process::Command;
use std::time::Duration;

use ratelimit_runtime::control::Control;
use ratelimit_runtime::{Config, Key, Limiter, OnOutage, Quota, Runtime};
use serde_json::Value;
use test_servers::wait_until;

pub const BINARY: &str = env!("CARGO_BIN_EXE_ratelimit");
pub const MANUAL: &str = include_str!("../../../docs/control.md");
pub const HOUR: Duration = Duration::from_secs(3_600);
/// What would change how the command behaves.
pub const VARIABLES: [&str; 3] = ["RATELIMIT_REDIS_URL", "REDIS_URL", "NO_COLOR"];

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> String {
        assert_eq!((self.code, &*self.out), (code, ""), "{self:?}");
        assert!(self.err.contains(message), "{self:?}");
        self.err
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// The arguments are parted by single spaces.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    for variable in VARIABLES {
        command.env_remove(variable);
    }
    command.args(arguments.split(' '));
    command
}

pub fn run(url: &str, arguments: &str) -> Output {
    Output::of(command(arguments).env("RATELIMIT_REDIS_URL", url))
}

/// One process of an application.
pub struct App {
    url: String,
    pub runtime: Runtime,
}

impl App {
    pub fn on(url: &str) -> Self {
        Self::with_prefix(url, "ratelimit")
    }

    pub fn with_prefix(url: &str, prefix: &str) -> Self {
        Self::with(url, Config::new(url).prefix(prefix))
    }

    pub fn with(url: &str, config: Config) -> Self {
        let config = config.on_outage(OnOutage::Deny);
        let config = config.timeout(Duration::from_secs(30));
        Self {
            url: url.to_owned(),
            runtime: Runtime::new(config.remember_denials(false).control(true)).unwrap(),
        }
    }

    pub fn run(&self, arguments: &str) -> Output {
        run(&self.url, arguments)
    }

    /// A change waits only so long, and a busy machine may take longer to obey it.
    #[track_caller]
    pub fn change(&self, arguments: &str) -> String {
        let output = self.run(arguments).ok();
        (0..2).for_each(|_| self.runtime.flush_blocking().unwrap());
        output
    }

    /// A limit of so many an hour, which the subject `first` has called once.
    pub fn limit(&self, name: &'static str, permits: u64) -> Limiter {
        self.met(Limiter::new(name, Quota::per_hour(permits)), "first")
    }

    pub fn met<S>(&self, limiter: Limiter, key: impl Key<S> + Copy) -> Limiter {
        let limiter = limiter.with_runtime(&self.runtime);
        limiter.acquire_blocking(key).unwrap();
        let name = limiter.peek_blocking(key).unwrap().name().to_owned();
        let control = Control::new().with_runtime(&self.runtime);
        wait_until("the limit has been reported", || {
            (0..2).for_each(|_| self.runtime.flush_blocking().unwrap());
            let limits = control.fleet_blocking(HOUR).unwrap().limits;
            limits.iter().any(|limit| limit.name == name)
        });
        limiter
    }
}

pub fn admitted<S>(limiter: &Limiter, key: impl Key<S> + Copy, calls: usize) -> usize {
    let passes = |_: &usize| limiter.acquire_blocking(key).is_ok();
    (0..calls).filter(passes).count()
}

/// The first line that starts with `start`, with one space between its words.
#[track_caller]
pub fn row(table: &str, start: &str) -> String {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let row = table
        .lines()
        .map(squeeze)
        .find(|row| row.starts_with(start));
    row.unwrap_or_else(|| panic!("no row starts with {start:?} in\n{table}"))
}
