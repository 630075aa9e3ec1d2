//! Checks a runtime's Redis for what breaks or weakens limits, and names each fix.

mod causes;
mod info;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use pollster::block_on;
use redis::{FromRedisValue, InfoDict};

use self::causes::{explain, hangs_up_at_once};
use self::info::{eviction, persistence, version};
use super::view::{View, ask};
use super::{Control, ControlError};
use crate::admission::Admission;
use crate::model::error::RateLimitError;
use crate::model::failure::{Cause, Failure};
use crate::model::key::{Budget, Subject};
use crate::model::operation::{Action, Charge};
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::runtime::Runtime;
use crate::store::board::{AlertsRequest, BoardRequest};
use crate::store::redis::endpoint::{Endpoint, Topology};

const CHECKS: [&str; 10] = [
    "url",
    "topology",
    "version",
    "permissions",
    "eviction",
    "persistence",
    "latency",
    "clock",
    "recovery",
    "alerts",
];
const SLOW: Duration = Duration::from_millis(50);

/// What one check of [`Control::diagnose`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// `url`, `topology`, `version`, `permissions`, `eviction`, `persistence`, `latency`, `clock`,
    /// `recovery` or `alerts`.
    pub check: &'static str,
    /// How much it matters.
    pub level: Level,
    /// What was found, or why nothing was. It may quote the server, and never holds a password.
    pub detail: String,
    /// What to do about it.
    pub fix: Option<&'static str>,
}

/// How much a [`Finding`] matters, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// Nothing is wrong.
    Ok,
    /// The check could not be made.
    Unchecked,
    /// Limits work, but can be slow or can forget.
    Warning,
    /// Limits cannot be shared or steered.
    Failure,
}

/// A finding without the name of its check.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Verdict(Level, String, Option<&'static str>);

impl Verdict {
    fn ok(detail: impl ToString) -> Self {
        Self(Level::Ok, detail.to_string(), None)
    }

    fn unchecked(why: &str) -> Self {
        Self(Level::Unchecked, format!("not checked: {why}"), None)
    }

    fn warning(detail: impl ToString, fix: &'static str) -> Self {
        Self(Level::Warning, detail.to_string(), Some(fix))
    }

    fn failure(detail: impl ToString, fix: &'static str) -> Self {
        Self(Level::Failure, detail.to_string(), Some(fix))
    }
}

type Verdicts = Vec<(&'static str, Verdict)>;

impl Control {
    /// Checks the store. Every check has a finding, or several if a Cluster's primaries differ. A
    /// Redis that does not answer is a finding too.
    ///
    /// # Errors
    ///
    /// Only if the runtime's settings are wrong.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, ControlError> {
        let runtime = self.runtime()?;
        let mut verdicts = Verdicts::new();
        let why_not = examine(&runtime, &mut verdicts).await?;
        for check in CHECKS {
            if verdicts.iter().all(|(made, _)| *made != check) {
                verdicts.push((check, Verdict::unchecked(why_not)));
            }
        }
        verdicts.sort_by_key(|(made, _)| CHECKS.iter().position(|check| check == made));
        let finding = |(check, Verdict(level, detail, fix))| Finding {
            check,
            level,
            detail,
            fix,
        };
        Ok(verdicts.into_iter().map(finding).collect())
    }

    /// [`diagnose`](Self::diagnose), for a caller that is not async.
    ///
    /// # Errors
    ///
    /// As `diagnose`.
    pub fn diagnose_blocking(&self) -> Result<Vec<Finding>, ControlError> {
        block_on(self.diagnose())
    }
}

