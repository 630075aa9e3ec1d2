//! A released process and one of today's share a Redis, logged in as the released manual says.
//!
//! `.ci/release` runs these tests. It sets `RELEASE` to a folder with the release's source in
//! `source/`, and `peer` built from it. Each budget holds 1,000 permits.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use ratelimit_runtime::{Config, Limiter, Runtime};
use test_servers::{Server, wait_until};

const ALGORITHMS: [&str; 5] = [
    "counter",
    "fixed_window",
    "sliding_log",
    "sliding_window",
    "token_bucket",
];
const HOUR: u64 = 3_600;

struct Peer {
    process: Child,
    replies: BufReader<ChildStdout>,
    algorithm: &'static str,
    subject: String,
}

impl Peer {
    fn spawn(binary: &Path, server: &Server, algorithm: &'static str) -> Self {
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
            algorithm,
            subject: "alice".to_owned(),
        }
    }

    fn tell(&mut self, verb: &str, number: u64) {
        let orders = self.process.stdin.as_mut().unwrap();
        writeln!(
            orders,
            "{verb} {} {number} {}",
            self.algorithm, self.subject
        )
        .unwrap();
    }

    fn reply(&mut self) -> String {
        let reply = (&mut self.replies).lines().next();
        reply.expect("the peer has failed").unwrap()
    }

    fn ask(&mut self, verb: &str, number: u64) -> String {
        self.tell(verb, number);
        self.reply()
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

/// Runs `test` on each algorithm, with each version in each of the two parts.
fn each_way(algorithms: &[&'static str], test: impl Fn(&mut Peer, &mut Peer)) {
    let server = server_with_the_released_acl();
    let (released, today) = (
        release().join("peer"),
        PathBuf::from(env!("CARGO_BIN_EXE_peer")),
    );
    for algorithm in algorithms {
        for binaries in [[&released, &today], [&today, &released]] {
            println!("{algorithm}: {binaries:?}");
            server.run(&["FLUSHALL"]);
            let [mut one, mut other] =
                binaries.map(|binary| Peer::spawn(binary, &server, algorithm));
            test(&mut one, &mut other);
        }
    }
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn taking_turns_they_use_one_budget_and_agree_on_the_wait() {
    each_way(&ALGORITHMS, |one, other| {
        for left in (0..10).rev().map(|turn| turn * 100) {
            assert_eq!(one.ask("take", 99), format!("left {}", left + 1));
            assert_eq!(other.ask("take", 1), format!("left {left}"));
        }
        let waits = [one.refusal("take", 1), other.refusal("take", 1)];
        assert!(waits[0].abs_diff(waits[1]) < 60, "{waits:?}");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn racing_they_admit_exactly_the_limit() {
    each_way(&ALGORITHMS, |one, other| {
        // Neither makes enough calls to reach the limit alone.
        one.tell("race", 200);
        other.tell("race", 200);
        let admitted = [one, other].map(|peer| peer.reply().parse::<u64>().unwrap());
        assert_eq!(admitted[0] + admitted[1], 1_000, "{admitted:?}");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn a_pause_holds_for_both_until_either_lifts_it() {
    each_way(&ALGORITHMS, |one, other| {
        assert_eq!(other.ask("take", 10), "left 990");
        assert_eq!(one.ask("pause", HOUR), "done");
        assert!((HOUR - 60..=HOUR).contains(&other.refusal("take", 1)));

        // A shorter pause and a reset both leave it standing.
        assert_eq!(other.ask("pause", 1), "done");
        assert_eq!(other.ask("reset", 0), "done");
        assert!((HOUR - 60..=HOUR).contains(&one.refusal("take", 1)));

        assert_eq!(other.ask("resume", 0), "done");
        wait_until("the pause is lifted", || one.ask("take", 1) == "left 999");
        assert_eq!(other.ask("take", 1), "left 998");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn each_sees_the_refunds_debts_and_resets_of_the_other() {
    each_way(&ALGORITHMS, |one, other| {
        assert_eq!(other.ask("take", 10), "left 990");
        assert_eq!(one.ask("settle-100-at", 40), "done");
        assert_eq!(other.ask("peek", 0), "left 950");
        assert_eq!(one.ask("settle-100-at", 250), "done");
        assert_eq!(other.ask("take", 1), "left 699");
        assert_eq!(one.ask("reset", 0), "done");
        assert_eq!(other.ask("take", 1), "left 999");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn what_a_lease_did_not_spend_is_left_for_the_other() {
    // A token bucket cannot be leased.
    each_way(&ALGORITHMS[..4], |one, other| {
        assert_eq!(other.ask("take", 1), "left 999");
        let spent: u64 = one.ask("lease", 0).parse().unwrap();
        // A block that was on its way during the flush comes back when it expires.
        let exact = format!("left {}", 999 - spent);
        wait_until("the lease is returned", || other.ask("peek", 0) == exact);
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn a_shadow_limit_counts_in_one_budget_of_its_own() {
    each_way(&ALGORITHMS, |one, other| {
        assert_eq!(one.ask("shadow", 10), "left 990");
        assert_eq!(other.ask("shadow", 10), "left 980");
        assert_eq!(other.ask("peek", 0), "left 1000");
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn default_names_and_awkward_subjects_give_the_same_keys() {
    each_way(&ALGORITHMS, |one, other| {
        for subject in ["alice", "{a}: #100% é", &"long".repeat(40)] {
            one.subject = subject.to_owned();
            other.subject = subject.to_owned();
            for shape in ["function", "method", "trait", "stack"] {
                assert_eq!(one.ask(shape, 999), "done");
                assert_eq!(other.ask(shape, 1), "done");
                other.refusal(shape, 1);
            }
        }
    });
}

#[test]
#[ignore = "needs the release built: run .ci/release"]
fn a_released_process_obeys_a_lockout_as_a_pause() {
    const DAY: u64 = 24 * HOUR;
    const STEPS: [Duration; 1] = [Duration::from_secs(360 * DAY)];
    let server = server_with_the_released_acl();
    let url = format!("redis://limiter:PASSWORD@{}", server.address());
    let today = Runtime::new(Config::new(url).timeout(Duration::from_secs(60))).unwrap();
    for algorithm in ALGORITHMS {
        let quota = format!("1000/300d, {algorithm}").parse().unwrap();
        let limiter = Limiter::new("shared", quota).lockout(&STEPS);
        let limiter = limiter.with_runtime(&today);
        let mut released = Peer::spawn(&release().join("peer"), &server, algorithm);
        assert_eq!(released.ask("take", 990), "left 10");

        assert!(limiter.claim("alice").cost(11).acquire_blocking().is_err());
        assert!((359 * DAY..=360 * DAY).contains(&released.refusal("take", 1)));
        limiter.reset_blocking("alice").unwrap();
        wait_until("the lockout is lifted", || {
            released.ask("take", 1) == "left 999"
        });
    }
}
