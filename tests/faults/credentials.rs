//! Logins that the application supplies, and that expire.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use ratelimit_runtime::{Config, Credentials, Limiter, Quota};
use test_servers::{Cluster, Sentinel, Server, wait_until};

use crate::access::{documented_user, exercise};
use crate::caller::*;
use crate::journal::Journal;

type Answer = Result<Credentials, &'static str>;

fn right() -> Answer {
    Ok(Credentials::new("", "sesame"))
}

fn locked_server() -> Server {
    Server::with_args(&["--requirepass", "sesame"])
}

/// Gives the callback the number of times that it was asked before.
fn counting<F: Future<Output = Answer> + 'static>(
    config: Config,
    callback: impl Fn(usize) -> F + Send + Sync + 'static,
) -> (Config, Arc<AtomicUsize>) {
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let config = config.credentials(move || callback(counter.fetch_add(1, SeqCst)));
    (config, asked)
}

fn add_user(server: &Server, user: &str, password: &str) {
    let rule = format!(">{password}");
    server.run(&[
        "ACL",
        "SETUSER",
        user,
        "on",
        "resetpass",
        &rule,
        "~*",
        "+@all",
    ]);
}

fn users_logged_in(server: &Server) -> String {
    server.query(&["CLIENT", "LIST"])
}

/// Runs `meanwhile` while two threads call. Redis must decide and count every call.
fn under_load(config: Config, meanwhile: impl FnOnce()) {
    const LIMIT: u64 = 1_000_000_000;
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (limiter, done) = (limiter(config, LIMIT), AtomicBool::new(false));
    take_shared(&limiter, "ann");
    let call = || {
        let mut calls = 0;
        while !done.load(SeqCst) {
            take_shared(&limiter, "ann");
            calls += 1;
            thread::sleep(Duration::from_millis(1));
        }
        calls
    };
    let calls: u64 = thread::scope(|scope| {
        let callers = [scope.spawn(call), scope.spawn(call)];
        let stop = Stop(&done);
        meanwhile();
        drop(stop);
        callers.map(|caller| caller.join().unwrap()).iter().sum()
    });
    assert_eq!(take_shared(&limiter, "ann"), LIMIT - calls - 2);
}

#[test]
fn each_new_connection_asks_for_the_password_of_the_moment() {
    let server = locked_server();
    server.run(&documented_user());
    let password = Arc::new(Mutex::new("PASSWORD".to_owned()));
    let current = Arc::clone(&password);
    let url = format!("redis://limiter:stale@{}/2", server.address());
    let (config, asked) = counting(patient(url), move |_| {
        let password = current.lock().unwrap().clone();
        async { Ok(Credentials::new("", password)) }
    });
    let limiter = limiter(config, 10);
    assert_eq!(asked.load(SeqCst), 0);
    for left in (6..10).rev() {
        take_shared(&limiter, "ann");
        let next = format!("token-{left}");
        server.run(&[
            "ACL",
            "SETUSER",
            "limiter",
            "resetpass",
            &format!(">{next}"),
        ]);
        *password.lock().unwrap() = next;
        let before = asked.load(SeqCst);
        server.run(&["CLIENT", "KILL", "USER", "limiter"]);
        assert_eq!(left_once_reachable(&limiter, "ann"), left);
        assert!(asked.load(SeqCst) > before);
    }
}

#[test]
fn a_login_is_renewed_under_load_before_it_is_revoked() {
    for query in ["", "/3?protocol=resp3"] {
        let server = locked_server();
        // Deleting a user closes its connections, as a provider does when a token runs out.
        let user = |number: usize| format!("holder-{number}");
        let (generation, url) = (Arc::new(AtomicUsize::new(0)), server.url() + query);
        add_user(&server, &user(0), "token-0");
        let current = Arc::clone(&generation);
        let config = patient(url).credentials(move || {
            let number = current.load(SeqCst);
            let login = Credentials::new(user(number), format!("token-{number}"));
            async move { Answer::Ok(login.expires_at(SystemTime::now() + DEADLINE / 2)) }
        });
        under_load(config, || {
            for next in 1..=4 {
                add_user(&server, &user(next), &format!("token-{next}"));
                generation.store(next, SeqCst);
                wait_until("no connection has the old login", || {
                    !users_logged_in(&server).contains(&user(next - 1))
                });
                server.run(&["ACL", "DELUSER", &user(next - 1)]);
            }
        });
    }
}