/// Makes the checks that it can, and returns why it could not make the others.
async fn examine(runtime: &Runtime, found: &mut Verdicts) -> Result<&'static str, ControlError> {
    let admission = runtime.admission()?;
    let endpoint = (runtime.config().check()).map_err(RateLimitError::misconfigured)?;
    let servers = match endpoint {
        Endpoint::Redis(servers) if admission.store.is_shared() => servers,
        _ => {
            let fix = "give every process the same Redis URL";
            found.push((
                "url",
                Verdict::warning("limits hold in one process only", fix),
            ));
            return Ok("there is no Redis");
        }
    };
    if let Err(failure) = admission.store.ping().await {
        let is_full = hangs_up_at_once(&failure, &servers.layout).await;
        found.push(is_full.map_or_else(|| explain(&failure), |verdict| ("url", verdict)));
        return Ok("Redis cannot decide limits");
    }
    let url = if servers.warnings.is_empty() {
        Verdict::ok("Redis answers, and accepts the login")
    } else {
        Verdict::warning(servers.warnings.join("; "), "see docs/connecting.md")
    };
    found.push(("url", url));
    found.extend((admission.store.topology()).map(|one| ("topology", topology(one))));
    read_info(admission, found).await;

    let measured = measure(admission, found).await;
    found.push(match measured.map_err(|error| error.failure) {
        Err(Some(failure)) => explain(&failure),
        _ => try_writing(admission).await,
    });
    Ok("Redis did not answer that question")
}

fn topology(topology: Topology) -> Verdict {
    Verdict::ok(match topology {
        Topology::Single => "one server",
        Topology::Cluster => "a Cluster",
        Topology::Slots => "an endpoint that keeps a script to one slot",
        Topology::Tags => "a proxy that shards by hash tag",
        Topology::Keys => "a proxy that shards by the whole key",
    })
}

async fn read_info(admission: &Admission, found: &mut Verdicts) {
    let is_proxy = matches!(
        admission.store.topology(),
        Some(Topology::Tags | Topology::Keys)
    );
    let read = |value| match value {
        Ok(value) => InfoDict::from_redis_value(value)
            .map_err(|_| Verdict::unchecked("the reply to INFO is not text")),
        Err(_) if is_proxy => Err(Verdict::unchecked("a sharding proxy does not relay INFO")),
        Err(Failure::Outage(fault)) if fault.cause == Cause::Permission => Err(Verdict(
            Level::Unchecked,
            "not checked: this user may not run INFO".to_owned(),
            Some("run this as a user with +info; limits do not need it"),
        )),
        Err(Failure::Outage(fault)) => Err(Verdict::unchecked(&format!("INFO failed: {fault}"))),
        Err(_) => Err(Verdict::unchecked("INFO took too long")),
    };
    let replies = admission.store.inspect(redis::cmd("INFO")).await;
    let nodes: BTreeMap<_, _> = (replies.into_iter())
        .map(|reply| (reply.node, read(reply.value)))
        .collect();
    for (check, judge) in [
        ("version", version as fn(&InfoDict) -> Option<Verdict>),
        ("eviction", eviction),
        ("persistence", persistence),
    ] {
        let mut alike = BTreeMap::<_, Vec<&str>>::new();
        for (node, info) in &nodes {
            let verdict = match info {
                Ok(info) => judge(info).unwrap_or(Verdict::unchecked("INFO does not say")),
                Err(verdict) => verdict.clone(),
            };
            alike.entry(verdict).or_default().push(node);
        }
        for (mut verdict, some) in alike {
            if some.len() < nodes.len() {
                verdict.1 = format!("{}: {}", some.join(", "), verdict.1);
            }
            found.push((check, verdict));
        }
    }
}

