//! Processes that return from `main`, call `exit` or are killed, straight after their last call.

use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fork::Fork;
use futures::FutureExt;
use futures::executor::block_on;
use ratelimit_runtime::control::{Control, Counts};
use ratelimit_runtime::{
    ConcurrencyLimiter, Limiter, Quota, RateLimitError, Runtime, configure, rate_limit,
};
use rustix::process::{WaitOptions, wait};
use test_servers::{Proxy, Server, wait_until};

use crate::again::{Again, pause, url_of_child};
use crate::caller::*;

const HOUR: Duration = Duration::from_secs(3_600);
const TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(100_000));
const LOGIN: Limiter = Limiter::new("login", Quota::per_day(5));
const JOBS: ConcurrencyLimiter = ConcurrencyLimiter::new("jobs", 1);

fn used(limiter: &Limiter, observer: &Runtime) -> u64 {
    limiter
        .with_runtime(observer)
        .peek_blocking("ann")
        .unwrap()
        .used()
}

#[rate_limit(name = "login", per = "day", limit = 5, key = "ann", reset_if = Result::is_ok)]
fn log_in() -> Result<(), RateLimitError> {
    Ok(())
}

#[test]
fn no_way_to_end_normally_loses_a_debt_a_refund_a_slot_a_reset_or_a_count() {
    if let Some(url) = url_of_child() {
        let manner = std::env::var("MANNER").unwrap();
        configure(patient(&url)).unwrap();
        let (mut tokens, mut jobs) = (TOKENS, JOBS);
        if manner.contains("own") {
            let own = runtime(patient(&url));
            (tokens, jobs) = (tokens.with_runtime(&own), jobs.with_runtime(&own));
        }
        let _slot = jobs.acquire_blocking("ann").unwrap();
        let [debt, refund] = [(); 2].map(|()| tokens.claim("ann").cost(100).acquire_blocking());
        log_in().unwrap();
        debt.unwrap().settle(1_000);
        refund.unwrap().settle(1);
        if manner.contains("exit") {
            process::exit(0);
        }
        return;
    }
    let server = Server::start();
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(Duration::from_millis(40));
    let observer = runtime(patient(server.url()).control(false));
    let manners = ["return", "exit", "own, return", "own, exit"];
    for (runs, manner) in (1..).zip(manners.repeat(2)) {
        let errors = Again::with_variables(&proxy.url(), &[("MANNER", manner)]).assert_passes();
        let slots = JOBS.with_runtime(&observer).peek_blocking("ann").unwrap();
        let found = (
            used(&TOKENS, &observer),
            used(&LOGIN, &observer),
            slots.used(),
        );
        assert_eq!((found, &errors[..]), ((runs * 1_001, 0, 0), ""), "{manner}");
    }
    let fleet = Control::new()
        .with_runtime(&observer)
        .fleet_blocking(HOUR)
        .unwrap();
    assert_eq!(fleet.processes.len(), 0);
    let counts: Counts = (fleet.limits.into_iter())
        .flat_map(|limit| limit.history)
        .sum();
    assert_eq!(counts.admitted(), 8 * 4);
}

