//! Fleet-wide rate limits.
