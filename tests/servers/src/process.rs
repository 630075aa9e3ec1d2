//! A server process that cannot outlive the test.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::program::Program;

/// Destructors do not run when a test is killed or aborts, but its pipes do close. This shell
/// waits for that, and then cleans up in its stead.
const WATCHDOG: &str = r#"trap '' INT TERM HUP; read -r _; kill -KILL "$1"; rm -rf "$2""#;

#[derive(Debug)]
pub(crate) struct Process {
    server: Child,
    watchdog: Child,
}

impl Process {
    /// Runs the server in `directory`, which is its own, with its output going to `log`.
    pub(crate) fn spawn(program: Program, directory: &Path, log: &Path, args: &[String]) -> Self {
        note_user();
        let binary = program.binary();
        let log = File::create(log).expect("cannot create the server's log");
        let server = Command::new(&binary)
            .args(args)
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("cannot share the server's log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {binary:?}: {error}\n{}", program.advice()));
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "watchdog", &server.id().to_string()])
            .arg(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("cannot run /bin/sh");
        Self { server, watchdog }
    }

    pub(crate) fn id(&self) -> u32 {
        self.server.id()
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        !matches!(self.server.try_wait(), Ok(None))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.server), signal).expect("cannot signal the server");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog goes first, so that it never acts on a process id that has been reused.
        for child in [&mut self.watchdog, &mut self.server] {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// If `RATELIMIT_TEST_SERVER_USERS` names a folder, adds this test's name to its program's file
/// there. `.ci/test` repeats only these tests on other servers.
fn note_user() {
    let Some(folder) = env::var_os("RATELIMIT_TEST_SERVER_USERS") else {
        return;
    };
    let program = env::current_exe().expect("the test program has no path");
    let path = Path::new(&folder).join(program.file_name().unwrap_or_default());
    let line = format!("{}\n", thread::current().name().unwrap_or("unnamed"));
    (File::options().create(true).append(true).open(path))
        .and_then(|mut file| file.write_all(line.as_bytes()))
        .expect("cannot note that the test uses a server");
}
