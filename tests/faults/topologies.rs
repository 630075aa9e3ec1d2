//! What can be behind a plain URL.
