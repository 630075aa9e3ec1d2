//! What a handler returns once it has the `http` flag.

use super::headers::Headers;
use super::refusal::Refusal;
use crate::{Claim, RateLimitError, Slot};

/// A handler's own response or a refusal, with the headers for either. The attribute cannot know
/// the framework, so this is a response in each one that accepts `T`.
#[derive(Debug)]
pub struct Limited<T> {
    pub(super) outcome: Result<(T, Headers), Box<Refusal>>,
    pub(super) slots: Vec<Slot>,
}

impl<T> Limited<T> {
    /// The value of the handler's body, or of its `fallback`.
    pub fn new(response: T, headers: Headers) -> Self {
        Self {
            outcome: Ok((response, headers)),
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
        Self {
            outcome: Err(Box::new(Refusal::new(error, stack))),
            slots: Vec::new(),
        }
    }
}
