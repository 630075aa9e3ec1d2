//! Several processes call while random faults strike, and a checker reads their history.
//!
//! In a round, each fault strikes once. `FAULT_SECONDS` keeps the rounds going for that long, and
//! `FAULT_SEED` picks another order of faults and calls. `--nocapture` shows the workers' memory
//! after each round. It is a program of its own, so that no other test takes the cores from its floods.

mod budget;
mod call;
mod calls;
mod fault;
mod history;
mod holders;
mod shares;
mod totals;
mod witness;
mod worker;

use std::env;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ratelimit_runtime::{Config, Limiter, Runtime, Status};
use test_servers::{Proxy, Server, repeat_until, wait_until};

use self::budget::{BUDGETS, Micros, Span, TOTAL, WORKERS};
use self::call::{Call, now};
use self::fault::{Fault, Fleet};
use self::history::{HANG, History};
use self::witness::Witness;
use self::worker::Worker;

/// How long a run may go on past its end to see everything that it must.
const OVERTIME: Duration = Duration::from_secs(300);

/// For late charges and restoring, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(10);

#[test]
fn nothing_is_over_the_limit_under_random_faults() {
    if let Some((url, seed)) = worker::orders() {
        return calls::work(&url, seed);
    }
    let seed = setting("FAULT_SEED").unwrap_or(1);
    let length = Duration::from_secs(setting("FAULT_SECONDS").unwrap_or(0));
    println!("FAULT_SEED={seed}");

    let (mut run, began) = (Run::start(seed), Instant::now());
    loop {
        run.round();
        let (elapsed, unseen) = (began.elapsed(), run.unseen());
        let memory: Vec<_> = run
            .fleet
            .workers
            .iter()
            .map(Worker::resident_memory)
            .collect();
        println!(
            "{:5} s  resident {}  {}",
            elapsed.as_secs(),
            memory.join(", "),
            run.history
        );
        if elapsed >= length && unseen.is_empty() {
            break;
        }
        assert!(elapsed < length + OVERTIME, "the run never saw {unseen:?}");
    }
    run.finish();
}

struct Run {
    fleet: Fleet,
    observer: Limiter,
    witness: Witness,
    sender: Sender<Call>,
    calls: Receiver<Call>,
    history: History,
    random: Rng,
    /// The latest faults, to explain a violation.
    recent: Vec<(Fault, Span)>,
    /// The pressures that have yet to strike from start to end while Redis answered.
    untried: Vec<Fault>,
}

impl Run {
    fn start(seed: u64) -> Self {
        let (server, mut random) = (Server::start(), Rng::with_seed(seed));
        let (proxy, (sender, calls)) = (Proxy::start(&server), mpsc::channel());
        let witness = Witness::start(&server);
        let observer = Runtime::new(Config::new(server.url()).control(false)).unwrap();
        let workers = (0..WORKERS)
            .map(|_| spawn(&proxy, &sender, &mut random))
            .collect();
        Self {
            fleet: Fleet {
                workers,
                proxy,
                server,
            },
            sender,
            observer: BUDGETS[TOTAL].limiter().with_runtime(&observer),
            witness,
            calls,
            history: History::default(),
            random,
            recent: Vec::new(),
            untried: Fault::PRESSURES.to_vec(),
        }
    }

    fn round(&mut self) {
        let mut faults = [&Fault::OUTAGES[..], &Fault::PRESSURES].concat();
        self.random.shuffle(&mut faults);
        for fault in faults {
            wait_for_traffic(&self.fleet.server);
            sleep(Duration::from_millis(self.random.u64(200..700)));
            assert_every_key_expires(&self.fleet.server);
            self.strike(fault);
            self.fleet
                .workers
                .iter_mut()
                .for_each(Worker::assert_running);
            self.judge_before(now() - HANG - budget::SECOND);
        }
        self.replace_a_worker();
    }

    /// The first worker stays, to show what a long life does to memory.
    fn replace_a_worker(&mut self) {
        let worker = self.fleet.workers.remove(1);
        self.history.totals.exited.push(worker.id());
        worker.finish();
        let worker = spawn(&self.fleet.proxy, &self.sender, &mut self.random);
        self.fleet.workers.push(worker);
    }

