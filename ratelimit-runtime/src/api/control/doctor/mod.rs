//! Checks a runtime's Redis for what breaks or weakens limits, and names each fix.

mod causes;
mod info;

use std::time::{Duration, Instant, SystemTime};

use ratelimit_macros::blocking_twin;

use self::causes::{explain, hangs_up_at_once};
use super::Control;
use super::error::Outcome;
use super::view::{View, numbers};
use crate::admission::Admission;
use crate::model::error::RateLimitError;
use crate::model::failure::{Cause, Failure};
use crate::model::key::{Budget, Subject};
use crate::model::operation::{Action, Charge};
use crate::model::quota::Rule;
use crate::model::time::Micros;
use crate::runtime::{Runtime, current};
use crate::store::board::{AlertsRequest, BoardRequest};
use crate::store::redis::endpoint::Endpoint;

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

impl Finding {
    fn ok(check: &'static str, detail: impl ToString) -> Self {
        Self {
            check,
            level: Level::Ok,
            detail: detail.to_string(),
            fix: None,
        }
    }

    fn unchecked(check: &'static str, why: &str) -> Self {
        Self {
            level: Level::Unchecked,
            ..Self::ok(check, format!("not checked: {why}"))
        }
    }

    fn warning(check: &'static str, detail: impl ToString, fix: &'static str) -> Self {
        Self {
            level: Level::Warning,
            fix: Some(fix),
            ..Self::ok(check, detail)
        }
    }

    fn failure(check: &'static str, detail: impl ToString, fix: &'static str) -> Self {
        Self {
            level: Level::Failure,
            ..Self::warning(check, detail, fix)
        }
    }
}

impl Control {
    /// Checks the store. Every check has a finding, or several if a Cluster's primaries differ. A
    /// Redis that does not answer is a finding too.
    ///
    /// # Errors
    ///
    /// Only if the runtime's settings are wrong.
    #[blocking_twin(diagnose_blocking)]
    pub async fn diagnose(&self) -> Outcome<Vec<Finding>> {
        let mut found = Vec::new();
        let why_not = examine(&current::runtime(self.runtime.as_ref())?, &mut found).await?;
        for check in CHECKS {
            if found.iter().all(|one| one.check != check) {
                found.push(Finding::unchecked(check, why_not));
            }
        }
        found.sort_by_key(|one| CHECKS.iter().position(|check| *check == one.check));
        Ok(found)
    }
}

/// Makes the checks that it can, and returns why it could not make the others.
async fn examine(runtime: &Runtime, found: &mut Vec<Finding>) -> Outcome<&'static str> {
    let admission = runtime.admission()?;
    let endpoint = (runtime.config().check()).map_err(RateLimitError::misconfigured)?;
    let (Endpoint::Redis(servers), true) = (endpoint, admission.store.is_shared()) else {
        let fix = "give every process the same Redis URL";
        found.push(Finding::warning(
            "url",
            "limits hold in one process only",
            fix,
        ));
        return Ok("there is no Redis");
    };
    if let Err(failure) = admission.store.ping().await {
        let is_full = hangs_up_at_once(&failure, &servers.layout).await;
        found.push(is_full.unwrap_or_else(|| explain(failure)));
        return Ok("Redis cannot decide limits");
    }
    found.push(if servers.warnings.is_empty() {
        Finding::ok("url", "Redis answers, and accepts the login")
    } else {
        Finding::warning("url", servers.warnings.join("; "), "see docs/connecting.md")
    });
    let topology = admission.store.topology();
    found.extend(topology.map(|topology| Finding::ok("topology", topology)));
    info::read(admission, found).await;

    let last = match measure(admission, found).await {
        Ok(()) => try_writing(admission).await,
        Err(failure) => explain(failure),
    };
    found.push(last);
    Ok("Redis did not answer that question")
}

