//! Logins that expire.