/// Goes by the fastest of a few round trips, since the others include this machine's own delays.
async fn measure(admission: &Admission, found: &mut Verdicts) -> Result<(), ControlError> {
    let mut fastest = (Duration::MAX, Duration::ZERO, "");
    for _ in 0..5 {
        let (began, sent) = (Instant::now(), SystemTime::now());
        let theirs = View::read(admission, "", Micros::ZERO)
            .await?
            .now
            .system_time();
        let round_trip = began.elapsed();
        fastest = fastest.min(match theirs.duration_since(sent + round_trip / 2) {
            Ok(ahead) => (round_trip, ahead, "ahead of"),
            Err(behind) => (round_trip, behind.duration(), "behind"),
        });
    }
    let (round_trip, offset, direction) = fastest;

    let detail = format!("a round trip from here takes {round_trip:.1?}");
    let latency = if round_trip < SLOW {
        Verdict::ok(detail)
    } else {
        Verdict::warning(detail, "run nearer to Redis, or lease the busy limits")
    };
    let clock = if offset < Duration::from_secs(1) + round_trip / 2 {
        Verdict::ok("Redis's clock agrees with this machine's")
    } else {
        Verdict::warning(
            format!("Redis's clock is {offset:.1?} {direction} this machine's"),
            "run NTP on both; windows and overrides end by Redis's clock",
        )
    };
    let recovery = recovery(&View::read(admission, "x", Micros::ZERO).await?);
    found.extend([("latency", latency), ("clock", clock)]);
    found.extend(recovery.into_iter().map(|verdict| ("recovery", verdict)));
    let status = ask(admission, BoardRequest::Alerts(AlertsRequest::Status)).await?;
    found.push(("alerts", alerts(&status)));
    Ok(())
}

fn alerts(status: &str) -> Verdict {
    const FIX: &str = "consume them with `ratelimit_runtime::alerts()` or `ratelimit alerts --ack`";
    const LONG_WAIT: Micros = Micros::from_millis(3_600_000);
    let mut numbers = status
        .split(' ')
        .map(|word| word.parse().unwrap_or_default());
    let [dropped, at, age] = [(); 3].map(|()| numbers.next().unwrap_or_default());
    let waited = humantime::format_duration(Duration::from_secs(age / Micros::SECOND.0));
    let at = humantime::format_rfc3339_seconds(Micros(at).system_time());
    match dropped {
        0 if Micros(age) < LONG_WAIT => {
            Verdict::ok("none has been dropped, or has waited for an hour")
        }
        0 => Verdict::warning(format!("an alert has waited for {waited}"), FIX),
        _ => Verdict::warning(
            format!("the queue was full, and dropped {dropped} of its oldest, the last at {at}"),
            FIX,
        ),
    }
}

fn recovery(view: &View) -> Vec<Verdict> {
    const DAY: Duration = Duration::from_secs(86_400);
    let ((lost_at, uncharged), mut verdicts) = (view.recovery(), Vec::new());
    if let Some(at) = lost_at.filter(|&at| (view.now - at).duration() < DAY) {
        let at = humantime::format_rfc3339_seconds(at.min(view.now).system_time());
        verdicts.push(Verdict::warning(
            format!("Redis was found to have lost data at {at}"),
            "look for a restart, a failover or eviction; only what live processes knew is back",
        ));
    }
    if uncharged > 0 {
        verdicts.push(Verdict::warning(
            format!("{uncharged} permits that an outage admitted are not charged yet"),
            "keep those processes running until this clears",
        ));
    }
    if verdicts.is_empty() {
        verdicts.push(Verdict::ok(
            "no loss in the last day is known, and no outage is left to charge",
        ));
    }
    verdicts
}

/// A user who may only look passes `ping` too. This comes last, since a refusal costs the connection.
async fn try_writing(admission: &Admission) -> (&'static str, Verdict) {
    let rule = Rule {
        per: Micros::SECOND,
        limit: 1,
        capacity: 1,
        ..Rule::NONE
    };
    let charge = Charge::new(
        Budget::new("ratelimit-doctor", &Subject::EVERYONE, &rule, false),
        rule,
        0,
    );
    let now = admission.clock.now();
    let verdict = match admission
        .store
        .administer(Action::Pause(Micros::SECOND), &charge, now)
        .await
    {
        Ok(_) => Verdict::ok("this user can decide limits and read the fleet"),
        Err(Failure::Outage(fault)) if fault.cause == Cause::Permission => Verdict::warning(
            format!("this user can look, but cannot write a budget: {fault}"),
            "to decide limits or change them, use the ACL in docs/operations.md",
        ),
        Err(failure) => return explain(&failure),
    };
    ("permissions", verdict)
}
