//! A change to what the fleet obeys: as it is asked for, as it is recorded, and what came of it.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use super::fleet::Process;
use crate::model::key::{self, Key};
use crate::model::quota::{Rule, UNCAPPED};
use crate::model::time::Micros;
use crate::steering::record::{Callers, Effect, Mode, Record, unescape};

/// Whose budget a call draws on, as an operator reads and types it.
///
/// It prints only characters that mean nothing to a terminal or a shell, and parses back from that.
/// A tuple's parts are joined by `:`, other bytes are percent-encoded, and a hashed subject is
/// `sha256~` and its digest. Text in clear also stands for the same key inside
/// [`Hashed`](crate::Hashed).
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject(pub(super) String);

impl Subject {
    /// The subject of a key, as the application passes it to a limit.
    #[must_use]
    pub fn of<S>(key: impl Key<S>) -> Self {
        let mut subject = key::Subject::EVERYONE;
        // A key that cannot be printed is refused by every limit, so any subject will do for it.
        let _ = subject.write(&key);
        Self(subject.spelling())
    }

    /// The text of the key, split at each colon: the parts of a tuple. A part that is hashed, or
    /// was too long to keep, stays `sha256~` and its digest.
    #[must_use]
    pub fn parts(&self) -> Vec<String> {
        let spelling = if self.0 == "%" { "" } else { &self.0 };
        spelling.split(':').map(unescape).collect()
    }
}

impl FromStr for Subject {
    type Err = Infallible;

    fn from_str(typed: &str) -> Result<Self, Infallible> {
        Ok(Self(key::respell(typed.trim())))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An override or a block to [`set`](super::Control::set).
///
/// It never changes a limit's window or algorithm, so usage is kept. A block beats a subject's
/// override, which beats a plan's, which beats the limit's, which beats the code. The number and the
/// mode are overridden apart.
#[derive(Clone, Debug)]
#[must_use]
pub struct Override {
    pub(super) effect: Effect,
    pub(super) name: Option<String>,
    pub(super) per: Option<String>,
    pub(super) subject: Option<Subject>,
    pub(super) plans: Plans,
    pub(super) reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Plans {
    Unsaid,
    One(String),
    All,
}

impl Override {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            name: None,
            per: None,
            subject: None,
            plans: Plans::Unsaid,
            reason: String::new(),
        }
    }

    /// Gives a limit another number of permits, up to 10^12. If its callers pass several numbers,
    /// it needs a [`subject`](Self::subject), a [`plan`](Self::plan) or [`all_plans`](Self::all_plans).
    pub fn limit(name: impl Into<String>, limit: u64) -> Self {
        Self::new(Effect::Limit(limit)).name(name)
    }

    /// Switches a limit off, into shadow, or out of it.
    pub fn mode(name: impl Into<String>, mode: Mode) -> Self {
        Self::new(Effect::Mode(mode)).name(name)
    }

    /// Refuses a subject on every limit, and with it the tuples that begin with it.
    pub fn block(subject: Subject) -> Self {
        Self::new(Effect::Block).subject(subject)
    }

    /// Keeps it to the limit of this name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Keeps it to one subject.
    pub fn subject(mut self, subject: Subject) -> Self {
        self.subject = Some(subject);
        self
    }

    /// Keeps a number to one of the [`Plans`](crate::Plans), or else to the callers whose code has
    /// this quota: `"100"`, `"100/day"` or `"unlimited"`.
    pub fn plan(mut self, plan: impl Into<String>) -> Self {
        self.plans = Plans::One(plan.into());
        self
    }

    /// Gives a number to every caller, whatever its quota. It replaces those for single plans.
    pub fn all_plans(mut self) -> Self {
        self.plans = Plans::All;
        self
    }

    /// Keeps it to one window, spelt as in a quota: `"day"`, `"10s"` or `"concurrent"`. A number needs this if the
    /// limit has several.
    pub fn per(mut self, window: impl Into<String>) -> Self {
        self.per = Some(window.into());
        self
    }

    /// Why, for the log, in up to 1,024 bytes.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = reason.into();
        self
    }
}

/// An override in force, or an entry of the log. Its text is as it was typed, so escape it for a
/// terminal or a page.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// What it does, or did.
    pub effect: Effect,
    /// The limit; `None` for a block on every limit.
    pub name: Option<String>,
    /// The one window that it is for, spelt as in a quota.
    pub per: Option<String>,
    /// The one subject that it is for.
    pub subject: Option<Subject>,
    /// The one plan that it is for: its name, its number in the code, or `unlimited`.
    pub plan: Option<String>,
    /// When it was made, by the store's clock.
    pub at: SystemTime,
    /// When it ends by itself. `None` for a reset, and for a change that ended an override.
    pub until: Option<SystemTime>,
    /// Who made it.
    pub author: String,
    /// Why.
    pub reason: String,
}

impl Change {
    pub(super) fn of(record: &Record) -> Self {
        Self {
            effect: record.effect,
            name: record.name.clone(),
            per: record.window.map(Rule::spell_window),
            subject: record.subject.clone().map(Subject),
            plan: record.plan.clone().map(|callers| match callers {
                Callers::WithLimit(UNCAPPED..) => "unlimited".to_owned(),
                Callers::WithLimit(number) => number.to_string(),
                Callers::OnPlan(plan) => plan,
            }),
            at: Micros(record.revision).system_time(),
            until: (!record.ends.is_zero()).then(|| record.ends.system_time()),
            author: record.author.clone(),
            reason: record.reason.clone(),
        }
    }
}

/// What came of a change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Applied {
    /// The whole names of the limits that it touches.
    pub limits: Vec<String>,
    /// The subject as it was recorded. Text that the store does not hold in clear already is
    /// recorded as its digest.
    pub subject: Option<Subject>,
    /// How many live processes obey it.
    pub obeying: usize,
    /// The live processes that did not yet, after three seconds.
    pub lagging: Vec<Process>,
    /// Why it may do less than was meant, such as that the subject is unknown. Show them.
    pub warnings: Vec<String>,
}
