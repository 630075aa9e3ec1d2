//! Three clients with unequal load, on a sandbox's clock.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use http::{Request, Response};
use http_body_util::Full;
use ratelimit_client::{Cost, Priority, Provider};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Limiter, Quota, Report};
use tower::{Layer, ServiceExt, service_fn};

use crate::limit::{Limit, SHAPES, Shape};

const TICK: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);
const WINDOW: f64 = 10.0;

struct World {
    now: f64,
    sleepers: Vec<Waker>,
    rng: fastrand::Rng,
    limit: Limit,
    sends_counts: bool,
    /// The range of each way's latency, in milliseconds.
    latency: (u64, u64),
    /// The seconds that the provider takes to answer a request that it has admitted.
    work: f64,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<World>>);

impl Shared {
    fn new(limit: Limit) -> Self {
        Self(Arc::new(Mutex::new(World {
            now: 0.0,
            sleepers: Vec::new(),
            rng: fastrand::Rng::with_seed(1),
            limit,
            sends_counts: true,
            latency: (10, 100),
            work: 0.0,
        })))
    }

    fn with<T>(&self, visit: impl FnOnce(&mut World) -> T) -> T {
        visit(&mut self.0.lock().unwrap())
    }

    async fn sleep(&self, seconds: f64) {
        let until = self.with(|world| world.now) + seconds;
        let poll = |cx: &mut std::task::Context<'_>| {
            self.with(|world| {
                world.sleepers.push(cx.waker().clone());
                if world.now < until {
                    Poll::Pending
                } else {
                    Poll::Ready(())
                }
            })
        };
        poll_fn(poll).await;
    }

    async fn travel(&self) {
        let millis = self.with(|world| world.rng.u64(world.latency.0..=world.latency.1));
        self.sleep(millis as f64 / 1e3).await;
    }

    /// Returns when the request was last sent.
    async fn call(&self, provider: &Provider, tokens: u64, priority: i32) -> f64 {
        let shared = self.clone();
        let stand_in = service_fn(move |_: Request<Full<Bytes>>| {
            let shared = shared.clone();
            async move {
                let sent = shared.with(|world| world.now);
                shared.travel().await;
                let mut response: Response<Full<Bytes>> =
                    shared.with(|world| world.limit.respond(world.now, tokens));
                if !shared.with(|world| world.sends_counts) {
                    response.headers_mut().clear();
                }
                response.extensions_mut().insert(sent);
                if response.status().is_success() {
                    shared.sleep(shared.with(|world| world.work)).await;
                }
                shared.travel().await;
                Ok::<_, Infallible>(response)
            }
        });
        let request = Request::builder()
            .extension(Cost(tokens))
            .extension(Priority(priority));
        let response = provider
            .layer(stand_in)
            .oneshot(request.body(Full::default()).unwrap());
        let response = response.await.unwrap();
        assert_eq!(response.status(), 200);
        *response.extensions().get().unwrap()
    }

    /// Saturates the limit for so many seconds, while `beside` runs.
    fn run(
        &self,
        provider: fn() -> Provider,
        tokens: (u64, u64),
        seconds: f64,
        beside: impl Future<Output = ()> + 'static,
    ) {
        let (sandbox, mut tasks) = (Sandbox::new(), LocalPool::new());
        let _entered = sandbox.enter();
        for callers in [24, 6, 2] {
            let provider = provider();
            for _ in 0..callers {
                let (shared, provider) = (self.clone(), provider.clone());
                let calls = async move {
                    loop {
                        let tokens = shared.with(|world| world.rng.u64(tokens.0..=tokens.1));
                        shared.call(&provider, tokens, 0).await;
                    }
                };
                tasks.spawner().spawn_local(calls).unwrap();
            }
        }
        tasks.spawner().spawn_local(beside).unwrap();
        while self.with(|world| world.now) < seconds {
            tasks.run_until_stalled();
            sandbox.advance(TICK);
            let sleepers = self.with(|world| {
                world.now += TICK.as_secs_f64();
                std::mem::take(&mut world.sleepers)
            });
            sleepers.into_iter().for_each(Waker::wake);
        }
    }
}

fn learning() -> Provider {
    Provider::new("simulated")
}

/// The shares that were used, refused and left to the other program, for each kind of limit.
fn figures(foreign_share: f64, windows: f64) -> Vec<((Shape, bool), [f64; 3])> {
    let kinds = SHAPES
        .into_iter()
        .flat_map(|shape| [(shape, false), (shape, true)]);
    Vec::from_iter(kinds.map(|(shape, is_of_tokens)| {
        let shared = Shared::new(Limit::new(shape, is_of_tokens, WINDOW, foreign_share));
        let tokens = if is_of_tokens { (50, 150) } else { (1, 1) };
        shared.run(learning, tokens, windows * WINDOW, async {});
        let figures = shared.with(|World { limit, .. }| {
            [
                limit.share_used(windows),
                limit.share_refused(),
                limit.share_left_to_others(),
            ]
        });
        println!("{shape:?}, tokens {is_of_tokens}: {figures:.3?}");
        ((shape, is_of_tokens), figures)
    }))
}

#[test]
fn a_key_of_our_own_is_used_with_no_refusal_from_a_cold_start() {
    for (kind, [used, refused, _]) in figures(0.0, 8.0) {
        assert!(refused == 0.0 && used >= 0.95, "{kind:?}");
    }
}

