//! One change to the overrides, as the board holds it:
//!
//! ```text
//! KIND NAME WINDOW SUBJECT [LIMIT|=PLAN] \t ENDS \t REVISION \t VALUE \t AUTHOR \t REASON \t HINTS
//!     \t DIGESTS \t RULE
//! ```
//!
//! `*` is any name, window or subject. A reader skips a record of an unknown kind, and ignores
//! further fields, so later releases can add both.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::model::key::Subject;
use crate::model::quota::Rule;
use crate::model::time::Micros;

/// The place of that field.
pub(super) const REASON: usize = 5;
const ANY: &str = "*";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'*');

/// Whether a limit counts and refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It admits every call, and counts none.
    Off,
    /// It counts calls and reports those that it would refuse, but refuses none.
    Shadow,
    /// It refuses, though the code has it in shadow.
    Enforce,
}

/// What an override or a logged change does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Effect {
    /// Sets the number of permits. A bucket's burst scales with it.
    Limit(u64),
    /// Sets the mode.
    Mode(Mode),
    /// Refuses a subject and the tuples that begin with it, whatever their quota or mode.
    Block,
    /// Forgot a subject's usage. It appears only in the log.
    Reset,
    /// Put this version of the plans in force. It appears only in the log.
    Plans(u64),
}

/// The callers that a number is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Callers {
    /// Those whose code has this number; `u64::MAX` is unlimited.
    WithLimit(u64),
    OnPlan(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub effect: Effect,
    pub name: Option<String>,
    pub window: Option<Micros>,
    /// Its spelling.
    pub subject: Option<String>,
    pub plan: Option<Callers>,
    /// What a number counts in for a caller whose quota is unlimited. Without it, they stay so.
    pub rule: Option<Rule>,
    /// By the store's clock. Zero if the change ended an override.
    pub ends: Micros,
    /// The time of the change.
    pub revision: u64,
    pub author: String,
    pub reason: String,
    /// If a secret was typed in clear: the spelling of a digest for each subject that it can mean.
    pub digests: Vec<String>,
    /// A [`hint`] of each of those subjects that is no digest itself, by which a process picks the
    /// ones that are worth hashing to compare. Version 0.1 wrote the bare length.
    pub hints: Vec<u64>,
}

impl Record {
    /// For every name, window and subject.
    pub fn new(effect: Effect) -> Self {
        Self {
            effect,
            name: None,
            window: None,
            subject: None,
            plan: None,
            rule: None,
            ends: Micros::ZERO,
            revision: 0,
            author: String::new(),
            reason: String::new(),
            digests: Vec::new(),
            hints: Vec::new(),
        }
    }

    /// The subjects that it names, some of them by their digests.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let digests = self.digests.iter().map(|digest| Subject::meanings(digest));
        (self.subject.iter().flat_map(|one| Subject::meanings(one)))
            .chain(digests.filter_map(|meanings| meanings.first().copied()))
    }

    /// A change replaces the override with the same identity.
    pub fn identity(&self) -> String {
        let kind = match self.effect {
            // Version 0.1 skips this kind, and would otherwise apply it to every plan.
            Effect::Limit(_) if self.plan.is_some() => "plan",
            Effect::Limit(_) => "limit",
            Effect::Mode(_) => "mode",
            Effect::Block => "block",
            Effect::Reset => "reset",
            Effect::Plans(_) => "plans",
        };
        let name = self.name.as_deref().map_or(ANY.to_owned(), escape);
        let window = (self.window).map_or(ANY.to_owned(), |window| window.0.to_string());
        let subject = self.subject.as_deref().unwrap_or(ANY);
        let plan = match &self.plan {
            Some(Callers::WithLimit(limit)) => format!(" {limit}"),
            Some(Callers::OnPlan(plan)) => format!(" ={}", escape(plan)),
            None => String::new(),
        };
        format!("{kind} {name} {window} {subject}{plan}")
    }

    /// The fields after the revision.
    pub fn details(&self) -> String {
        let value = match self.effect {
            Effect::Limit(number) | Effect::Plans(number) => number.to_string(),
            Effect::Mode(Mode::Off) => "off".to_owned(),
            Effect::Mode(Mode::Shadow) => "shadow".to_owned(),
            Effect::Mode(Mode::Enforce) => "enforce".to_owned(),
            Effect::Block | Effect::Reset => String::new(),
        };
        let (author, reason) = (escape(&self.author), escape(&self.reason));
        let hints: Vec<_> = self.hints.iter().map(u64::to_string).collect();
        let (hints, digests) = (hints.join(" "), self.digests.join(" "));
        let rule = self
            .rule
            .map(|rule| format!("\t{rule}"))
            .unwrap_or_default();
        format!("{value}\t{author}\t{reason}\t{hints}\t{digests}{rule}")
    }

    pub fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split('\t').collect();
        let [identity, ends, revision, value, author, reason, hints] = *fields.first_chunk()?;
        let digests = fields.get(7).copied().unwrap_or_default();
        let words: Vec<_> = identity.split(' ').collect();
        let [kind, name, window, subject] = *words.first_chunk()?;
        let given = |field| Some(field).filter(|&field| field != ANY);
        Some(Self {
            effect: match (kind, value) {
                ("limit" | "plan", limit) => Effect::Limit(limit.parse().ok()?),
                ("mode", "off") => Effect::Mode(Mode::Off),
                ("mode", "shadow") => Effect::Mode(Mode::Shadow),
                ("mode", "enforce") => Effect::Mode(Mode::Enforce),
                ("block", _) => Effect::Block,
                ("reset", _) => Effect::Reset,
                ("plans", version) => Effect::Plans(version.parse().ok()?),
                _ => return None,
            },
            name: given(name).map(unescape),
            window: given(window).map(str::parse).transpose().ok()?.map(Micros),
            subject: given(subject).map(crate::model::key::respell),
            plan: match kind {
                "plan" => Some(match words.get(4)?.strip_prefix('=') {
                    Some(plan) => Callers::OnPlan(unescape(plan)),
                    None => Callers::WithLimit(words[4].parse().ok()?),
                }),
                _ => None,
            },
            rule: fields.get(8).and_then(|rule| Rule::parse(rule)),
            ends: Micros(ends.parse().ok()?),
            revision: revision.parse().ok()?,
            author: unescape(author),
            reason: unescape(reason),
            digests: digests.split_whitespace().map(str::to_owned).collect(),
            hints: hints.split(' ').flat_map(str::parse).collect(),
        })
    }
}

/// A number below this is a bare length.
pub(crate) const FIRST_HINT: u64 = 128;

/// The subject's length modulo 64, which is all that version 0.1 reads, under 16 bits of its FNV-1a.
pub(crate) fn hint(subject: &Subject) -> u64 {
    let bytes = subject.as_bytes();
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = bytes.iter().fold(0x811C_9DC5, step);
    FIRST_HINT + u64::from((hash >> 16) ^ (hash & 0xFFFF)) * 64 + bytes.len() as u64 % 64
}

/// Makes any text one word of printable ASCII.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(crate) fn unescape(word: &str) -> String {
    percent_decode_str(word).decode_utf8_lossy().into_owned()
}
