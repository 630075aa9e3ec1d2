//! The current test, run again in a process of its own, which can be stopped, killed or left to exit.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use test_servers::wait_until;

const URL: &str = "RATELIMIT_TEST_CHILD_URL";
const PAUSED: &str = "the child has paused";

/// The URL that the parent gave, if this process is a child.
pub fn url_of_child() -> Option<String> {
    env::var(URL).ok()
}

/// Tells the parent that the child has come this far, and waits to be resumed.
pub fn pause() {
    println!("{PAUSED}");
    io::stdin().read_line(&mut String::new()).unwrap();
}

pub struct Again {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Again {
    pub fn with(url: &str) -> Self {
        Self::with_variables(url, &[])
    }

    pub fn with_variables(url: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.envs(variables.iter().copied());
        command.env(URL, url).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn await_pause(&mut self) {
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        if !lines.any(|line| line.ends_with(PAUSED)) {
            panic!("the child has ended: {}", self.errors());
        }
    }

    pub fn resume(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    /// Waits for a successful exit, and returns what the child wrote to standard error.
    pub fn assert_passes(mut self) -> String {
        wait_until("the child ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        let (text, errors) = (io::read_to_string(&mut self.output).unwrap(), self.errors());
        let has_passed = self.child.wait().unwrap().success() && !text.contains("running 0 tests");
        assert!(has_passed, "{text}{errors}");
        errors
    }

    fn errors(&mut self) -> String {
        io::read_to_string(self.child.stderr.as_mut().unwrap()).unwrap()
    }
}

impl Drop for Again {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
