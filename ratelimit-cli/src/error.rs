//! Why a command failed: what it says on standard error, and its exit code.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use ratelimit_runtime::control::{ControlError, ControlErrorKind};

use crate::text::harmless;

const REFUSED: u8 = 1;
const USAGE: u8 = 2;
const UNAVAILABLE: u8 = 3;

pub struct Error {
    code: u8,
    lines: Vec<String>,
}

impl Error {
    fn new(code: u8, message: impl ToString) -> Self {
        let lines = vec![format!("error: {}", message.to_string())];
        Self { code, lines }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(USAGE, message)
    }

    pub fn refused(message: impl ToString) -> Self {
        Self::new(REFUSED, message)
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.lines.push(hint.into());
        self
    }

    pub fn report(&self) -> ExitCode {
        self.lines.iter().for_each(|line| tell(line));
        ExitCode::from(self.code)
    }
}

impl From<ControlError> for Error {
    fn from(error: ControlError) -> Self {
        match error.kind() {
            ControlErrorKind::Unavailable => {
                Self::new(UNAVAILABLE, error).hint("`ratelimit doctor` checks the connection.")
            }
            _ => Self::new(REFUSED, error),
        }
    }
}

impl From<clap::Error> for Error {
    fn from(error: clap::Error) -> Self {
        let lines = error.to_string().lines().map(str::to_owned).collect();
        Self { code: USAGE, lines }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(REFUSED, format_args!("cannot write the output: {error}"))
    }
}

/// Writes one line on standard error, which may be closed.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(&hide_urls(line)));
}

/// A message quotes the argument that it is about, which may be a URL in the wrong place.
fn hide_urls(line: &str) -> String {
    env::args_os().fold(line.to_owned(), |line, argument| {
        match argument.to_string_lossy().trim().split_once("://") {
            Some((_, rest)) if rest.contains(['@', '?']) => {
                let quoted = format!("{rest:?}");
                (line.replace(rest, "<hidden>")).replace(&quoted[1..quoted.len() - 1], "<hidden>")
            }
            _ => line,
        }
    })
}
