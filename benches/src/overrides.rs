//! The 10,000 overrides that some contestants find in Redis. Setting them takes seconds, so it is
//! done once, and later turns get a copy of the keys.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::{Config, Limiter, Quota, Runtime};
use test_servers::Server;
use tokio::task::JoinSet;

use crate::job::{Contestant, Limit, Workload};
use crate::store::{Store, control_keys};

/// Subjects from 1 up to this have an override on each of two limits.
const SUBJECTS: u64 = 5_000;
const SETTERS: u64 = 1_000;

/// An override allows one more than the code does, so a worker can tell that it is in force.
pub const LIMITS: [(&str, Quota, u64); 2] = [
    (
        "leased",
        Quota::per_minute(Limit::AMPLE_MINUTE.permits),
        Limit::AMPLE_MINUTE.permits + 1,
    ),
    (
        "denied",
        Quota::per_second(Limit::FIVE_A_SECOND.permits),
        Limit::FIVE_A_SECOND.permits + 1,
    ),
];

/// Each key's name, and what `DUMP` makes of it.
type Dump = Vec<(String, Vec<u8>)>;

pub fn provide(store: &Store, contestant: Contestant) -> Result<()> {
    static DUMP: OnceLock<Dump> = OnceLock::new();

    let Contestant::OursOn(Workload::Leased(_) | Workload::Denied(_)) = contestant else {
        return Ok(());
    };
    if DUMP.get().is_none() {
        let dump = set_and_dump()?;
        DUMP.get_or_init(|| dump);
    }
    let mut connection = redis::Client::open(store.url())?.get_connection()?;
    for (key, value) in DUMP.get().into_iter().flatten() {
        redis::cmd("RESTORE")
            .arg(key)
            .arg(0)
            .arg(value)
            .exec(&mut connection)?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn set_all(url: String) -> Result<()> {
    let runtime = Runtime::new(Config::new(url).timeout(Duration::from_secs(10)))?;
    // Only a limit that has been called can be named.
    for (name, quota, _) in LIMITS {
        Limiter::new(name, quota)
            .with_runtime(&runtime)
            .acquire(0)
            .await?;
    }
    runtime.flush().await?;

    let control = Control::new().with_runtime(&runtime);
    let mut setters = JoinSet::new();
    for first in 1..=SETTERS {
        let control = control.clone();
        setters.spawn(async move {
            for subject in (first..=SUBJECTS).step_by(SETTERS as usize) {
                for (name, _, limit) in LIMITS {
                    let change = Override::limit(name, limit).subject(Subject::of(subject));
                    control.set(change, Duration::from_secs(86_400)).await?;
                }
            }
            anyhow::Ok(())
        });
    }
    setters
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    let in_force = control.overrides().await?.len() as u64;
    ensure!(
        in_force == 2 * SUBJECTS,
        "{in_force} overrides are in force"
    );
    Ok(())
}

fn set_and_dump() -> Result<Dump> {
    let server = Server::start();
    set_all(server.url())?;
    let dump = |key: String| {
        let value = server.query::<Option<Vec<u8>>>(&["DUMP", &key])?;
        Some((key, value))
    };
    Ok(control_keys(&server).into_iter().filter_map(dump).collect())
}