#[test]
fn another_program_is_left_room() {
    for (kind, [used, refused, left]) in figures(0.4, 12.0) {
        assert!(refused < 0.01 && used >= 0.85 && left >= 0.75, "{kind:?}");
    }
}

#[test]
fn another_program_is_noticed_before_the_first_window_is_spent() {
    let shared = Shared::new(Limit::new(Shape::Fixed, false, WINDOW, 0.4));
    shared.with(|world| world.latency = (50, 400));
    shared.run(learning, (1, 1), WINDOW, async {});
    assert_eq!(shared.with(|world| world.limit.refused), 0);
}

#[test]
fn a_provider_that_takes_seconds_to_answer_refuses_nothing() {
    let figures = SHAPES.map(|shape| {
        let shared = Shared::new(Limit::new(shape, false, 60.0, 0.0));
        shared.with(|world| world.work = 7.0);
        shared.run(learning, (1, 1), 180.0, async {});
        shared.with(|world| (world.limit.refused, world.limit.share_used(3.0)))
    });
    assert!(
        figures
            .iter()
            .all(|&(refused, used)| refused == 0 && used > 0.8),
        "{figures:?}"
    );
}

#[test]
fn an_unlucky_request_does_not_stall_a_provider_that_sends_nothing() {
    let shared = Shared::new(Limit::new(Shape::Bucket, true, 0.5, 0.0));
    shared.with(|world| world.sends_counts = false);
    shared.run(learning, (1_000, 1_000), 30.0, async {});
    let used = shared.with(|world| world.limit.share_used(60.0));
    assert!(used > 0.7, "{used}");
}

#[test]
fn a_stated_quota_allows_for_jitter() {
    let shared = Shared::new(Limit::new(Shape::Sliding, false, 1.0, 0.0));
    shared.with(|world| (world.sends_counts, world.latency) = (false, (5, 15)));
    shared.run(
        || learning().quota(Quota::per_second(100)),
        (1, 1),
        15.0,
        async {},
    );
    let (used, refused) = shared.with(|world| (world.limit.share_used(15.0), world.limit.refused));
    assert!(used > 0.9 && refused == 0, "{used} {refused}");
}

#[test]
fn an_urgent_request_waits_for_one_permit() {
    let shared = Shared::new(Limit::new(Shape::Bucket, false, WINDOW, 0.0));
    let (world, waits) = (shared.clone(), Arc::new(Mutex::new(Vec::new())));
    let noted = Arc::clone(&waits);
    shared.run(learning, (1, 1), 20.0, async move {
        loop {
            world.sleep(1.03).await;
            let began = world.with(|world| world.now);
            let sent = world.call(&learning(), 1, 1).await;
            noted.lock().unwrap().push(sent - began);
        }
    });
    let waits = waits.lock().unwrap();
    assert!(
        waits.len() > 10 && waits.iter().all(|&wait| wait < 0.12),
        "{waits:?}"
    );
}

#[test]
fn a_count_from_before_the_reset_neither_raises_nor_lowers_the_new_window() {
    for old_count in [0, 90] {
        let sandbox = Sandbox::new();
        let _entered = sandbox.enter();
        let limiter = Limiter::new("pinned", Quota::reported());
        let take = || limiter.acquire_blocking(()).unwrap();
        take().report(Report::remaining(5, SECOND));
        let (old, new) = (take(), take());
        sandbox.advance(SECOND);
        new.report(Report::remaining(20, 60 * SECOND));
        let before = limiter.peek_blocking(()).unwrap().remaining();
        old.report(Report::remaining(old_count, TICK));
        let after = limiter.peek_blocking(()).unwrap().remaining();
        assert!(
            before == 19 && (19..=20).contains(&after),
            "{before} {after}"
        );
    }
}

#[test]
fn a_probe_that_never_reports_holds_up_the_next_for_under_two_seconds() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = Limiter::new("probe", Quota::reported());
    let _lost = limiter.acquire_blocking(()).unwrap();
    sandbox.advance(SECOND);
    limiter.acquire_blocking(()).unwrap_err();
    sandbox.advance(SECOND / 2);
    limiter
        .acquire_blocking(())
        .unwrap()
        .report(Report::UNCOUNTED);
    assert_eq!(
        (0..50).flat_map(|_| limiter.acquire_blocking(())).count(),
        50
    );
}

#[test]
fn a_slow_answer_does_not_hide_the_calls_that_went_ahead_meanwhile() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = Limiter::new("slow", Quota::reported());
    let [first, _second, _third] = [(); 3].map(|()| {
        sandbox.advance(2 * SECOND);
        limiter.acquire_blocking(()).unwrap()
    });
    first.report(Report::remaining(9, 60 * SECOND));
    assert_eq!(
        (0..50).flat_map(|_| limiter.acquire_blocking(())).count(),
        7
    );
}

#[test]
fn a_count_that_comes_only_with_a_refusal_is_dropped_after_its_reset() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let limiter = Limiter::new("rare", Quota::reported());
    let take = || limiter.acquire_blocking(());
    take().unwrap().report(Report::UNCOUNTED);
    let (refused, late) = (take().unwrap(), take().unwrap());
    refused.report(Report::remaining(0, SECOND).refused());
    late.report(Report::UNCOUNTED);
    take().unwrap_err();
    sandbox.advance(2 * SECOND);
    take().unwrap().report(Report::UNCOUNTED);
    assert_eq!((0..50).flat_map(|_| take()).count(), 50);
}
