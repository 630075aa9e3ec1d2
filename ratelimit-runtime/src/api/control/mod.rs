//! Seeing and steering a running fleet: what the `ratelimit` command does, for your own admin page.
//!
//! ```
//! use std::time::Duration;
//! use ratelimit_runtime::control::{Control, Override, Subject};
//! use ratelimit_runtime::{Limiter, Quota};
//!
//! static TOKENS: Limiter = Limiter::new("tokens", Quota::per_day(1));
//!
//! # let _sandbox = ratelimit_runtime::testing::Sandbox::new().enter();
//! TOKENS.acquire_blocking("acme")?;
//!
//! let raise = Override::limit("tokens", 10).subject(Subject::of("acme")).reason("migration");
//! Control::new().author("ann").set_blocking(raise, Duration::from_secs(3_600))?;
//! assert_eq!(TOKENS.acquire_blocking("acme")?.remaining(), 8);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It also works on `memory://` and in a test's sandbox. Names, reasons and authors come back as
//! they were typed, so escape them for HTML.

mod change;
mod commit;
mod doctor;
mod error;
mod fleet;
mod plans;
mod reading;
mod steering;
mod subjects;
mod targets;
mod usage;
mod view;
mod watch;

use std::sync::Arc;

use ratelimit_macros::blocking_twin;

pub use self::change::{Applied, Change, Override, Subject};
pub use self::doctor::{Finding, Level};
pub use self::error::{ControlError, ControlErrorKind};
use self::error::{Outcome, require};
pub use self::fleet::{Allowance, Counts, Fleet, HeavySubject, Limit, Process};
pub use self::plans::{AppliedPlans, NewPlans, PlanDifference};
pub use self::usage::Usage;
use self::view::View;
pub use self::watch::Watch;
use super::alerts::Alert;
use crate::admission::Admission;
use crate::runtime::{Runtime, current};
pub use crate::steering::record::{Effect, Mode};

/// Reads and changes what a whole fleet obeys, through the store that it shares.
///
/// A name may be a limit's whole name, or only its last part: `search` for `app::search`. It must be
/// one that some process has called in the last 15 minutes or within its window, and has reported,
/// which takes a second.
///
/// Every method fails while the store does not answer. [`ControlError::kind`] says why one failed.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Control {
    runtime: Option<Runtime>,
    author: String,
}

impl Control {
    /// For the global runtime, or the sandbox of a test.
    pub fn new() -> Self {
        Self::default()
    }

    /// For that runtime instead.
    pub fn with_runtime(mut self, runtime: &Runtime) -> Self {
        self.runtime = Some(runtime.clone());
        self
    }

    /// Who the log says made each change, in up to 256 bytes.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.author = author.into();
        self
    }

    /// The overrides and blocks in force, oldest first.
    #[blocking_twin(overrides_blocking)]
    pub async fn overrides(&self) -> Outcome<Vec<Change>> {
        let admission = &self.admission()?;
        let view = View::read(admission, "o").await?;
        Ok(view.overrides().iter().map(Change::of).collect())
    }

    /// The last 1,000 changes, oldest first.
    #[blocking_twin(log_blocking)]
    pub async fn log(&self) -> Outcome<Vec<Change>> {
        let admission = &self.admission()?;
        let view = View::read(admission, "l").await?;
        Ok(view
            .records('l')
            .map(|record| Change::of(&record))
            .collect())
    }

    /// The alerts that nobody has acknowledged, including those that a consumer has now. It takes
    /// none of them, as [`alerts`](crate::alerts()) does.
    #[blocking_twin(alerts_blocking)]
    pub async fn alerts(&self) -> Outcome<Vec<Alert>> {
        let runtime = current::runtime(self.runtime.as_ref())?;
        let admission = runtime.admission()?;
        let _ = admission.flush_alerts().await;
        let view = View::read(admission, "a").await?;
        let mut seen = foldhash::HashSet::default();
        let texts = view.lines('a').filter(|text| seen.insert(*text));
        Ok(texts
            .filter_map(|text| Alert::listed(text, &runtime))
            .collect())
    }

    fn admission(&self) -> Outcome<Arc<Admission>> {
        Ok(current::runtime(self.runtime.as_ref())?
            .admission()?
            .clone())
    }

    /// The same for a change, which must not be made unless it can be logged.
    fn admission_to_change(&self, reason: &str) -> Outcome<Arc<Admission>> {
        require(
            self.author.len() <= 256,
            "the author must be at most 256 bytes",
        )?;
        require(
            reason.len() <= 1_024,
            "the reason must be at most 1,024 bytes",
        )?;
        self.admission()
    }
}
