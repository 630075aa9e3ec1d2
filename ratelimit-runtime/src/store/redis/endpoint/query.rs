//! The settings in a URL's query.
//!
//! `REDIS_URL` is often shared with other clients, so a setting of theirs is no error, unless
//! ignoring it would change the encryption, the identity or the database.

use percent_encoding::percent_decode_str;

use super::invalid;
use super::keys::{self, Meaning, Setting};
use super::parts::{Kind, Parts, decode, misplaced_query, unencoded};
use crate::model::config_error::ConfigError;

#[derive(Default)]
pub(super) struct Query {
    values: Vec<(Setting, String)>,
    /// How a warning refers to each setting that has no effect.
    ignored: Vec<String>,
}

/// The meaning of each key, and its value, which is still encoded.
fn pairs(query: &str) -> impl Iterator<Item = (Meaning, Option<&str>)> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| match pair.split_once('=') {
        Some((key, value)) => (meaning(key), Some(value)),
        None => (meaning(pair), None),
    })
}

fn meaning(key: &str) -> Meaning {
    keys::meaning(&percent_decode_str(key).decode_utf8_lossy())
}

/// Whether an `@` in the query may be the one that ends a password with a `?` in it. It is taken
/// for part of a value only under a key that we know, and that can take such a value.
pub(super) fn has_stray_at(query: &str) -> bool {
    use Setting::*;
    let takes_text = |key| match meaning(key) {
        Meaning::Honoured(setting) => {
            setting.is_secret()
                || matches!(setting, User | SentinelUser | Authority | Certificate | Key)
        }
        Meaning::Harmless(name) => name.contains("name") || name.ends_with("prefix"),
        _ => false,
    };
    let mut suspects = query.split('&').filter(|pair| pair.contains('@'));
    suspects.any(|pair| !pair.split_once('=').is_some_and(|(key, _)| takes_text(key)))
}

/// Whether a setting that matters has run into this text, for want of the right separator.
pub(super) fn hides_setting(text: &str) -> bool {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c);
    let keys = text.rsplit('=').skip(1);
    keys.filter_map(|before| before.rsplit(is_separator).next())
        .any(|key| matches!(meaning(key), Meaning::Honoured(_) | Meaning::Unsupported(_)))
}

/// Whether this looks like `host,password=…`, as .NET writes it.
pub(super) fn hides_password(text: &str) -> bool {
    let pairs = text.split([',', ';', '&']).skip(1);
    (pairs.filter_map(|pair| pair.split_once('=')))
        .any(|(key, _)| matches!(meaning(key), Meaning::Honoured(setting) if setting.is_secret()))
}

impl Query {
    pub fn of(parts: &Parts) -> Result<Self, ConfigError> {
        let mut query = Self::default();
        for (position, (meaning, value)) in (1..).zip(pairs(parts.query)) {
            let is_secret = matches!(meaning, Meaning::Honoured(setting) if setting.is_secret());
            if !is_secret && value.is_some_and(hides_setting) {
                return Err(misplaced_query());
            }
            match meaning {
                Meaning::Honoured(setting) => query.add(setting, value, parts.kind)?,
                Meaning::Harmless(name) => query.ignored.push(format!("`{name}`")),
                Meaning::Unknown => query.ignored.push(format!("setting number {position}")),
                Meaning::Unsupported(stem) => {
                    return Err(invalid(format_args!(
                        "setting number {position} of its query (`{stem}` is in its name) bears on \
                         encryption, identity or the database, and is not supported: remove it, or \
                         give the rate limiter its own URL in RATELIMIT_REDIS_URL"
                    )));
                }
            }
        }
        let has_secret = query.values.iter().any(|(setting, _)| setting.is_secret());
        match parts.fragment {
            "" => {}
            word if word.eq_ignore_ascii_case("insecure") => {
                query.add(Setting::SkipVerify, None, parts.kind)?;
            }
            _ if has_secret => return Err(unencoded()),
            text if hides_setting(text) => return Err(misplaced_query()),
            _ if parts.is_secure => return Err(invalid("only `insecure` may follow its #")),
            _ => {}
        }
        Ok(query)
    }

