//! One Redis server.

use std::fs;
use std::path::PathBuf;

use redis::{Client, Connection, FromRedisValue, InfoDict, RedisResult};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::patience::{PATIENCE, wait_until};
use crate::port::Port;
use crate::process::Process;
use crate::program::Program;

/// How often to try again when a stranger takes the port between our check and the server's bind.
pub(crate) const ATTEMPTS: usize = 5;

/// A Redis server that listens on loopback only, persists nothing, and stops when dropped.
#[derive(Debug)]
pub struct Server {
    program: Program,
    process: Option<Process>,
    args: Vec<String>,
    port: Port,
    directory: TempDir,
}

impl Server {
    /// Starts a server and waits until it answers.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts a server with more command-line arguments, such as `["--maxmemory", "1mb"]`.
    pub fn with_args(args: &[&str]) -> Self {
        Self::launch("", args)
    }

    /// Starts Kvrocks in place of Redis. It keeps its data on disk, so through a restart too, and
    /// has only some of Redis's `INFO` fields and settings.
    pub fn kvrocks() -> Self {
        Self::launch_program(Program::Kvrocks, "", &[])
    }

    /// Starts a server from the text of a configuration file, and arguments.
    pub(crate) fn launch(config: &str, args: &[&str]) -> Self {
        Self::launch_program(Program::Redis, config, args)
    }

    fn launch_program(program: Program, config: &str, args: &[&str]) -> Self {
        let mut log = String::new();
        for _ in 0..ATTEMPTS {
            let mut server = Self {
                program,
                process: None,
                args: args.iter().map(ToString::to_string).collect(),
                port: Port::reserve(),
                directory: TempDir::with_prefix("redis-").expect("cannot create a directory"),
            };
            fs::write(server.file("redis.conf"), config).expect("cannot write redis.conf");
            if server.spawn() {
                return server;
            }
            log = server.log();
        }
        panic!("the server does not start:\n{log}");
    }

    /// The TCP port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// `redis://127.0.0.1:PORT`, or `rediss://` if the server was given a certificate.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme(), self.address())
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.uses_tls() { "rediss" } else { "redis" }
    }

    /// The path of the server's Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.file("redis.sock")
    }

    /// The operating system's id for the process.
    pub fn process_id(&self) -> u32 {
        self.running().id()
    }

    /// A new connection for the test's own commands, logged in if `--requirepass` was given.
    ///
    /// It uses the Unix socket, so it works under TLS and `CLIENT LIST` tells it from the others.
    pub fn connection(&self) -> Connection {
        self.try_connection()
            .unwrap_or_else(|error| panic!("cannot connect: {error}\n{}", self.log()))
    }

    /// Runs one command, which must succeed.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match redis::Cmd::new().arg(command).query(&mut self.connection()) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Runs one command, which must succeed, for its effect alone.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query(command)
    }

    /// One field of `INFO everything`.
    pub fn info(&self, field: &str) -> Option<String> {
        self.read::<InfoDict>(&["INFO", "everything"]).get(field)
    }

    /// Every key in database 0.
    pub fn keys(&self) -> Vec<String> {
        self.read(&["KEYS", "*"])
    }

    /// The keys in database 0 other than those of overrides, statistics and histories.
    pub fn budgets(&self) -> Vec<String> {
        let mut keys = self.keys();
        keys.retain(|key| !key.contains(":{control}:") && !key.ends_with(":history"));
        keys
    }

    /// Waits until this replica holds everything that `primary` has written so far.
    pub fn wait_until_in_step_with(&self, primary: &Server) {
        let offset = |server: &Server, field| server.info(field)?.parse::<u64>().ok();
        let written = offset(primary, "master_repl_offset");
        wait_until("the replica has caught up", || {
            self.info("master_link_status").as_deref() == Some("up")
                && offset(self, "slave_repl_offset") >= written
        });
    }

    /// Whether the server has not been killed.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Ends the process as a crash would. The port stays reserved.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills the server if it runs, and starts an empty one on the same port.
    pub fn restart(&mut self) {
        self.kill();
        // A replica has stored what its primary sent it.
        let _ = fs::remove_file(self.file("dump.rdb"));
        self.restart_from_snapshot();
    }

    /// As `restart`, with the data of the last `SAVE`.
    pub fn restart_from_snapshot(&mut self) {
        self.kill();
        let started = (0..ATTEMPTS).any(|_| self.spawn());
        assert!(started, "the server does not restart:\n{}", self.log());
    }

    /// Suspends the process: its sockets stay open and accept data, but nothing answers.
    pub fn freeze(&self) {
        self.running().signal(Signal::STOP);
    }

    /// Lets a frozen server carry on.
    pub fn thaw(&self) {
        self.running().signal(Signal::CONT);
    }

    /// Runs a command that is safe to repeat, since Sentinel closes every client in a failover.
    fn read<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let attempt = || {
            redis::Cmd::new()
                .arg(command)
                .query(&mut self.try_connection()?)
        };
        attempt().unwrap_or_else(|_| self.query(command))
    }

    /// Whether the server came up, rather than exited.
    fn spawn(&mut self) -> bool {
        let mut process = Process::spawn(
            self.program,
            self.directory.path(),
            &self.file("redis.log"),
            &self.command_line(),
        );
        // Only this process can answer on its Unix socket, and only once it has bound every port.
        wait_until("the server answers or exits", || {
            process.has_exited() || self.answers()
        });
        self.process = (!process.has_exited()).then_some(process);
        self.is_running()
    }

    fn command_line(&self) -> Vec<String> {
        let text = |path: PathBuf| path.display().to_string();
        if self.program == Program::Kvrocks {
            let options = [
                ("--bind", "127.0.0.1"),
                ("--port", &self.port().to_string()),
                ("--unixsocket", &text(self.socket())),
                ("--dir", &text(self.file(""))),
                ("--pidfile", &text(self.file("pid"))),
                ("--log-dir", "stdout"),
                ("--workers", "2"),
            ];
            return options
                .into_iter()
                .flat_map(<[&str; 2]>::from)
                .map(str::to_owned)
                .collect();
        }
        let mut line = vec![text(self.file("redis.conf"))];
        let port_option = if self.uses_tls() {
            "--tls-port"
        } else {
            "--port"
        };
        for (option, value) in [
            ("--bind", "127.0.0.1"),
            ("--port", "0"),
            (port_option, &self.port().to_string()),
            ("--unixsocket", &text(self.socket())),
            ("--dir", &text(self.file(""))),
            ("--save", ""),
            ("--appendonly", "no"),
            ("--repl-diskless-sync-delay", "0"),
        ] {
            line.extend([option.to_owned(), value.to_owned()]);
        }
        line.extend_from_slice(&self.args);
        line
    }

    fn uses_tls(&self) -> bool {
        self.args.iter().any(|arg| arg == "--tls-cert-file")
    }

    fn answers(&self) -> bool {
        let ping = |mut connection| redis::cmd("PING").exec(&mut connection);
        match self.try_connection().and_then(ping) {
            Ok(()) => true,
            Err(error) => matches!(error.code(), Some("NOAUTH" | "NOPERM")),
        }
    }

    fn try_connection(&self) -> RedisResult<Connection> {
        let client = Client::open(format!("redis+unix://{}", self.socket().display()))?;
        let mut connection = client.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some([_, password]) = self.args.windows(2).find(|pair| pair[0] == "--requirepass") {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    fn running(&self) -> &Process {
        self.process.as_ref().expect("the server has been killed")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.file("redis.log")).unwrap_or_default()
    }
}
