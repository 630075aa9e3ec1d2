//! Runs the current test again in a child process, which has a global runtime of its own.

use std::process::{Child, Command, Stdio};
use std::{env, thread};

const ROLE: &str = "RATELIMIT_TEST_CHILD";

/// What the parent asked of this process, if it is a child.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

pub fn spawn(role: &str, variables: &[(&str, &str)]) -> Child {
    Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env_remove("RATELIMIT_REDIS_URL")
        .env_remove("REDIS_URL")
        .env(ROLE, role)
        .envs(variables.iter().copied())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// All that the child printed. It must have run its one test, and passed.
pub fn output(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}"
    );
    text
}
