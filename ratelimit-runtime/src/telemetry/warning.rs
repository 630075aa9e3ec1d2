//! The warnings that must be seen even by a program that has no `tracing` subscriber.

use std::fmt::Display;
use std::io::Write;

/// Writes to standard error, unless a subscriber takes our warnings.
pub(crate) fn print_if_unheard(warning: impl Display) {
    if !tracing::event_enabled!(tracing::Level::WARN) {
        // Unlike `eprintln!`, this does not panic when the stream is closed.
        let _ = writeln!(std::io::stderr(), "warning: {warning}");
    }
}
