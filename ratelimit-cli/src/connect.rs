//! Finds the fleet's Redis, and says who is asking.

use std::time::Duration;
use std::{env, io};

use ratelimit_runtime::control::Control;
use ratelimit_runtime::{Alerts, Config, ErrorKind, Runtime};

use crate::error::Error;

/// Each run connects cold, perhaps with TLS and from far away.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connected {
    pub control: Control,
    pub health: Health,
    pub alerts: Alerts,
}

/// Writes as a call would. It has a connection of its own, so that reading goes on when that fails.
#[derive(Clone)]
pub struct Health(Runtime);

impl Health {
    /// Why Redis cannot decide the fleet's calls, if it cannot.
    pub fn trouble(&self) -> Option<String> {
        let error =
            (self.0.ping_blocking().err()).filter(|one| one.kind() == ErrorKind::Unavailable)?;
        Some(format!(
            "calls follow their outage policy, and processes may not report: {error}"
        ))
    }
}

pub fn connect(url: Option<String>, prefix: Option<String>) -> Result<Connected, Error> {
    let variables = ["RATELIMIT_REDIS_URL", "REDIS_URL"].map(env::var_os);
    let from_env = (variables.into_iter().flatten())
        .map(|url| url.to_string_lossy().into_owned())
        .find(|url| !url.trim().is_empty());
    let Some(url) = url.or(from_env) else {
        return Err(Error::usage(
            "no Redis URL is set: pass --url, or set RATELIMIT_REDIS_URL or REDIS_URL",
        ));
    };
    if url.trim().to_lowercase().starts_with("memory:") {
        return Err(Error::usage(
            "memory:// keeps limits inside one process, where this command cannot see them: \
             give the application and this command the same Redis URL",
        ));
    }
    // This process is no part of the fleet, and must not be listed or counted in it.
    let mut config = Config::new(url).timeout(TIMEOUT).for_operator();
    if let Some(prefix) = prefix {
        config = config.prefix(prefix);
    }
    let runtime = Runtime::new(config.clone()).map_err(Error::usage)?;

    // The runtime has printed its warnings about the URL. Without a subscriber it would go on to
    // print each failure, which would repeat our error or write over the screen of `top`.
    let _ = tracing_subscriber::fmt().with_writer(io::sink).try_init();
    Ok(Connected {
        control: Control::new().with_runtime(&runtime).author(author()),
        alerts: ratelimit_runtime::alerts().with_runtime(&runtime),
        health: Health(Runtime::new(config).map_err(Error::usage)?),
    })
}

/// Each half is cut so that the whole fits the log's 256 bytes.
fn author() -> String {
    let user = whoami::username().ok().or_else(|| env::var("USER").ok());
    let halves = [user, whoami::hostname().ok()].map(|half| {
        let mut half = half.unwrap_or_else(|| "unknown".to_owned());
        while half.len() > 127 {
            half.pop();
        }
        half
    });
    halves.join("@")
}