#[test]
fn a_renewal_that_fails_disturbs_no_call_and_is_logged_once() {
    let server = locked_server();
    add_user(&server, "later", "token");
    let (journal, is_armed) = (Journal::open(), Arc::new(AtomicBool::new(false)));
    let (armed, step) = (Arc::clone(&is_armed), AtomicUsize::new(0));
    let config = patient(server.url()).credentials(move || {
        let step = armed.load(SeqCst).then(|| step.fetch_add(1, SeqCst));
        async move {
            match step {
                None => Ok(right()?.expires_at(SystemTime::now() + DEADLINE)),
                Some(0) => Err("the vault is sealed"),
                Some(1) => Ok(Credentials::new("later", "wrong")),
                Some(2) => std::future::pending().await,
                Some(_) => Ok(Credentials::new("later", "token")),
            }
        }
    });
    under_load(config, || {
        is_armed.store(true, SeqCst);
        wait_until("it is renewed", || {
            users_logged_in(&server).contains("user=later")
        });
    });
    let warnings = || {
        let lines = journal.about(&server.url()).into_iter();
        Vec::from_iter(lines.filter(|line| line.contains("cannot renew")))
    };
    wait_until("it is logged", || !warnings().is_empty());
    assert_eq!(warnings().len(), 1);
    assert_mentions(&warnings()[0], "the vault is sealed");
}

#[test]
fn a_callback_that_fails_or_panics_is_an_outage_with_that_cause() {
    let server = locked_server();
    let failing =
        patient(server.url()).credentials(|| async { Answer::Err("the vault is sealed") });
    let text = complaint(failing.clone());
    assert_mentions(&text, "credentials callback");
    assert_mentions(&text, "the vault is sealed");
    take_in_outage(&limiter(failing, 10), "ann");

    let (config, _) = counting(patient(server.url()), |before| {
        assert!(before > 0, "a panic before the future");
        async move {
            assert!(before > 1, "a panic in the future");
            right()
        }
    });
    let runtime = runtime(config);
    assert_mentions(
        &runtime.ping_blocking().unwrap_err().to_string(),
        "panicked",
    );
    wait_until("the callback answers", || runtime.ping_blocking().is_ok());
}

#[test]
fn a_callback_that_hangs_or_blocks_is_an_outage_until_another_run_answers() {
    let server = locked_server();
    for blocks in [false, true] {
        let (release, gate) = std::sync::mpsc::channel::<()>();
        let gate = Arc::new(Mutex::new(gate));
        let config = patient(server.url()).timeout(4 * DEADLINE);
        let (config, _) = counting(config, move |before| {
            let gate = Arc::clone(&gate);
            async move {
                match before {
                    0 if blocks => gate.lock().unwrap().recv().unwrap_or_default(),
                    0 => std::future::pending().await,
                    _ => {}
                }
                right()
            }
        });
        let runtime = runtime(config);
        let error = runtime.ping_blocking().unwrap_err().to_string();
        assert_mentions(&error, "credentials callback");
        assert_mentions(&error, "did not answer within");
        wait_until("a second run answers", || runtime.ping_blocking().is_ok());
        drop(release);
    }
}

#[test]
fn a_callback_slower_than_the_deadline_still_gets_a_cluster_connected() {
    let cluster = Cluster::with_args(&["--requirepass", "sesame"]);
    let runtime = runtime(hasty(cluster.url()).credentials(|| async {
        tokio::time::sleep(2 * DEADLINE).await;
        right()
    }));
    let limiter = Limiter::new("api", Quota::per_hour(10)).with_runtime(&runtime);
    take_in_outage(&limiter, "ann");
    wait_until("every node answers", || runtime.ping_blocking().is_ok());
}

#[test]
fn a_callback_has_a_tokio_runtime_whose_tasks_outlive_it() {
    let server = locked_server();
    let worker = Arc::new(Mutex::new(None));
    let config = patient(server.url()).credentials(move || {
        let mut worker = worker.lock().unwrap();
        let worker = worker.get_or_insert_with(|| {
            let (sender, mut requests) =
                tokio::sync::mpsc::unbounded_channel::<tokio::sync::oneshot::Sender<Answer>>();
            tokio::spawn(async move {
                while let Some(reply) = requests.recv().await {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    let _ = reply.send(right());
                }
            });
            sender
        });
        let (reply, answer) = tokio::sync::oneshot::channel();
        let _ = worker.send(reply);
        async { answer.await.unwrap_or(Err("the task has died")) }
    });
    let limiter = limiter(config, 10);
    assert_eq!(take_shared(&limiter, "ann"), 9);
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(left_once_reachable(&limiter, "ann"), 9);
}

#[test]
fn sentinels_keep_their_own_login() {
    let group = Sentinel::with_args(&["--requirepass", "sesame"], &["--requirepass", "watch"]);
    let config = patient(group.url() + "?sentinel_password=watch");
    exercise(&runtime(config.credentials(|| async { right() })));
}

#[test]
fn settings_with_a_callback_are_still_plain_values() {
    fn is_plain<T: Clone + Eq + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>(_: &T) {}
    let with_callback = || Config::new("memory://").credentials(|| async { right() });
    let config = with_callback();
    is_plain(&config);
    assert_eq!(config, config.clone());
    assert_ne!(config, with_callback());
    assert!(!format!("{config:?} {:?}", right()).contains("sesame"));
}
