//! A limit as a client may see it.

use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{Claim, RateLimitError, Status};

/// Leaves printable ASCII that needs no escape in a structured field's string or in JSON. `%` and
/// `~` are encoded so that two names can never be spelled alike.
const ENCODED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%').add(b'~');

/// A limit's name without its module path. Names must be unique within a header, so the second
/// `search` of a stack is `search~2`.
#[derive(Clone, Copy, Debug)]
pub(super) struct PolicyName {
    stem: &'static str,
    ordinal: usize,
}

impl PolicyName {
    /// The name of the limit `name`, which follows the limits `earlier` in its stack.
    pub(super) fn new(name: &'static str, earlier: impl Iterator<Item = &'static str>) -> Self {
        let own = stem(name);
        Self {
            stem: own,
            ordinal: earlier.filter(|name| stem(name) == own).count() + 1,
        }
    }

    /// The name under which admitted responses list the limit that raised `error`.
    pub(super) fn of_refusal(error: &RateLimitError, stack: &[Claim]) -> Self {
        let requests = stack.iter().map(|claim| &claim.request);
        let requests = requests.filter(|request| {
            !request.limit.charge.budget.shadow && !request.limit.coded.is_slots()
        });
        let window = error.status().map(|status| status.window());
        let at = requests.clone().position(|request| {
            request.name() == error.name()
                && window.is_none_or(|window| window == request.limit.coded.per.duration())
        });
        let earlier = requests.take(at.unwrap_or(0)).map(|request| request.name());
        Self::new(error.static_name(), earlier)
    }

    pub(super) fn next(self) -> Self {
        Self {
            ordinal: self.ordinal + 1,
            ..self
        }
    }

    pub(super) fn write_quoted(self, out: &mut Vec<u8>) {
        out.push(b'"');
        for piece in utf8_percent_encode(self.stem, ENCODED) {
            out.extend_from_slice(piece.as_bytes());
        }
        if self.ordinal > 1 {
            out.push(b'~');
            out.extend_from_slice(itoa::Buffer::new().format(self.ordinal).as_bytes());
        }
        out.push(b'"');
    }
}

/// `search`, for the default names `app::search` and `app::search#2`.
fn stem(name: &str) -> &str {
    match name.as_bytes().windows(2).rposition(|pair| pair == b"::") {
        Some(at) => {
            let function = &name[at + 2..];
            function
                .split_once('#')
                .map_or(function, |(function, _)| function)
        }
        None => name,
    }
}

/// One limit, and how it stands.
#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub name: PolicyName,
    pub status: Status,
    /// In whole seconds. `None` if no store was asked, so that nothing is known to remain either.
    pub reset: Option<u64>,
}

impl Policy {
    /// `None` for slots or an unlimited quota, which have no rate to announce.
    pub(super) fn new(name: PolicyName, status: Status, reset: Option<u64>) -> Option<Self> {
        let has_rate = !status.window().is_zero() && status.limit() != u64::MAX;
        has_rate.then_some(Self {
            name,
            status,
            reset,
        })
    }
}

/// With nothing left, a client waits for the reset, so it is the time until a call passes again.
///
/// A sliding log stamps a call at the end of its millisecond. The response takes longer than that
/// to be acted on, and rounding it up would give a one-second window a reset of two.
#[cfg(any(feature = "axum", feature = "actix", feature = "tower"))]
pub(super) fn reset(status: &Status) -> u64 {
    let next_call = status.retry_after().filter(|_| status.remaining() == 0);
    let (reset, window) = (next_call.unwrap_or(status.reset_after()), status.window());
    let overhangs = reset > window && reset - window <= Duration::from_millis(1);
    whole_seconds(if overhangs { window } else { reset })
}

/// Rounds up: a client that believes a header must never come back too early.
pub(super) fn whole_seconds(span: Duration) -> u64 {
    span.as_secs()
        .saturating_add(u64::from(span.subsec_nanos() > 0))
}