/// Goes by the fastest of a few round trips, since the others include this machine's own delays.
async fn measure(admission: &Admission, found: &mut Vec<Finding>) -> Result<(), Failure> {
    let mut fastest = (Duration::MAX, Duration::ZERO, "");
    for _ in 0..5 {
        let (began, sent) = (Instant::now(), SystemTime::now());
        let theirs = View::read(admission, "").await?.now.system_time();
        let round_trip = began.elapsed();
        fastest = fastest.min(match theirs.duration_since(sent + round_trip / 2) {
            Ok(ahead) => (round_trip, ahead, "ahead of"),
            Err(behind) => (round_trip, behind.duration(), "behind"),
        });
    }
    let (round_trip, offset, direction) = fastest;

    let detail = format!("a round trip from here takes {round_trip:.1?}");
    found.push(if round_trip < SLOW {
        Finding::ok("latency", detail)
    } else {
        Finding::warning(
            "latency",
            detail,
            "run nearer to Redis, or lease the busy limits",
        )
    });
    found.push(if offset < Duration::from_secs(1) + round_trip / 2 {
        Finding::ok("clock", "Redis's clock agrees with this machine's")
    } else {
        let detail = format!("Redis's clock is {offset:.1?} {direction} this machine's");
        let fix = "run NTP on both; windows and overrides end by Redis's clock";
        Finding::warning("clock", detail, fix)
    });
    found.extend(recovery(&View::read(admission, "x").await?));
    let request = BoardRequest::Alerts(AlertsRequest::Status);
    found.push(alerts(&admission.store.ask_board(request).await?));
    Ok(())
}

fn alerts(status: &str) -> Finding {
    const LONG_WAIT: Micros = Micros::from_millis(3_600_000);
    let [dropped, at, age] = numbers(status);
    let detail = if dropped > 0 {
        let at = humantime::format_rfc3339_seconds(Micros(at).system_time());
        format!("the queue was full, and dropped {dropped} of its oldest, the last at {at}")
    } else if Micros(age) >= LONG_WAIT {
        let waited = humantime::format_duration(Duration::from_secs(age / Micros::SECOND.0));
        format!("an alert has waited for {waited}")
    } else {
        return Finding::ok("alerts", "none has been dropped, or has waited for an hour");
    };
    let fix = "consume them with `ratelimit_runtime::alerts()` or `ratelimit alerts --ack`";
    Finding::warning("alerts", detail, fix)
}

fn recovery(view: &View) -> Vec<Finding> {
    const DAY: Duration = Duration::from_secs(86_400);
    let ((lost_at, uncharged), mut found) = (view.recovery(), Vec::new());
    if let Some(at) = lost_at.filter(|&at| (view.now - at).duration() < DAY) {
        let at = humantime::format_rfc3339_seconds(at.min(view.now).system_time());
        found.push(Finding::warning(
            "recovery",
            format!("Redis was found to have lost data at {at}"),
            "look for a restart, a failover or eviction; only what live processes knew is back",
        ));
    }
    if uncharged > 0 {
        found.push(Finding::warning(
            "recovery",
            format!("{uncharged} permits that an outage admitted are not charged yet"),
            "keep those processes running until this clears",
        ));
    }
    if found.is_empty() {
        let detail = "no loss in the last day is known, and no outage is left to charge";
        found.push(Finding::ok("recovery", detail));
    }
    found
}

/// A user who may only look passes `ping` too. This comes last, since a refusal costs the connection.
async fn try_writing(admission: &Admission) -> Finding {
    let rule = Rule {
        per: Micros::SECOND,
        limit: 1,
        capacity: 1,
        ..Rule::NONE
    };
    let budget = Budget::new("ratelimit-doctor", &Subject::EVERYONE, &rule, false);
    let (pause, charge) = (Action::Pause(Micros::SECOND), Charge::new(budget, rule, 0));
    match admission
        .store
        .administer(pause, &charge, admission.clock.now())
        .await
    {
        Ok(_) => Finding::ok(
            "permissions",
            "this user can decide limits and read the fleet",
        ),
        Err(Failure::Outage(fault)) if fault.cause == Cause::Permission => Finding::warning(
            "permissions",
            format!("this user can look, but cannot write a budget: {fault}"),
            "to decide limits or change them, use the ACL in docs/operations.md",
        ),
        Err(failure) => explain(failure),
    }
}
