//! Compiles every Rust example in the README and the manual.

#[doc = include_str!("attribute.md")]
mod attribute {}
