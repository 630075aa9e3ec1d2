//! One count of usage, and the name of the Redis key that holds it.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;
use once_cell::sync::Lazy;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::subject::{Part, Subject};
use crate::model::quota::{Algorithm, Rule, Window};
use crate::model::time::Micros;

/// Braces would move the hash tag. The others keep a key printable, and the escaping reversible.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'%').add(b' ');
/// `:` joins a subject's parts, and `#` starts a digest.
const ESCAPED_IN_SUBJECTS: &AsciiSet = &ESCAPED_IN_NAMES.add(b':').add(b'#');

/// Seeded at random, so that callers cannot choose keys that collide.
static HASHER: Lazy<RandomState> = Lazy::new(RandomState::default);

/// The limit is no part of a budget's identity: changing a limit keeps what was used.
#[derive(Clone, Copy, Eq)]
pub(crate) struct Budget {
    /// A hash of the other fields, which every table on a call's way shares.
    pub id: u64,
    /// A hash of the name alone, and one of the subject alone.
    pub name_id: u64,
    pub subject_id: u64,
    pub name: &'static str,
    /// It is kept apart from the budget of the same limit when that is not in shadow.
    pub shadow: bool,
    subject: Subject,
    algorithm: Algorithm,
    /// The rule's `window_id`.
    per: Micros,
    window: Window,
}

impl Budget {
    #[inline(always)]
    pub fn new(name: &'static str, subject: &Subject, rule: &Rule, shadow: bool) -> Self {
        let kind = kind(rule.window_id(), rule.window, rule.algorithm, shadow);
        let hasher = &*HASHER;
        let (name_id, subject_id) = (
            hash(hasher, name.as_bytes()),
            hash(hasher, subject.as_bytes()),
        );
        Self {
            id: hasher.hash_one((name_id ^ kind, subject_id)),
            name_id,
            subject_id,
            name,
            shadow,
            subject: *subject,
            algorithm: rule.algorithm,
            per: rule.window_id(),
            window: rule.window,
        }
    }

    /// Makes it the budget of the same name and subject under another rule.
    #[inline]
    pub fn count_by(&mut self, rule: &Rule) {
        (self.algorithm, self.per, self.window) = (rule.algorithm, rule.window_id(), rule.window);
        let kind = kind(self.per, self.window, self.algorithm, self.shadow);
        self.id = HASHER.hash_one((self.name_id ^ kind, self.subject_id));
    }

    #[inline]
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn window(&self) -> Micros {
        self.per
    }

    /// Three words from which another process can work out its own id for the budget.
    pub fn identity(&self) -> String {
        let kind = kind(self.per, self.window, self.algorithm, self.shadow);
        let [name, subject] = [self.name.as_bytes(), self.subject.as_bytes()].map(hex::encode);
        format!("{name} {kind} {subject}")
    }

    pub fn id_from(identity: &str) -> Option<u64> {
        let [name, kind, subject] = *identity.split(' ').collect::<Vec<_>>().first_chunk()?;
        let (name, subject) = (hex::decode(name).ok()?, hex::decode(subject).ok()?);
        Some(HASHER.hash_one((id_of(&name) ^ kind.parse::<u64>().ok()?, id_of(&subject))))
    }

    pub fn shares_hash_tag(&self, other: &Self) -> bool {
        self.subject == other.subject && (!self.subject.is_everyone() || self.name == other.name)
    }

    /// Appends `PREFIX:v1:{=SUBJECT}:NAME:ALGORITHM:WINDOW_MS`, or without a key
    /// `PREFIX:v1:{@NAME}:ALGORITHM:WINDOW_MS`; then `:shadow` for a shadow limit. Slots have
    /// `concurrent` for an algorithm and window, and a calendar period has `calendar:UNIT`.
    pub fn write_redis_key(&self, prefix: &str, key: &mut String) {
        key.extend([prefix, ":v1:{"]);
        self.write_hash_tag(key);
        key.push_str("}:");
        if !self.subject.is_everyone() {
            key.extend(percent_encode(self.name.as_bytes(), ESCAPED_IN_NAMES));
            key.push(':');
        }
        let mut digits = itoa::Buffer::new();
        match self.window {
            Window::Span => {
                key.extend([self.algorithm.name(), ":", digits.format(self.per.millis())])
            }
            Window::WhileHeld | Window::Reported => key.push_str(self.window.name()),
            Window::Calendar(period) => key.extend(["calendar:", period.name()]),
        }
        if self.shadow {
            key.push_str(":shadow");
        }
    }

    /// What Cluster places the key by. It is never empty, which would mean the whole key.
    pub fn write_hash_tag(&self, tag: &mut String) {
        if self.subject.is_everyone() {
            tag.push('@');
            tag.extend(percent_encode(self.name.as_bytes(), ESCAPED_IN_NAMES));
        }
        for (index, part) in self.subject.parts().enumerate() {
            tag.push(if index == 0 { '=' } else { ':' });
            match part {
                Part::Text(text) => tag.extend(percent_encode(text, ESCAPED_IN_SUBJECTS)),
                Part::Digest(digest) => tag.extend(["#", &hex::encode(digest)]),
            }
        }
    }
}

/// A window is below 2^48 microseconds, which leaves room beside it. It is part of the stored format.
#[inline(always)]
fn kind(window_id: Micros, window: Window, algorithm: Algorithm, shadow: bool) -> u64 {
    let flags = u64::from(matches!(window, Window::Calendar(_))) << 1 | u64::from(shadow);
    window_id.0 << 16 | (algorithm as u64) << 8 | flags
}

/// The id of a name, or of the bytes of a subject.
pub(crate) fn id_of(bytes: &[u8]) -> u64 {
    hash(&HASHER, bytes)
}

#[inline(always)]
fn hash(hasher: &RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

impl PartialEq for Budget {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
            && self.subject == other.subject
            && (self.per, self.algorithm, self.shadow) == (other.per, other.algorithm, other.shadow)
            && self.window == other.window
            && (std::ptr::eq(self.name, other.name) || self.name == other.name)
    }
}

impl Hash for Budget {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.id);
    }
}
