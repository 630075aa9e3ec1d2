//! The plans file. Each mistake is reported with its line and the fix.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Plans, Quotas};
use crate::model::quota::{Quota, Rule};

const MAX_BYTES: usize = 8 << 20;
const MAX_LIMITS: usize = 200_000;
const MAX_LIMITS_OF_A_PLAN: usize = 256;
const MAX_QUOTAS_OF_A_LIMIT: usize = 8;
const MAX_NAME_BYTES: usize = 128;

const EXAMPLE: &str = r#"as in requests = "100/day" or requests = ["10/second", "100/day"]"#;

/// Why some text or a file is not [`Plans`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsePlansError {
    line: Option<usize>,
    message: String,
}

impl ParsePlansError {
    /// The line of the mistake, counted from 1.
    #[must_use]
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    fn of_file(message: impl ToString) -> Self {
        Self {
            line: None,
            message: message.to_string(),
        }
    }
}

impl fmt::Display for ParsePlansError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "invalid plans, line {line}: {}", self.message),
            None => write!(f, "invalid plans: {}", self.message),
        }
    }
}

impl std::error::Error for ParsePlansError {}

impl Plans {
    /// Reads a plans file, in UTF-8 or in UTF-16 with a byte-order mark.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or has a mistake.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ParsePlansError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let limit = 2 * MAX_BYTES as u64 + 4;
        let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
        read.map_err(|error| ParsePlansError::of_file(format!("cannot read {path:?}: {error}")))?;
        // Other encodings do no harm in a comment, and are caught in a name or a quota.
        encoding_rs::UTF_8.decode(&bytes).0.parse()
    }
}

impl FromStr for Plans {
    type Err = ParsePlansError;

    fn from_str(text: &str) -> Result<Self, ParsePlansError> {
        if text.len() > MAX_BYTES {
            let message = "the file is larger than 8 MiB; give customers with numbers of their \
                           own a `quota` from your database";
            return Err(ParsePlansError::of_file(message));
        }
        let text = text.trim_start_matches('\u{feff}');
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        parse(&text).map_err(|(span, message)| ParsePlansError {
            line: span.map(|span| line_at(&text, span.start).0),
            message,
        })
    }
}

type Mistake = (Option<Range<usize>>, String);

fn mistake<T, U>(at: &Spanned<T>, message: impl ToString) -> Result<U, Mistake> {
    Err((Some(at.span()), message.to_string()))
}

/// The number and the text of the line that holds this byte.
fn line_at(text: &str, at: usize) -> (usize, &str) {
    let before = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    (before + 1, text.split('\n').nth(before).unwrap_or_default())
}

fn parse(text: &str) -> Result<Plans, Mistake> {
    let root = DeTable::parse(text).map_err(|error| bad_syntax(text, &error))?;
    let (mut version, mut quotas) = (None, BTreeMap::new());
    for (key, value) in in_order(root.get_ref()) {
        match value.get_ref() {
            _ if key.get_ref().eq_ignore_ascii_case("version") && version.is_none() => {
                version = Some(read_version(value)?);
            }
            DeValue::Table(limits) => read_plan(key, limits, &mut quotas)?,
            DeValue::Array(list) if list.iter().any(|one| one.get_ref().is_table()) => {
                return mistake(key, "a plan has single brackets, as in [free]");
            }
            _ => {
                return mistake(
                    key,
                    "a limit belongs to a plan; put [free] or the like above it",
                );
            }
        }
    }
    match version {
        None => Err((
            None,
            "the version is missing; put version = 1 on the first line".into(),
        )),
        _ if quotas.is_empty() => Err((None, "there is no plan; add one, as in [free]".into())),
        Some(version) => Ok(Plans::new(version, quotas)),
    }
}

/// So the first mistake in the file is the one that is reported.
fn in_order<'a, 'i>(
    table: &'a DeTable<'i>,
) -> Vec<(&'a Spanned<DeString<'i>>, &'a Spanned<DeValue<'i>>)> {
    let mut items = Vec::from_iter(table);
    items.sort_by_key(|(key, _)| key.span().start);
    items
}

