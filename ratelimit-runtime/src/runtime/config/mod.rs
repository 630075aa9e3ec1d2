//! The settings of a runtime.

#[cfg(feature = "_web")]
mod web;

use std::time::Duration;
use std::{env, fmt};

use crate::model::config_error::ConfigError;
use crate::model::on_outage::OnOutage;
use crate::model::plans::Plans;
use crate::store::redis::endpoint::Endpoint;
use crate::store::redis::endpoint::credentials::{Callback, Credentials};
#[cfg(feature = "_web")]
pub use web::HeaderStyle;
#[cfg(feature = "_web")]
pub(crate) use web::WebSettings;

const URL_VARIABLES: [&str; 2] = ["RATELIMIT_REDIS_URL", "REDIS_URL"];

/// Settings for [`configure`](crate::configure) or [`Runtime::new`](crate::Runtime::new), which
/// check them.
///
/// ```
/// use std::time::Duration;
/// use ratelimit_runtime::{Config, OnOutage};
///
/// let config = Config::new("redis://127.0.0.1:6379")
///     .prefix("shop")
///     .timeout(Duration::from_millis(100))
///     .on_outage(OnOutage::Deny);
/// ratelimit_runtime::configure(config)?;
/// # Ok::<(), ratelimit_runtime::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Config {
    /// `None` if the environment named no server.
    url: Option<SecretUrl>,
    credentials: Option<Callback>,
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) on_outage: OnOutage,
    pub(crate) instances: u32,
    pub(crate) max_local_keys: usize,
    pub(crate) queue_capacity: usize,
    pub(crate) remember_denials: bool,
    pub(crate) reads_when_full: bool,
    /// An error if the environment gave a value that is neither on nor off.
    control: Result<bool, ConfigError>,
    restore: Result<bool, ConfigError>,
    plans: Option<Plans>,
    plans_of_file: Result<Option<Plans>, ConfigError>,
    #[cfg(feature = "_web")]
    pub(crate) web: WebSettings,
}