#[test]
fn a_process_that_is_refused_its_one_call_is_counted_in_twelve_scripts() {
    let nothing = Limiter::new("api", Quota::per_day(1));
    if let Some(url) = url_of_child() {
        configure(patient(url)).unwrap();
        return drop(nothing.acquire_blocking("ann"));
    }
    let server = Server::start();
    Again::with(&server.url()).assert_passes();
    server.run(&["CONFIG", "RESETSTAT"]);
    Again::with(&server.url()).assert_passes();
    let calls = |command| {
        let statistics = server.info(command).unwrap_or("calls=0".into());
        statistics
            .split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    let scripts = calls("cmdstat_eval") + calls("cmdstat_evalsha");
    assert!(scripts <= 12, "{scripts} scripts");

    let operator = Control::new().with_runtime(&runtime(patient(server.url())));
    let limits = operator.fleet_blocking(HOUR).unwrap().limits;
    let counts: Counts = limits.into_iter().flat_map(|limit| limit.history).sum();
    assert_eq!((counts.admitted(), counts.refused()), (1, 1));
}

#[test]
fn processes_that_have_exited_get_no_part_of_a_quota_in_an_outage() {
    if let Some(url) = url_of_child() {
        configure(patient(url)).unwrap();
        return drop(LOGIN.acquire_blocking("bob").unwrap());
    }
    let mut server = Server::start();
    (0..3).for_each(|_| drop(Again::with(&server.url()).assert_passes()));
    let runtime = runtime(patient(server.url()));
    let login = LOGIN.with_runtime(&runtime);
    assert_eq!(take_shared(&login, "ann"), 4);
    runtime.flush_blocking().unwrap();
    server.kill();
    std::thread::sleep(A_WHILE);
    assert_eq!(
        (0..9).flat_map(|_| login.acquire_blocking("ann")).count(),
        4
    );
}

#[test]
fn an_exit_with_redis_gone_takes_one_timeout_and_says_what_was_lost() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    if let Some(url) = url_of_child() {
        configure(patient(url).timeout(TIMEOUT)).unwrap();
        let permit = TOKENS.claim("ann").cost(100).acquire_blocking().unwrap();
        pause();
        if std::env::var("IS_KILLED").unwrap() == "true" {
            // A debt that is written to a dead socket may have arrived, for all the process knows.
            ratelimit_runtime::ping_blocking().unwrap_err();
        }
        permit.settle(1_000);
        let _held = std::io::stderr().lock();
        process::exit(0);
    }
    for is_killed in [true, false] {
        let mut server = Server::start();
        let mut child =
            Again::with_variables(&server.url(), &[("IS_KILLED", &is_killed.to_string())]);
        child.await_pause();
        if is_killed {
            server.kill()
        } else {
            server.freeze()
        }
        let began = Instant::now();
        child.resume();
        let errors = child.assert_passes();
        assert!(began.elapsed() < TIMEOUT * 3 / 2);
        assert_mentions(&errors, "before Redis had");
        if is_killed {
            assert_mentions(&errors, "900 permits of \"tokens\"");
        }
    }
}

#[test]
fn a_process_that_exits_while_it_restores_finishes_and_logs_one_warning() {
    const BUDGETS: usize = 2_000;
    if let Some(url) = url_of_child() {
        let log = tracing_subscriber::fmt().with_ansi(false);
        log.with_writer(std::io::stderr).init();
        configure(patient(url)).unwrap();
        let calls = (0..BUDGETS).map(|subject| TOKENS.acquire(subject));
        block_on(futures::future::try_join_all(calls)).unwrap();
        pause();
        process::exit(0);
    }
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut child = Again::with(&proxy.url());
    child.await_pause();
    proxy.delay_replies(Duration::from_millis(100));
    server.run(&["FLUSHALL"]);
    wait_until("it has begun", || server.budgets().len() > 100);
    child.resume();
    let errors = child.assert_passes();
    assert_eq!(server.budgets().len(), BUDGETS);
    assert_eq!(errors.matches("Redis has lost").count(), 1, "{errors}");
    assert_mentions(&errors, "budgets=2000 permits=2000");
}

#[test]
fn an_exit_with_nothing_to_send_does_not_wait_for_redis() {
    if let Some(url) = url_of_child() {
        let _unused = runtime(patient(&url));
        configure(patient(url).control(false)).unwrap();
        TOKENS.acquire_blocking("ann").unwrap();
        return pause();
    }
    let server = Server::start();
    let mut child = Again::with(&server.url());
    child.await_pause();
    server.freeze();
    let began = Instant::now();
    child.resume();
    assert_eq!(child.assert_passes(), "");
    assert!(
        began.elapsed() < Duration::from_secs(15),
        "it waited for its timeout"
    );
}

#[test]
fn an_exit_waits_for_a_new_connection_to_a_distant_redis() {
    if let Some(url) = url_of_child() {
        configure(
            patient(url)
                .timeout(2 * DEADLINE)
                .connect_timeout(HOUR)
                .control(false),
        )
        .unwrap();
        let permit = TOKENS.acquire_blocking("ann").unwrap();
        pause();
        return permit.settle(1_000);
    }
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut child = Again::with(&(proxy.url() + "/1"));
    child.await_pause();
    proxy.set_round_trip(DEADLINE * 6 / 5);
    proxy.cut_connections();
    std::thread::sleep(A_WHILE);
    child.resume();
    assert_eq!(child.assert_passes(), "");
    assert_eq!(used(&TOKENS, &runtime(patient(server.url() + "/1"))), 1_000);
}