fn bad_syntax(text: &str, error: &toml::de::Error) -> Mistake {
    let (_, line) = line_at(text, error.span().map_or(0, |span| span.start));
    let code = line.split('#').next().unwrap_or_default().trim_ascii();
    let fix = match code {
        _ if code.contains(['“', '”', '‘', '’', '„']) => "use straight quotes".to_owned(),
        _ if code.contains(['\u{a0}', '\u{200b}', '\u{feff}']) => {
            "the line holds an invisible character, so type it again".to_owned()
        }
        _ if code.starts_with("```") => "delete this fence, which belongs to Markdown".to_owned(),
        _ if code.contains('\0') => "save the file as UTF-8".to_owned(),
        _ if error.message().contains("duplicate") => "keep one of the two".to_owned(),
        _ if code.starts_with('[') => r#"name a plan as in [free] or ["Pro Plus"]"#.to_owned(),
        _ if code.starts_with("version") => "write version = 7".to_owned(),
        _ => format!("write a limit {EXAMPLE}"),
    };
    (error.span(), format!("{}; {fix}", error.message()))
}

fn read_version(value: &Spanned<DeValue<'_>>) -> Result<u64, Mistake> {
    let version = match value.get_ref() {
        DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok(),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    let message = "the version must be a whole number, as in version = 7";
    version.map_or_else(|| mistake(value, message), Ok)
}

fn read_name(key: &Spanned<DeString<'_>>) -> Result<String, Mistake> {
    match key.get_ref().trim() {
        name if name.contains(char::REPLACEMENT_CHARACTER) => {
            mistake(key, "this name cannot be read; save the file as UTF-8")
        }
        name if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) => {
            mistake(key, "a name must be 1 to 128 bytes of printable text")
        }
        name => Ok(name.to_owned()),
    }
}

fn read_plan(
    key: &Spanned<DeString<'_>>,
    limits: &DeTable<'_>,
    quotas: &mut BTreeMap<(String, String), Quotas>,
) -> Result<(), Mistake> {
    let plan = read_name(key)?;
    if limits.is_empty() {
        return mistake(
            key,
            format_args!("this plan has no limits; add one, {EXAMPLE}"),
        );
    } else if limits.len() > MAX_LIMITS_OF_A_PLAN {
        return mistake(key, "a plan may have at most 256 limits");
    } else if quotas.len() + limits.len() > MAX_LIMITS {
        return mistake(key, "all plans together may have at most 200,000 limits");
    }
    for (key, value) in in_order(limits) {
        let limit = read_name(key)?;
        if limit == "version" && value.get_ref().is_integer() {
            return mistake(
                key,
                "the version is inside a plan; move it to the first line",
            );
        }
        if (quotas.insert((plan.clone(), limit), read_quotas(value)?)).is_some() {
            return mistake(key, "the plan has this limit twice; keep one of the two");
        }
    }
    Ok(())
}

fn read_quotas(value: &Spanned<DeValue<'_>>) -> Result<Quotas, Mistake> {
    let list = match value.get_ref() {
        DeValue::Array(list) => Vec::from_iter(list),
        _ => vec![value],
    };
    if !(1..=MAX_QUOTAS_OF_A_LIMIT).contains(&list.len()) {
        return mistake(
            value,
            r#"a limit has 1 to 8 quotas; for none, write "unlimited""#,
        );
    }
    let mut quotas = Vec::<(Quota, Rule)>::new();
    for item in &list {
        let (quota, rule) = match item.get_ref() {
            DeValue::String(text) => Quota::of_plan(text).or_else(|why| mistake(item, why))?,
            DeValue::Table(_) => {
                let message = "plans and limits do not nest; write [free] and not [plans.free], \
                               and put a name that has a dot in quotes";
                return mistake(item, message);
            }
            _ => {
                return mistake(
                    item,
                    format_args!("a quota is text with a window, {EXAMPLE}"),
                );
            }
        };
        if rule.is_unlimited() && list.len() > 1 {
            let message = r#""unlimited" stands alone; in a list, write "unlimited/month""#;
            return mistake(item, message);
        }
        if (quotas.iter()).any(|(_, other)| other.window_id() == rule.window_id()) {
            return mistake(item, "the list has this window twice; keep one of the two");
        }
        quotas.push((quota, rule));
    }
    quotas.sort_by_key(|(_, rule)| (rule.is_slots(), rule.per, rule.window_id()));
    Ok(quotas.into())
}
