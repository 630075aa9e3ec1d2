//! Overrides, the sync and the statistics.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::{Limiter, Quota, Runtime, rate_limit};

use crate::job::{Limit, MANY_LIMITS, Steering, Tally, wall_clock};
use crate::overrides::LIMITS;
use crate::worker::caller::{MEASURING, STOPPED};
use crate::worker::ours::{self, Answer, admitted, tasks, threads};
use crate::worker::stage::{Stage, leak};

const MINUTE: Duration = Duration::from_secs(60);

const LIMITS_A_PROCESS: usize = 50;
/// A fleet of 1,000 sends about this many reports of statistics a second, but only once it has run
/// for half a minute. Until then a `flush` stands in for each.
const REPORTS_A_SECOND: u64 = 40;

#[rate_limit(name = "leased", per = "minute", limit = Limit::AMPLE_MINUTE.permits, key = user, lease = true)]
async fn leased(user: u64) -> Answer {
    Ok(())
}

#[rate_limit(name = "denied", per = "second", limit = Limit::FIVE_A_SECOND.permits, key = user)]
async fn denied(user: u64) -> Answer {
    Ok(())
}

pub fn leased_calls(stage: &Stage, steering: Steering) -> Result<Tally> {
    let user = subject(steering)?;
    tasks(stage, move |_| leased(user))
}

pub fn denied_calls(stage: &Stage, steering: Steering) -> Result<Tally> {
    let user = subject(steering)?;
    tasks(stage, move |_| denied(user))
}

/// Whom to call as. It first checks that this process obeys the overrides, unless control is off.
fn subject(steering: Steering) -> Result<u64> {
    for (name, quota, raised) in LIMITS {
        let limit = Limiter::new(name, quota).acquire_blocking(2)?.limit();
        let is_on = steering != Steering::Off;
        ensure!(
            (limit == raised) == is_on,
            "the limit of {name:?} is {limit}"
        );
    }
    Ok((steering == Steering::Overridden).into())
}

/// Every process calls on all the keys, with leases, while an operator blocks one after another.
pub fn obey(stage: &Stage) -> Result<Tally> {
    let keys = stage.load.keys;
    let refused_since: &[_] = leak((0..keys).map(|_| Mutex::new(None)).collect::<Vec<_>>());
    // The operator has a runtime of its own, so no caller hears of a change sooner than the others.
    let operator = Control::new().with_runtime(&Runtime::new(ours::config(stage))?);
    let operator =
        (stage.process == 0).then(|| thread::spawn(move || block_in_turn(&operator, keys)));
    let tally = stage.tasks(move |key| async move {
        let is_admitted = admitted(leased(key).await)?;
        let mut since = refused_since[key as usize].lock().unwrap();
        // One more admission would start the count again.
        *since = (!is_admitted).then(|| since.unwrap_or_else(wall_clock));
        Ok(is_admitted)
    })?;
    let changed_at = operator.map(|thread| thread.join().ok().context("the operator panicked")?);
    let obeyed_at = refused_since.iter().map(|since| *since.lock().unwrap());
    Ok(Tally {
        changed_at: changed_at.transpose()?.unwrap_or_default(),
        obeyed_at: vec![obeyed_at.collect()],
        ..tally
    })
}

/// Each change follows as soon as the last is obeyed, so just after a sync: the worst moment.
fn block_in_turn(operator: &Control, keys: u64) -> Result<Vec<f64>> {
    while !MEASURING.load(Relaxed) && !STOPPED.load(Relaxed) {
        thread::sleep(Duration::from_millis(10));
    }
    let block = |key| {
        let asked_at = wall_clock();
        operator.set_blocking(Override::block(Subject::of(key)), MINUTE)?;
        Ok(asked_at)
    };
    (0..keys).map(block).collect()
}

/// A runtime for each simulated process. The quotas are unlimited, so Redis sees only the syncs.
pub fn sync(stage: &Stage) -> Result<Tally> {
    let start = |_| Runtime::new(ours::config(stage));
    let runtimes = (0..stage.load.keys)
        .map(start)
        .collect::<Result<Vec<_>, _>>()?;
    // A thousand connections at once would last into the measurement.
    for runtime in &runtimes {
        stage.tokio.block_on(runtime.ping())?;
    }
    let names = (0..LIMITS_A_PROCESS).map(|number| &*format!("app::limit_{number}").leak());
    let names: &[&str] = leak(names.collect::<Vec<_>>());

    let (began, count) = (tokio::time::Instant::now(), runtimes.len() as u32);
    let processes = (0..).zip(runtimes).map(|(index, runtime)| {
        let first_call = began + Duration::from_secs(1) * index / count;
        let reports_every = u64::from(count) / REPORTS_A_SECOND;
        stage.tokio.spawn(async move {
            let mut seconds = tokio::time::interval_at(first_call, Duration::from_secs(1));
            let limiter = |name| Limiter::new(name, Quota::unlimited()).with_runtime(&runtime);
            for turn in (u64::from(index)..).take_while(|_| !STOPPED.load(Relaxed)) {
                seconds.tick().await;
                for name in names {
                    limiter(name).acquire(fastrand::u32(..)).await?;
                }
                if turn.is_multiple_of(reports_every) {
                    runtime.flush().await?;
                }
            }
            anyhow::Ok(runtime)
        })
    });
    let processes: Vec<_> = processes.collect();
    let tally = stage.tasks(|_| async { Ok(true) })?;

    let fleet = Control::new().fleet_blocking(MINUTE)?;
    let limits = fleet.limits.len();
    ensure!(
        limits == LIMITS_A_PROCESS,
        "the fleet reports {limits} limits"
    );
    for process in processes {
        stage.tokio.block_on(process)??;
    }
    Ok(Tally {
        confirmed: fleet.processes.len() as u64,
        ..tally
    })
}

/// The quotas are unlimited, so the memory is that of the limits' counts and heaviest subjects.
pub fn many_limits(stage: &Stage) -> Result<Tally> {
    let limiter = |number| Limiter::named(&format!("app::limit_{number}"), Quota::unlimited());
    let limiters: &[_] = leak(Vec::from_iter((0..MANY_LIMITS).map(limiter)));
    threads(stage, |key| {
        let limiter = &limiters[(key % MANY_LIMITS) as usize];
        limiter.acquire_blocking(key).map(drop)
    })
}

/// The quota is unlimited, so nothing but the statistics can remember a subject.
pub fn new_subjects(stage: &Stage) -> Result<Tally> {
    static FIRST: Limiter = Limiter::new("first", Quota::unlimited());
    static API: Limiter = Limiter::new("api", Quota::unlimited());

    // The sync's own threads and buffers belong to the idle process.
    FIRST.acquire_blocking(0)?;
    let tally = threads(stage, |user| API.acquire_blocking(user).map(drop))?;

    let deadline = Instant::now() + Duration::from_secs(3);
    loop {
        ratelimit_runtime::flush_blocking()?;
        let limits = Control::new().fleet_blocking(MINUTE)?.limits;
        let api = limits.iter().filter(|limit| limit.name == "api");
        let counts = api.flat_map(|limit| &limit.history);
        let confirmed = counts.map(|counts| counts.admitted()).sum();
        if confirmed >= tally.calls || Instant::now() > deadline {
            return Ok(Tally { confirmed, ..tally });
        }
        thread::sleep(Duration::from_millis(50));
    }
}
