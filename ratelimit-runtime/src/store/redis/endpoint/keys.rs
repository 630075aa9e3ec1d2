//! The keys of a URL's query, as this and other clients spell them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    User,
    Password,
    Database,
    SentinelUser,
    SentinelPassword,
    Protocol,
    Topology,
    Tls,
    Verify,
    SkipVerify,
    CheckName,
    Authority,
    Certificate,
    Key,
}

/// The spellings of each setting. Messages use the first.
const SPELLINGS: [(Setting, &str); 14] = [
    (Setting::User, "user username"),
    (Setting::Password, "password pass pwd auth"),
    (Setting::Database, "db database"),
    (Setting::SentinelUser, "sentinel_username sentinel_user"),
    (Setting::SentinelPassword, "sentinel_password sentinel_pass"),
    (Setting::Protocol, "protocol"),
    (Setting::Topology, "topology"),
    (Setting::Tls, "ssl tls use_ssl use_tls secure"),
    (
        Setting::Verify,
        "ssl_cert_reqs ssl_verify tls_verify verify_peer reject_unauthorized \
         tls_reject_unauthorized",
    ),
    (
        Setting::SkipVerify,
        "insecure tls_insecure skip_verify tls_skip_verify insecure_skip_verify \
         tls_insecure_skip_verify",
    ),
    (Setting::CheckName, "ssl_check_hostname"),
    (Setting::Authority, "tls_ca ssl_ca ssl_ca_certs"),
    (Setting::Certificate, "tls_cert ssl_cert ssl_certfile"),
    (Setting::Key, "tls_key ssl_key ssl_keyfile"),
];

/// Other clients' settings that are common enough to be named in a warning.
const HARMLESS: &str = "client_name connection_name name lib_name user_agent key_prefix prefix \
    namespace timeout connect_timeout socket_timeout socket_connect_timeout dial_timeout \
    read_timeout write_timeout pool_timeout idle_timeout pool_size max_connections max_retries \
    min_idle_conns retry_on_timeout health_check_interval socket_keepalive decode_responses \
    encoding family";

/// A key has to do with encryption, identity or the database if one of its words starts or ends
/// with one of these.
const STEMS: &str = "ssl tls cert certs cafile capath cipher encrypt secure verify password passwd \
    passphrase pwd secret token credential credentials auth username login identity iam database db";

/// The same, for those that start too many harmless words.
const ENDINGS: [&str; 2] = ["user", "pass"];

pub(super) enum Meaning {
    Honoured(Setting),
    /// With its name from our own list, since text from the URL may be part of a password.
    Harmless(&'static str),
    /// It would be dangerous to ignore, going by this part of its name.
    Unsupported(&'static str),
    Unknown,
}

impl Setting {
    pub fn name(self) -> &'static str {
        let spellings = SPELLINGS.iter().find(|(setting, _)| *setting == self);
        (spellings.and_then(|(_, names)| names.split(' ').next())).unwrap_or_default()
    }

    pub fn is_secret(self) -> bool {
        matches!(self, Self::Password | Self::SentinelPassword)
    }
}

/// Letter case and punctuation do not matter: `skipVerify` is `skip_verify`.
pub(super) fn meaning(key: &str) -> Meaning {
    let key = key.trim().to_ascii_lowercase();
    let bare = |name: &str| name.replace(['_', '-', '.'], "");
    let find = |names: &'static str| names.split(' ').find(|name| bare(name) == bare(&key));
    if let Some((setting, _)) = SPELLINGS.iter().find(|(_, names)| find(names).is_some()) {
        return Meaning::Honoured(*setting);
    }
    if let Some(name) = find(HARMLESS) {
        return Meaning::Harmless(name);
    }
    if key.ends_with("timeout") {
        return Meaning::Unknown;
    }
    let stem_of = |word: &str| {
        let mut stems = STEMS.split(' ');
        (stems.find(|stem| word.starts_with(stem) || word.ends_with(stem)))
            .or(ENDINGS.into_iter().find(|ending| word.ends_with(ending)))
    };
    let mut words = key.split(|c: char| !c.is_ascii_alphabetic());
    // A key in camel case has lost its word boundaries, but these are in no ordinary word.
    let inner = ["tls", "password"]
        .into_iter()
        .find(|stem| key.contains(stem));
    (words.find_map(stem_of).or(inner)).map_or(Meaning::Unknown, Meaning::Unsupported)
}
