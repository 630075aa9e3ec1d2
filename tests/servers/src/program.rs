//! Where the servers' binaries are.

use std::env;
use std::ffi::OsString;
use std::path::Path;

/// Debian's place for it, which is not on an ordinary user's `PATH`.
const DEBIAN_NUTCRACKER: &str = "/usr/sbin/nutcracker";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Program {
    Redis,
    Kvrocks,
    Nutcracker,
}

impl Program {
    pub(crate) fn binary(self) -> OsString {
        let (variable, default) = match self {
            Self::Redis => ("REDIS_SERVER", "redis-server"),
            Self::Kvrocks => ("KVROCKS", "kvrocks"),
            Self::Nutcracker if Path::new(DEBIAN_NUTCRACKER).exists() => {
                ("NUTCRACKER", DEBIAN_NUTCRACKER)
            }
            Self::Nutcracker => ("NUTCRACKER", "nutcracker"),
        };
        env::var_os(variable)
            .filter(|binary| !binary.is_empty())
            .unwrap_or_else(|| default.into())
    }

    /// What to do when the binary is missing.
    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::Redis => {
                "Install Redis (`apt-get install redis-server` or `brew install redis`), \
                 or set REDIS_SERVER to the path of a Redis or Valkey server."
            }
            Self::Kvrocks => "Install Kvrocks (conda-forge has it), or set KVROCKS to its path.",
            Self::Nutcracker => {
                "Install twemproxy (`apt-get install nutcracker`), or set NUTCRACKER to its path."
            }
        }
    }
}
