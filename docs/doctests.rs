//! Compiles every Rust example in the README and the manual.
