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

use std::time::Duration;

pub use self::change::{Applied, Change, Override, Subject};
pub use self::doctor::{Finding, Level};
pub use self::error::{ControlError, ControlErrorKind};
pub use self::fleet::{Allowance, Counts, Fleet, HeavySubject, Limit, Process};
pub use self::plans::{AppliedPlans, NewPlans, PlanDifference};
pub use self::usage::Usage;
use pollster::block_on;

use self::view::View;
pub use self::watch::Watch;
use super::alerts::Alert;
use crate::model::plans::Plans;
use crate::runtime::Runtime;
pub use crate::steering::record::{Effect, Mode};

/// Reads and changes what a whole fleet obeys, through the store that it shares.
///
/// A name may be a limit's whole name, or only its last part: `search` for `app::search`. It must be
/// one that some process has called in the last 15 minutes or within its window, and has reported,
/// which takes a second. Every method fails while the store does not answer.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Control {
    runtime: Option<Runtime>,
    author: String,
}

/// Writes an async method and its blocking twin from one body.
macro_rules! async_and_blocking {
    ($(
        $(#[$doc:meta])*
        fn $name:ident / $blocking:ident($this:ident, $runtime:ident $(, $argument:ident: $type:ty)*) -> $output:ty $body:block
    )*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        ///
        /// [`ControlError::kind`] says why.
        pub async fn $name(&$this $(, $argument: $type)*) -> Result<$output, ControlError> {
            let runtime = $this.runtime()?;
            let $runtime = runtime.admission()?;
            $body
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), for a caller that is not async.")]
        ///
        /// # Errors
        ///
        #[doc = concat!("As `", stringify!($name), "`.")]
        pub fn $blocking(&self $(, $argument: $type)*) -> Result<$output, ControlError> {
            block_on(self.$name($($argument),*))
        }
    )*};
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

    fn runtime(&self) -> Result<Runtime, ControlError> {
        Ok(self.runtime.clone().map_or_else(Runtime::current, Ok)?)
    }

    async_and_blocking! {
        /// The live processes, and every limit with its counts over the last `history`, which is at
        /// most 15 minutes.
        fn fleet / fleet_blocking(self, admission, history: Duration) -> Fleet {
            Ok(fleet::summarise(&View::read(admission, "pxcqkms", history.into()).await?, history.into()))
        }

        /// The overrides and blocks in force, oldest first.
        fn overrides / overrides_blocking(self, admission) -> Vec<Change> {
            let view = View::read(admission, "o", Default::default()).await?;
            Ok(view.overrides().iter().map(Change::of).collect())
        }

        /// The last 1,000 changes, oldest first.
        fn log / log_blocking(self, admission) -> Vec<Change> {
            let view = View::read(admission, "l", Default::default()).await?;
            Ok(view.records('l').map(|record| Change::of(&record)).collect())
        }

        /// How the subject stands on each budget of the limits that have subjects. It charges nothing.
        fn usage / usage_blocking(self, admission, subject: &Subject) -> Vec<Usage> {
            let view = View::read(admission, "oqks", Default::default()).await?;
            usage::of(admission, &view, subject, None).await
        }

        /// [`usage`](Self::usage), for a subject that is on this one of the plans in force.
        fn usage_on_plan / usage_on_plan_blocking(self, admission, subject: &Subject, plan: &str) -> Vec<Usage> {
            let view = View::read(admission, "oqks", Default::default()).await?;
            usage::of(admission, &view, subject, Some(plan)).await
        }

        /// The plans in force, if any have been applied or brought by a process.
        fn plans / plans_blocking(self, admission) -> Option<Plans> {
            plans::in_force(admission).await
        }

        /// Puts new plans in force, and logs that. Applying those in force again changes nothing.
        fn apply_plans / apply_plans_blocking(self, admission, plans: NewPlans) -> AppliedPlans {
            plans::apply(admission, &self.author, plans).await
        }

        /// The alerts that nobody has acknowledged, including those that a consumer has now. It takes
        /// none of them, as [`alerts`](crate::alerts()) does.
        fn alerts / alerts_blocking(self, admission) -> Vec<Alert> {
            let _ = admission.flush_alerts().await;
            let (view, runtime) = (View::read(admission, "a", Default::default()).await?, self.runtime()?);
            let mut seen = foldhash::HashSet::default();
            let texts = view.lines('a').filter(|text| seen.insert(*text));
            Ok(texts.filter_map(|text| Alert::listed(text, &runtime)).collect())
        }

        /// Puts an override or a block in force for `span`, which is at most 366 days. It replaces
        /// one of the same kind for the same name, window and subject.
        ///
        /// Like every change, it returns once all live processes obey it, or after three seconds.
        fn set / set_blocking(self, admission, change: Override, span: Duration) -> Applied {
            steering::set(admission, &self.author, change, span).await
        }

        /// Ends the overrides of a limit's number and mode, for one subject or else those for all.
        fn unset / unset_blocking(self, admission, name: &str, subject: Option<&Subject>) -> Applied {
            steering::unset(admission, &self.author, name, subject).await
        }

        /// Ends every block of a subject.
        fn unblock / unblock_blocking(self, admission, subject: &Subject) -> Applied {
            steering::unblock(admission, &self.author, subject).await
        }

        /// Forgets what a subject has used of a limit, and lifts its lockout. `None` is for a limit without a key.
        fn reset / reset_blocking(self, admission, name: &str, subject: Option<&Subject>) -> Applied {
            steering::reset(admission, &self.author, name, subject).await
        }
    }
}
