//! Hands the application the alerts that `alert_at` has raised.

use std::fmt;
use std::pin::pin;
use std::time::SystemTime;

use futures_util::future::select;
use ratelimit_macros::blocking_twin;

use super::Outcome;
use super::control::Subject;
use crate::admission::Admission;
use crate::model::alert::Facts;
use crate::model::error::{ErrorKind, RateLimitError};
use crate::model::time::Micros;
use crate::runtime::{Runtime, current};
use crate::store::board::{AlertsRequest, BoardRequest};

const POLL_INTERVAL: Micros = Micros::from_millis(500);

/// The fleet's alerts, from the global runtime or the sandbox of a test.
///
/// ```
/// # async fn email(_: &str, _: String) -> std::io::Result<()> { Ok(()) }
/// # async fn consume() -> Result<(), ratelimit_runtime::RateLimitError> {
/// let alerts = ratelimit_runtime::alerts();
/// loop {
///     let alert = alerts.next().await?;
///     let text = format!("{} has used {}% of its {}", alert.subject(), alert.percent(), alert.name());
///     if email(alert.id(), text).await.is_ok() {
///         let _ = alert.ack().await; // if that fails, the alert comes again
///     }
/// }
/// # }
/// ```
pub fn alerts() -> Alerts {
    Alerts(current::sandbox())
}

/// The queue of alerts. Any number of processes may consume it, and each alert goes to one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Alerts(Option<Runtime>);

/// A subject's usage has reached one of a limit's [levels](crate::Limiter::alert_at).
///
/// No other consumer gets it while this value lives. If it is dropped without an [`ack`](Self::ack),
/// or its process dies or is cut off from Redis, it is offered again within 10 seconds.
pub struct Alert {
    facts: Facts,
    subject: Subject,
    text: String,
    runtime: Runtime,
    is_held: bool,
}

impl Alerts {
    /// The alerts of that runtime instead.
    pub fn with_runtime(self, runtime: &Runtime) -> Self {
        Self(Some(runtime.clone()))
    }

    /// Waits for the next alert, through any outage. It asks Redis twice a second.
    ///
    /// # Errors
    ///
    /// Only if the runtime's settings are wrong.
    #[blocking_twin(next_blocking)]
    pub async fn next(&self) -> Outcome<Alert> {
        let runtime = current::runtime(self.0.as_ref())?;
        let admission = runtime.admission()?;
        loop {
            let next = self.try_next().await;
            let pause = || {
                admission
                    .clock
                    .sleep_until(admission.clock.now() + POLL_INTERVAL)
            };
            match next {
                Ok(Some(alert)) => return Ok(alert),
                Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
                Err(_) => pause().await,
                Ok(None) => _ = select(pin!(admission.alert_raised()), pin!(pause())).await,
            }
        }
    }

    /// The next alert, if one is waiting now.
    ///
    /// # Errors
    ///
    /// If Redis does not answer.
    #[blocking_twin(try_next_blocking)]
    pub async fn try_next(&self) -> Outcome<Option<Alert>> {
        let runtime = current::runtime(self.0.as_ref())?;
        let admission = runtime.admission()?;
        // A full Redis takes no new alerts, and consuming the old ones makes room.
        let _ = admission.flush_alerts().await;
        loop {
            let text = ask(admission, AlertsRequest::Take).await?;
            if text.is_empty() {
                return Ok(None);
            } else if let Some(mut alert) = Alert::listed(&text, &runtime) {
                admission.hold_alert(text);
                alert.is_held = true;
                return Ok(Some(alert));
            }
        }
    }
}

async fn ask(admission: &Admission, request: AlertsRequest) -> Outcome<String> {
    let reply = admission.store.ask_board(BoardRequest::Alerts(request));
    (reply.await).map_err(|failure| RateLimitError::failed("", failure))
}

impl Alert {
    pub(crate) fn listed(text: &str, runtime: &Runtime) -> Option<Self> {
        let facts = Facts::parse(text)?;
        Some(Self {
            subject: facts.subject.parse().ok()?,
            facts,
            text: text.to_owned(),
            runtime: runtime.clone(),
            is_held: false,
        })
    }

    /// 32 hexadecimal digits, the same each time that this alert is offered. Use it as the idempotency
    /// key of whatever you send.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.facts.id
    }

    /// The limit's name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.facts.name
    }

    /// Whose usage it is. [`Subject::parts`] gives the text of the key.
    #[must_use]
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// The level that was reached.
    #[must_use]
    pub fn percent(&self) -> u8 {
        self.facts.percent
    }

    /// The permits that were in use then.
    #[must_use]
    pub fn used(&self) -> u64 {
        self.facts.used
    }

    /// The limit that was in force then.
    #[must_use]
    pub fn limit(&self) -> u64 {
        self.facts.limit
    }

    /// When the period ends, by the clock of Redis.
    #[must_use]
    pub fn resets_at(&self) -> SystemTime {
        self.facts.ends.system_time()
    }

    /// Takes the alert out of the queue for good.
    ///
    /// # Errors
    ///
    /// If Redis does not answer. The alert may then be offered again.
    #[blocking_twin(ack_blocking)]
    pub async fn ack(self) -> Outcome<()> {
        let request = AlertsRequest::Ack(self.text.clone());
        ask(self.runtime.admission()?, request).await.map(drop)
    }
}

impl Drop for Alert {
    fn drop(&mut self) {
        if let Some(admission) = self.runtime.admission().ok().filter(|_| self.is_held) {
            admission.held_alerts.remove(&self.text);
        }
    }
}

impl fmt::Debug for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alert")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("percent", &self.percent())
            .finish_non_exhaustive()
    }
}
