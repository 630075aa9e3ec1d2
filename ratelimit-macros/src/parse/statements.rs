//! The part of a body that runs once the check has passed.

use proc_macro2::{Span, TokenStream};

/// The code that a limit guards.
pub struct Statements {
    pub tokens: TokenStream,
    /// The user's own braces: their edition decides when the last temporaries are dropped.
    pub braces: Span,
}
