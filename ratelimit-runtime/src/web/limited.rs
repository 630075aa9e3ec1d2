//! What a handler returns once it has the `http` flag.

use super::headers::Headers;
use super::problem::Problem;
use crate::{Claim, RateLimitError, Slot};

/// A handler's own response or a refusal, with the headers for either. The attribute cannot know
/// the framework, so this is a response in each one that accepts `T`.
#[derive(Debug)]
pub struct Limited<T> {
    pub(super) outcome: Result<T, Box<RefusedResponse>>,
    pub(super) headers: Headers,
    pub(super) slots: Vec<Slot>,
}

#[derive(Debug)]
pub(super) struct RefusedResponse {
    pub(super) problem: Problem,
    pub(super) error: RateLimitError,
}

impl<T> Limited<T> {
    /// The value of the handler's body, or of its `fallback`.
    pub fn new(response: T, headers: Headers) -> Self {
        Self {
            outcome: Ok(response),
            headers,
            slots: Vec::new(),
        }
    }

    /// Keeps the slots until the response's body has ended.
    #[must_use]
    pub fn holding(mut self, slots: impl IntoIterator<Item = Slot>) -> Self {
        self.slots.extend(slots);
        self
    }

    /// The default refusal.
    pub fn refused(error: RateLimitError, stack: &[Claim]) -> Self {
        let problem = Problem::refusal(&error, stack);
        Self {
            headers: Headers::refused(&error, stack),
            slots: Vec::new(),
            outcome: Err(Box::new(RefusedResponse { problem, error })),
        }
    }
}