    fn add(
        &mut self,
        setting: Setting,
        value: Option<&str>,
        kind: Kind,
    ) -> Result<(), ConfigError> {
        use Setting::*;
        let value = match (value, setting) {
            // The login for a socket is read as the `redis` crate reads it. Elsewhere a plus sign
            // stays one.
            (Some(text), User | Password) if kind == Kind::Socket => {
                decode(&text.replace('+', " "))?
            }
            (Some(text), _) => decode(text)?,
            (None, Tls | Verify | SkipVerify | CheckName) => Some("true".to_owned()),
            (None, _) => None,
        };
        let name = setting.name();
        match (value, self.get(setting)) {
            // A template leaves these empty for a server without a login.
            (None, _) if setting.is_secret() || matches!(setting, User | SentinelUser) => {}
            (None, _) => return Err(invalid(format_args!("`{name}` has no value"))),
            (Some(value), None) => self.values.push((setting, value)),
            (Some(value), Some(first)) if value == first => {}
            (Some(value), Some(first)) => {
                let is_switch = matches!(setting, Tls | Verify | SkipVerify);
                if !is_switch || truth(&value).is_none() || truth(&value) != truth(first) {
                    return Err(contradiction(setting));
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, wanted: Setting) -> Option<&str> {
        let (_, value) = self.values.iter().find(|(setting, _)| *setting == wanted)?;
        Some(value)
    }

    /// The value in lower case.
    pub fn word(&self, setting: Setting) -> Option<String> {
        Some(self.get(setting)?.trim().to_ascii_lowercase())
    }

    /// A user without a password logs in with an empty one, which Redis takes from a `nopass` user.
    pub fn password(&self, password: Setting, user: Setting) -> Option<&str> {
        self.get(password).or(self.get(user).map(|_| ""))
    }

    /// The value of a setting that the rest of the URL can give too.
    pub fn agreeing<'a>(
        &'a self,
        setting: Setting,
        elsewhere: Option<&'a str>,
    ) -> Result<Option<&'a str>, ConfigError> {
        match (self.get(setting), elsewhere) {
            (Some(one), Some(other)) if one != other => Err(contradiction(setting)),
            (one, other) => Ok(one.or(other)),
        }
    }

    pub fn switch(&self, setting: Setting) -> Result<Option<bool>, ConfigError> {
        let words = match setting {
            Setting::Verify => "required or none",
            _ => "true or false",
        };
        let unreadable = || invalid(format_args!("`{}` must be {words}", setting.name()));
        (self
            .get(setting)
            .map(|text| truth(text).ok_or_else(unreadable)))
        .transpose()
    }

    /// What the URL says about verifying certificates, if anything.
    pub fn verifies(&self) -> Result<Option<bool>, ConfigError> {
        let verify = self.switch(Setting::Verify)?;
        match (verify, self.switch(Setting::SkipVerify)?) {
            (Some(verify), Some(skip)) if verify == skip => {
                Err(invalid("it turns verification both on and off"))
            }
            (verify, skip) => Ok(verify.or(skip.map(|skip| !skip))),
        }
    }

    pub fn warning(&self) -> Option<String> {
        let ignored = self.ignored.join(", ");
        (!ignored.is_empty())
            .then(|| format!("the rate limiter ignores {ignored} in the query of its Redis URL"))
    }
}

/// For a client, `optional` verifies as `required` does.
fn truth(text: &str) -> Option<bool> {
    let text = text.trim().to_ascii_lowercase();
    match text.trim_start_matches("ssl.").trim_start_matches("cert_") {
        "true" | "t" | "yes" | "y" | "on" | "1" | "2" | "required" | "optional" | "full" => {
            Some(true)
        }
        "false" | "f" | "no" | "n" | "off" | "0" | "none" => Some(false),
        _ => None,
    }
}

fn contradiction(setting: Setting) -> ConfigError {
    let name = setting.name();
    invalid(format_args!(
        "it gives `{name}` twice, with different values"
    ))
}