    fn strike(&mut self, fault: Fault) {
        let is_outage = Fault::OUTAGES.contains(&fault);
        if !is_outage {
            // Any sooner, and the last outage would excuse whatever this does.
            wait_until("the recovery time has passed", || {
                self.was_answering(&(now()..=now()))
            });
        }
        let began = now();
        let blackout = fault.strike(&mut self.fleet, &mut self.random);
        let span = began..=now();

        self.history.shares.blackouts.extend(blackout);
        if matches!(fault, Fault::Crash | Fault::Flush) {
            self.history.losses.push(span.clone());
            self.history.totals.exited_by_loss = self.history.totals.exited.len();
        }
        if is_outage || fault == Fault::Flush {
            let is_for_all = fault == Fault::Flush || Fault::BLACKOUTS.contains(&fault);
            self.history.totals.faults.push((span.clone(), is_for_all));
        }
        if is_outage {
            self.history.outages.push(span.clone());
        } else if self.was_answering(&span) {
            self.untried.retain(|untried| *untried != fault);
        }
        self.recent
            .retain(|(_, span)| span.end() + 3 * HANG > began);
        self.recent.push((fault, span));
    }

    fn was_answering(&mut self, span: &Span) -> bool {
        self.note_silences();
        self.history.was_answering(span)
    }

    fn note_silences(&mut self) {
        for silence in self.witness.silences() {
            let overlaps = |(span, _): &(Span, bool)| {
                span.start() <= silence.end() && silence.start() <= span.end()
            };
            if !self.history.totals.faults.iter().any(overlaps) {
                self.history.totals.faults.push((silence.clone(), false));
            }
            self.history.outages.push(silence);
        }
    }

    fn judge_before(&mut self, horizon: Micros) {
        self.note_silences();
        self.history.calls.extend(self.calls.try_iter());
        let mut violations = self.history.violations_before(horizon);
        let shown = |subject, at_least| {
            let (began, mut used) = (Instant::now(), 0);
            repeat_until("Redis answers", Duration::from_millis(50), || {
                let status = self.observer.peek_blocking(subject);
                used = status.as_ref().map_or(0, Status::used);
                status.is_ok() && (used >= at_least || began.elapsed() > PATIENCE)
            });
            used
        };
        violations.extend(
            (self.history.totals).violations_before(horizon - horizon % budget::SECOND, shown),
        );
        assert!(
            violations.is_empty(),
            "{} violations, first {:#?}\nafter {:?}",
            violations.len(),
            &violations[..violations.len().min(5)],
            self.recent
        );
    }

    fn unseen(&self) -> Vec<String> {
        let untried = self
            .untried
            .iter()
            .map(|fault| format!("{fault:?} while Redis answered"));
        untried.chain(self.history.unseen()).collect()
    }

    fn finish(mut self) {
        self.fleet.workers.drain(..).for_each(Worker::finish);
        self.sender = mpsc::channel().0;
        self.history.calls.extend(self.calls.iter());
        self.judge_before(Micros::MAX);
        assert_every_key_expires(&self.fleet.server);
        println!("{}", self.history);
    }
}

fn spawn(proxy: &Proxy, calls: &Sender<Call>, random: &mut Rng) -> Worker {
    Worker::spawn(
        "under_random_faults",
        &proxy.url(),
        random.u64(..),
        calls.clone(),
    )
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

fn wait_for_traffic(server: &Server) {
    let writes = || server.info("rdb_changes_since_last_save");
    let before = writes();
    wait_until("the workers reach Redis", || writes() != before);
}

fn assert_every_key_expires(server: &Server) {
    if let Some(keyspace) = server.info("db0") {
        let counts: Vec<_> = keyspace.split([',', '=']).collect();
        assert!(
            matches!(counts[..], ["keys", keys, "expires", expiring, ..] if keys == expiring),
            "{keyspace}"
        );
    }
}
