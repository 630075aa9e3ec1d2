//! The Redis scripts.