#[derive(Clone, PartialEq, Eq)]
struct SecretUrl(String);

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Config {
    /// The defaults, with a Redis URL or `memory://`.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self::with_url(Some(url.as_ref()))
    }

    /// The defaults, with the URL in `RATELIMIT_REDIS_URL`, or else in `REDIS_URL`. With neither,
    /// the runtime counts in process, and warns that it does.
    pub fn from_env() -> Self {
        let url = URL_VARIABLES
            .into_iter()
            .filter_map(env::var_os)
            .map(|value| value.to_string_lossy().into_owned())
            .find(|value| !value.trim().is_empty());
        Self::with_url(url.as_deref())
    }

    fn with_url(url: Option<&str>) -> Self {
        Self {
            url: url.map(|url| SecretUrl(url.trim().to_owned())),
            credentials: None,
            prefix: "ratelimit".to_owned(),
            timeout: Duration::from_millis(500),
            connect_timeout: Duration::from_secs(3),
            on_outage: OnOutage::default(),
            instances: 1,
            max_local_keys: 100_000,
            queue_capacity: 65_536,
            remember_denials: true,
            reads_when_full: false,
            control: switch_from_env("RATELIMIT_CONTROL"),
            restore: switch_from_env("RATELIMIT_RESTORE"),
            plans: None,
            plans_of_file: plans_from_env(),
            #[cfg(feature = "_web")]
            web: WebSettings::from_env(),
        }
    }

    /// Logs in with what `callback` gives, instead of the password in the URL: for tokens, and for
    /// passwords that rotate.
    ///
    /// It is asked for each new connection, and again before [`Credentials::expires_at`]. It runs
    /// on a thread and a Tokio runtime of the library's own, so it may block. If it fails, panics
    /// or takes most of the [`timeout`](Self::timeout), a call that needs a new connection follows
    /// its outage policy. The error's text is logged, so keep secrets out of it.
    ///
    /// ```
    /// use ratelimit_runtime::{Config, Credentials};
    ///
    /// let config = Config::new("redis://127.0.0.1:6379").credentials(|| async {
    ///     let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///     Ok::<_, std::io::Error>(Credentials::new("limiter", password.trim()))
    /// });
    /// ```
    pub fn credentials<F, E>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + 'static,
        E: fmt::Display,
    {
        self.credentials = Some(Callback::new(callback));
        self
    }

    /// What every Redis key starts with, before a colon; `ratelimit` by default. Processes share
    /// limits only if they share it.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// The one deadline for queueing and Redis's reply; 500 ms by default. It is also the time that
    /// each step of connecting may take.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The longest that a call waits for a connection whose steps are all answered in time; 3 s by
    /// default. The call then has its [`timeout`](Self::timeout). If the connection takes longer,
    /// the call is refused as [`Overloaded`](crate::ErrorKind::Overloaded).
    ///
    /// A Redis that is silent or refuses costs one `timeout` at most, whatever this is.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// What decides while Redis does not answer, for limits that do not say themselves.
    pub fn on_outage(mut self, policy: OnOutage) -> Self {
        self.on_outage = policy;
        self
    }

    /// The least number of processes that an outage divides a quota by; 1 by default.
    /// [`OnOutage::Share`] counts them itself, so this matters only to a process that has never reached
    /// Redis or has [`control`](Self::control) off, and under [`OnOutage::Local`].
    pub fn instances(mut self, instances: u32) -> Self {
        self.instances = instances;
        self
    }

    /// The most budgets that this process keeps a record of, and the most keys in the in-process
    /// store; 100,000 by default. When full, it forgets the least used keys of the largest limit, but
    /// no pause and nothing that it has yet to charge on a window longer than a minute. If that limit
    /// has only such keys, the other limits may add as many again between them.
    pub fn max_local_keys(mut self, keys: usize) -> Self {
        self.max_local_keys = keys;
        self
    }

    /// The most calls that may wait for one Redis node; 65,536 by default. Beyond that, the limit
    /// with the most calls waiting is refused with
    /// [`ErrorKind::Overloaded`](crate::ErrorKind::Overloaded). Refunds and debts have room of
    /// their own.
    pub fn queue_capacity(mut self, calls: usize) -> Self {
        self.queue_capacity = calls;
        self
    }

    /// Whether a refused call is refused again without asking Redis; on by default. A reset or a
    /// refund in another process then takes up to 100 ms to be seen.
    pub fn remember_denials(mut self, remember: bool) -> Self {
        self.remember_denials = remember;
        self
    }

    /// Whether this process obeys overrides and blocks, and reports statistics for the `ratelimit`
    /// command. That costs one script a second while there are calls. It is on by default, unless
    /// `RATELIMIT_CONTROL` is `off`.
    pub fn control(mut self, control: bool) -> Self {
        self.control = Ok(control);
        self
    }

    /// Whether this process puts back the usage, pauses and overrides that Redis loses. It is on by
    /// default, unless `RATELIMIT_RESTORE` is `off`: that is for tests which flush Redis under a
    /// running process. It needs [`control`](Self::control), by which a process hears of resets.
    pub fn restore(mut self, restore: bool) -> Self {
        self.restore = Ok(restore);
        self
    }

    /// The plans that this process brings, as does the file that `RATELIMIT_PLANS` names. The highest
    /// version that the fleet has seen is in force, and this process publishes it with its first call
    /// or [`ping`](crate::ping). With [`control`](Self::control) off, it keeps to its own.
    pub fn plans(mut self, plans: Plans) -> Self {
        self.plans = Some(plans);
        self
    }

    pub(crate) fn given_plans(&self) -> Result<Option<Plans>, ConfigError> {
        match (self.plans.clone(), self.plans_of_file.clone()?) {
            (Some(own), Some(file)) if own.version() == file.version() && own != file => {
                Err(ConfigError::new(
                    "RATELIMIT_PLANS names other plans than the program's, under the same version; \
                     raise the version in that file",
                ))
            }
            (own, file) => Ok(own.into_iter().chain(file).max_by_key(Plans::version)),
        }
    }

    pub(crate) fn restores(&self) -> bool {
        self.restore != Ok(false) && self.is_controlled()
    }

    /// For a runtime that only serves a [`Control`](crate::control::Control), and limits no calls. It
    /// is no part of the fleet, and can read a Redis that refuses writes, as a full one does.
    pub fn for_operator(mut self) -> Self {
        (self.reads_when_full, self.plans_of_file) = (true, Ok(None));
        self.control(false)
    }

    pub(crate) fn is_controlled(&self) -> bool {
        self.control != Ok(false)
    }

    pub(crate) fn has_url(&self) -> bool {
        self.url.is_some()
    }

    /// Checks every setting, and says where the counts are kept.
    pub(crate) fn check(&self) -> Result<Endpoint, ConfigError> {
        const HOUR: Duration = Duration::from_secs(3_600);
        let broken_rule = if !(1..=256).contains(&self.prefix.len()) {
            "the prefix must be 1 to 256 bytes long"
        } else if self.prefix.contains(['{', '}']) {
            "the prefix must hold no braces, which would put every key in one Cluster slot"
        } else if !(Duration::from_millis(1)..=HOUR).contains(&self.timeout) {
            "the timeout must be from 1 ms to an hour"
        } else if self.connect_timeout > HOUR {
            "`connect_timeout` must be at most an hour"
        } else if self.instances == 0 {
            "`instances` must be at least 1"
        } else if self.max_local_keys == 0 {
            "`max_local_keys` must be at least 1"
        } else if !(1..=1 << 24).contains(&self.queue_capacity) {
            "`queue_capacity` must be from 1 to 16,777,216"
        } else {
            return self.endpoint();
        };
        Err(ConfigError::new(broken_rule))
    }

    /// Fails if anything did not parse: a variable, a list of proxies, or the URL.
    fn endpoint(&self) -> Result<Endpoint, ConfigError> {
        self.control.clone()?;
        self.restore.clone()?;
        self.given_plans()?;
        #[cfg(feature = "_web")]
        self.web.check()?;
        match &self.url {
            Some(url) => Endpoint::new(&url.0, self.credentials.as_ref()),
            None => Ok(Endpoint::Memory),
        }
    }
}

fn plans_from_env() -> Result<Option<Plans>, ConfigError> {
    let path = env::var_os("RATELIMIT_PLANS").filter(|path| !path.is_empty());
    #[cfg(feature = "plans")]
    let read = |path| Plans::read(path).map_err(|error| format!("RATELIMIT_PLANS: {error}"));
    #[cfg(not(feature = "plans"))]
    let read = |_| Err("RATELIMIT_PLANS needs the `plans` feature of ratelimit-runtime");
    path.map(read).transpose().map_err(ConfigError::new)
}

fn switch_from_env(name: &str) -> Result<bool, ConfigError> {
    let value = env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" | "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        other => Err(ConfigError::new(format_args!(
            "{name} is {other:?}, and must be on or off"
        ))),
    }
}

// One conversion for all that is `AsRef<str>` would conflict with an application's own.
impl From<&str> for Config {
    fn from(url: &str) -> Self {
        Self::new(url)
    }
}

impl From<String> for Config {
    fn from(url: String) -> Self {
        Self::new(url)
    }
}

impl From<&String> for Config {
    fn from(url: &String) -> Self {
        Self::new(url)
    }
}