#[test]
fn a_forked_child_that_exits_leaves_its_parents_work_alone() {
    let Some(url) = url_of_child() else {
        let server = Server::start();
        return drop(Again::with(&server.url()).assert_passes());
    };
    configure(patient(url)).unwrap();
    let _slot = JOBS.acquire_blocking("ann").unwrap();
    for makes_a_call in [false, true] {
        if let Fork::Child = fork::fork().unwrap() {
            if makes_a_call {
                TOKENS.acquire_blocking("ann").unwrap().settle(50);
            }
            process::exit(7);
        }
        let (_, status) = wait(WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(7));
    }
    assert_eq!(JOBS.peek_blocking("ann").unwrap().used(), 1);
    assert_eq!(TOKENS.peek_blocking("ann").unwrap().used(), 50);
}

#[test]
fn a_debt_is_in_redis_when_its_function_returns_and_a_refund_is_not_waited_for() {
    #[rate_limit(name = "tokens", per = "day", limit = 100_000, key = "ann", cost = 100, permit = tokens)]
    fn blocking(actual: u64) -> anyhow::Result<u8> {
        tokens.settle(actual);
        Ok("early".parse()?)
    }

    #[rate_limit(name = "tokens", per = "day", limit = 100_000, key = "ann", cost = 100, permit = tokens)]
    async fn asynchronous(actual: u64, before: fn()) -> anyhow::Result<u8> {
        before();
        tokens.settle(actual);
        Ok("early".parse()?)
    }

    #[rate_limit(name = "tokens", per = "day", limit = 100_000, key = "ann", cost = 100, permit = tokens)]
    async fn not_send(actual: u64) -> Result<(), Box<dyn std::error::Error>> {
        tokens.settle(actual);
        Ok(())
    }

    if let Some(url) = url_of_child() {
        configure(patient(url)).unwrap();
        block_on(not_send(1_000).boxed()).unwrap();
        pause();
        blocking(1_000).unwrap_err();
        pause();
        block_on(asynchronous(1_000, || ())).unwrap_err();
        pause();
        block_on(
            TOKENS
                .acquire_blocking("ann")
                .unwrap()
                .settle_and_wait(1_000),
        );
        pause();
        block_on(asynchronous(0, pause)).unwrap_err();
        return pause();
    }
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let observer = runtime(patient(server.url()));
    observer.ping_blocking().unwrap();
    // A debt that was merely sent is on its way for a quarter of a second.
    proxy.set_round_trip(DEADLINE / 2);
    let mut child = Again::with(&proxy.url());
    for total in [1_000, 2_000, 3_000, 4_000] {
        child.await_pause();
        assert_eq!(used(&TOKENS, &observer), total);
        child.resume();
    }
    child.await_pause();
    server.freeze();
    let began = Instant::now();
    child.resume();
    child.await_pause();
    assert!(
        began.elapsed() < Duration::from_secs(15),
        "it waited for its timeout"
    );
}

#[test]
fn an_async_function_leaves_its_thread_free_while_its_debt_is_on_the_way() {
    #[rate_limit(name = "tokens", per = "day", limit = 1_000, permit = tokens)]
    async fn call(server: &Server, has_settled: &AtomicBool) -> Result<(), RateLimitError> {
        server.freeze();
        tokens.settle(100);
        has_settled.store(true, Ordering::SeqCst);
        Ok(())
    }

    if url_of_child().is_none() {
        return drop(Again::with("its own").assert_passes());
    }
    let (server, has_settled) = (Server::start(), AtomicBool::new(false));
    configure(patient(server.url())).unwrap();
    let mut call = Box::pin(call(&server, &has_settled));
    wait_until("the body has ended", || {
        assert!((&mut call).now_or_never().is_none());
        has_settled.load(Ordering::SeqCst)
    });
    server.thaw();
    block_on(call).unwrap();
}

#[test]
fn a_debt_that_waits_out_an_outage_holds_nobody_up() {
    let mut server = Server::start();
    let runtime = runtime(patient(server.url()));
    let permit = TOKENS
        .with_runtime(&runtime)
        .acquire_blocking("ann")
        .unwrap();
    server.kill();
    std::thread::sleep(A_WHILE);
    permit.settle_and_wait_blocking(1_000);
    assert_mentions(
        &runtime.flush_blocking().unwrap_err().to_string(),
        "cannot connect",
    );
}
