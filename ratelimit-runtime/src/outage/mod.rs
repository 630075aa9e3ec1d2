//! What decides while the store does not.

pub(crate) mod known;
