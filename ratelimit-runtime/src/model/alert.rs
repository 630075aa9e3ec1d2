//! The levels at which a limit raises alerts, and an alert as a store holds it:
//!
//! ```text
//! ID \t PERCENT \t USED \t LIMIT \t RESETS_AT \t SUBJECT \t NAME
//! ```

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use ratelimit_quota::MAX_ALERT_LEVELS;
use sha2::{Digest, Sha256};

use super::operation::Charge;
use super::quota::Algorithm;
use super::time::Micros;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Percentages, and then zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Levels([u8; MAX_ALERT_LEVELS]);

impl Levels {
    pub const NONE: Self = Self([0; MAX_ALERT_LEVELS]);
    pub const INVALID: Self = Self([u8::MAX; MAX_ALERT_LEVELS]);

    pub const fn new(percentages: &[u8]) -> Self {
        let (mut levels, mut at) = (Self::NONE, 0);
        while at < percentages.len() {
            if at == MAX_ALERT_LEVELS || !matches!(percentages[at], 1..=100) {
                return Self::INVALID;
            }
            levels.0[at] = percentages[at];
            at += 1;
        }
        levels
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0[0] == 0
    }

    /// Those above one percentage and up to another.
    pub fn between(self, above: u8, up_to: u8) -> impl Iterator<Item = u8> {
        (above + 1..=up_to).filter(move |level| self.0.contains(level))
    }
}

/// A level that a budget has reached.
#[derive(Clone)]
pub(crate) struct Crossing {
    /// Names the key by which the store knows a repeat.
    pub marker: String,
    /// The store's time, and the end of the period.
    pub at: Micros,
    pub ends: Micros,
    /// Zero unless the budget is a counter, whose windows may overlap.
    pub per: Micros,
    pub alert: String,
}

/// What a store's text says of an alert.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub id: String,
    pub percent: u8,
    pub used: u64,
    pub limit: u64,
    pub ends: Micros,
    pub subject: String,
    pub name: String,
}

impl Crossing {
    pub fn new(charge: &Charge, percent: u8, used: u64, at: Micros, ends: Micros) -> Self {
        let (budget, limit) = (&charge.budget, charge.rule.limit);
        let digest = |ends: Micros| {
            let text = format!("{} {limit} {percent} {}", budget.identity(), ends.0);
            hex::encode(&Sha256::digest(text)[..16])
        };
        let (id, subject) = (digest(ends), budget.subject().spelling());
        let name = utf8_percent_encode(budget.name, ESCAPED);
        let alert = format!(
            "{id}\t{percent}\t{used}\t{limit}\t{}\t{subject}\t{name}",
            ends.0
        );
        let (marker, per) = match charge.rule.algorithm {
            Algorithm::Counter => (digest(Micros::ZERO), charge.rule.per),
            _ => (id, Micros::ZERO),
        };
        Self {
            marker,
            at,
            ends,
            per,
            alert,
        }
    }
}

impl Facts {
    /// It ignores further fields, so a later release can add some.
    pub fn parse(alert: &str) -> Option<Self> {
        let fields = Vec::from_iter(alert.split('\t'));
        let [id, percent, used, limit, ends, subject, name] = *fields.first_chunk()?;
        Some(Self {
            id: id.to_owned(),
            percent: percent.parse().ok()?,
            used: used.parse().ok()?,
            limit: limit.parse().ok()?,
            ends: Micros(ends.parse().ok()?),
            subject: subject.to_owned(),
            name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
        })
    }
}
