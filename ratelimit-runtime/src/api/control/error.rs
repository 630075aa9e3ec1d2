//! Why the fleet could not be read or changed.

use std::fmt;

use self::ControlErrorKind::{Invalid, Unavailable};
use crate::model::error::{ErrorKind, RateLimitError};
use crate::model::failure::Failure;

pub(super) type Outcome<T> = Result<T, ControlError>;

/// Why a [`Control`](super::Control) could not do what was asked.
#[derive(Clone, Debug)]
pub struct ControlError {
    kind: ControlErrorKind,
    message: String,
    candidates: Vec<String>,
}

/// The kinds of [`ControlError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ControlErrorKind {
    /// No limit has that name or window, or there is no such override to end.
    NotFound,
    /// Several limits have that name, or the limit has several windows or plans.
    Ambiguous,
    /// A value is out of range, or the runtime's settings are wrong.
    Invalid,
    /// There are 10,000 blocks already, or 10,000 other overrides.
    Full,
    /// The store did not answer. A change may have been made all the same.
    Unavailable,
}

impl ControlErrorKind {
    pub(super) fn because(self, message: impl fmt::Display) -> ControlError {
        ControlError {
            kind: self,
            message: message.to_string(),
            candidates: Vec::new(),
        }
    }
}

impl ControlError {
    pub(super) fn among(mut self, candidates: impl IntoIterator<Item = impl ToString>) -> Self {
        self.candidates = candidates.into_iter().map(|one| one.to_string()).collect();
        self.candidates.sort();
        self.candidates.dedup();
        self
    }

    /// What kind of failure this is.
    #[must_use]
    pub fn kind(&self) -> ControlErrorKind {
        self.kind
    }

    /// The names or quotas to choose from. The message lists the first twenty.
    #[must_use]
    pub fn candidates(&self) -> &[String] {
        &self.candidates
    }
}

pub(super) fn require(holds: bool, rule: &str) -> Outcome<()> {
    (holds.then_some(())).ok_or_else(|| Invalid.because(rule))
}

impl From<RateLimitError> for ControlError {
    fn from(error: RateLimitError) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Invalid.because(error),
            _ => Unavailable.because(error),
        }
    }
}

impl From<Failure> for ControlError {
    fn from(failure: Failure) -> Self {
        RateLimitError::failed("", failure).into()
    }
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 20;
        f.write_str(&self.message)?;
        for (index, candidate) in self.candidates.iter().take(LISTED).enumerate() {
            let before = if index == 0 { "; choose from" } else { "," };
            write!(f, "{before} {candidate:?}")?;
        }
        match self.candidates.len().saturating_sub(LISTED) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl std::error::Error for ControlError {}
