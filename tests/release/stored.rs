//! What a released process stored opens in one of today's, logged in as the released manual says.
//!
//! `.ci/release` runs these tests. It sets `RELEASE` to a folder with the release's source in
//! `source/`, and `peer` built from it. Each budget holds 1,000 permits.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use test_servers::{Server, wait_until};

/// Each kind of budget, with a window in which the time that a test takes counts for nothing.
const QUOTAS: [&str; 7] = [
    "1000/300d, counter",
    "1000/300d, fixed_window",
    "1000/300d, sliding_log",
    "1000/300d, sliding_window",
    "1000/300d, token_bucket",
    "1000/month",
    "1000/month, zone Europe/Paris, anchor 2025-01-15T09:30:00Z",
];
const HOUR: u64 = 3_600;
const DAY: u64 = 24 * HOUR;

struct Peer {
    process: Child,
    replies: BufReader<ChildStdout>,
    quota: &'static str,
    subject: String,
}

impl Peer {
    fn spawn(binary: &Path, server: &Server, quota: &'static str) -> Self {
        let mut process = Command::new(binary)
            .arg(format!("redis://limiter:PASSWORD@{}", server.address()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        Self {
            process,
            replies,
            quota,
            subject: "alice".to_owned(),
        }
    }

    fn ask(&mut self, verb: &str, number: u64) -> String {
        let orders = self.process.stdin.as_mut().unwrap();
        writeln!(orders, "{verb};{};{number};{}", self.quota, self.subject).unwrap();
        let reply = (&mut self.replies).lines().next();
        reply.expect("the peer has failed").unwrap()
    }

    /// The seconds to wait, for a call that must be refused.
    #[track_caller]
    fn refusal(&mut self, verb: &str, cost: u64) -> u64 {
        let reply = self.ask(verb, cost);
        let seconds = reply.strip_prefix("refused ");
        seconds
            .unwrap_or_else(|| panic!("{verb} was not refused: {reply}"))
            .parse()
            .unwrap()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn release() -> PathBuf {
    env::var_os("RELEASE")
        .expect("RELEASE is not set: run .ci/release")
        .into()
}

/// A server that the peers can use only as the user from the released manual.
fn server_with_the_released_acl() -> Server {
    let manual = fs::read_to_string(release().join("source/docs/operations.md")).unwrap();
    let line = manual
        .lines()
        .find(|line| line.starts_with("ACL SETUSER limiter on"));
    let server = Server::with_args(&["--requirepass", "for-the-test-alone"]);
    server.run(
        &line
            .expect("the manual has no ACL")
            .split(' ')
            .collect::<Vec<_>>(),
    );
    server
}

/// Runs `test` for each quota, with a released process and one of today's on an empty server.
fn on_each(quotas: &[&'static str], test: impl Fn(&mut Peer, &mut Peer)) {
    for quota in quotas {
        println!("{quota}");
        let server = server_with_the_released_acl();
        test(
            &mut Peer::spawn(&release().join("peer"), &server, quota),
            &mut Peer::spawn(Path::new(env!("CARGO_BIN_EXE_peer")), &server, quota),
        );
    }
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn usage_and_debts_carry_over_and_both_go_on_with_one_budget() {
    on_each(&QUOTAS, |released, today| {
        assert_eq!(released.ask("take", 100), "left 900");
        assert_eq!(released.ask("owe", 250), "done");
        assert_eq!(today.ask("take", 50), "left 600");
        assert_eq!(released.ask("take", 600), "left 0");
        let waits = [released.refusal("take", 1), today.refusal("take", 1)];
        assert!(waits[0].abs_diff(waits[1]) < 60, "{waits:?}");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn a_shadow_limit_keeps_its_own_usage() {
    on_each(&QUOTAS, |released, today| {
        assert_eq!(released.ask("shadow", 10), "left 990");
        assert_eq!(today.ask("shadow", 10), "left 980");
        assert_eq!(today.ask("take", 1), "left 999");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn a_pause_holds_until_it_is_lifted() {
    on_each(&QUOTAS, |released, today| {
        assert_eq!(released.ask("take", 10), "left 990");
        assert_eq!(released.ask("pause", HOUR), "done");
        assert!((HOUR - 60..=HOUR).contains(&today.refusal("take", 1)));
        assert_eq!(today.ask("resume", 0), "done");
        assert_eq!(today.ask("take", 1), "left 989");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn a_lockout_holds_and_its_strike_counts() {
    on_each(&QUOTAS, |released, today| {
        assert_eq!(released.ask("guess", 990), "left 10");
        released.refusal("guess", 11);
        assert!((319 * DAY..=320 * DAY).contains(&today.refusal("guess", 1)));
        assert_eq!(today.ask("resume", 0), "done");
        assert!((359 * DAY..=360 * DAY).contains(&today.refusal("guess", 11)));
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn slots_stay_held() {
    on_each(&QUOTAS[..1], |released, today| {
        assert_eq!(released.ask("hold", 400), "done");
        assert_eq!(today.ask("hold", 100), "done");
        assert_eq!(today.ask("free-slots", 0), "500");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn overrides_blocks_their_log_and_statistics_carry_over() {
    on_each(&QUOTAS[..1], |released, today| {
        assert_eq!(released.ask("take", 1), "left 999");
        wait_until("the call is reported", || today.ask("admitted", 0) == "1");
        assert_eq!(released.ask("raise", 2_000), "done");
        wait_until("the raise is obeyed", || {
            today.ask("shadow", 0) == "left 2000"
        });
        assert_eq!(today.ask("take", 1), "left 1998");

        assert_eq!(released.ask("block", 0), "done");
        wait_until("the block is obeyed", || {
            today.ask("take", 0).starts_with("refused")
        });

        today.subject = "bob".to_owned();
        assert_eq!(released.ask("switch-off", 0), "done");
        wait_until("the limit is off", || {
            today.ask("take", 1_001).starts_with("left")
        });
        let log = today.ask("log", 0);
        assert_eq!(log.matches("ann a test").count(), 3, "{log}");
        assert_eq!(log, released.ask("log", 0));
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn default_names_and_awkward_subjects_give_the_same_keys() {
    on_each(&QUOTAS[..1], |released, today| {
        for subject in ["alice", "{a}: #100% é", &"long".repeat(40)] {
            released.subject = subject.to_owned();
            today.subject = subject.to_owned();
            for shape in ["function", "method", "trait", "stack"] {
                assert_eq!(released.ask(shape, 999), "done");
                assert_eq!(today.ask(shape, 1), "done");
                today.refusal(shape, 1);
            }
        }
    });
}
