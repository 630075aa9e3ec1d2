//! What the attributes on one function ask for. Every value of these types can be expanded.

use std::time::Duration;

use proc_macro2::Span;
pub use ratelimit_quota::Algorithm;
use ratelimit_quota::Period;
use syn::{Expr, Ident, LitStr, Pat, Path, Type};

/// The variable in which generated code keeps its claims. Finding it in a body shows that the
/// function has been expanded before.
pub const CLAIMS: &str = "__rate_limit_claims";

/// All the limits of a function, and the settings that they have in common.
pub struct Stack {
    pub limits: Vec<Limit>,
    pub wait: Option<Wait>,
    /// Only beside `wait`.
    pub priority: Option<Expr>,
    pub fallback: Option<Fallback>,
    pub http: Option<Span>,
    pub runtime: Option<Path>,
}

impl Stack {
    pub fn has_plan(&self) -> bool {
        self.limits.iter().any(|limit| limit.plan.is_some())
    }
}

pub struct Limit {
    pub source: Source,
    pub plan: Option<Plan>,
    pub key: Key,
    pub cost: Option<Integer>,
    pub skip_if: Option<Expr>,
    pub permit: Option<PermitUse>,
    pub lockout: Option<Vec<Duration>>,
    pub alert_at: Option<Vec<u8>>,
    // `None` keeps the setting of a shared limiter.
    pub lease: Option<bool>,
    pub shadow: Option<bool>,
    pub on_outage: Option<OnOutage>,
}

impl Limit {
    pub fn takes_slots(&self) -> bool {
        matches!(&self.source, Source::Own { quota, .. } if matches!(quota.rate, Rate::Slots(_)))
    }
}

pub enum Source {
    Own {
        name: Name,
        quota: Quota,
    },
    Shared {
        limiter: Box<Expr>,
        quota: Option<Quota>,
    },
    /// Its plan has the quotas.
    Planned(Name),
}

pub struct Plan {
    pub name: Box<Expr>,
    pub zone: Option<Box<Expr>>,
    pub anchor: Option<Box<Expr>>,
}

pub struct Name {
    pub stem: Stem,
    /// From 1. Tells apart the limits of a stack that could otherwise share a Redis key.
    pub ordinal: usize,
}

pub enum Stem {
    /// `name = "sms"`.
    Literal(LitStr),
    /// `name = SMS`.
    Constant(Box<Expr>),
    /// The fixed text of a literal key.
    KeyText(String),
    /// The function's path, which only the compiler knows.
    Function,
}

pub struct Quota {
    pub rate: Rate,
    pub algorithm: Option<Algorithm>,
    pub burst: Option<Integer>,
    pub slices: Option<Integer>,
    pub zone: Option<Box<Expr>>,
    pub anchor: Option<Box<Expr>>,
}

pub enum Rate {
    Spelt {
        limit: Integer,
        per: Duration,
    },
    /// A month or a year.
    Calendar {
        limit: Integer,
        period: Period,
    },
    Computed(Box<Expr>),
    /// `concurrent`.
    Slots(Integer),
}

pub enum Integer {
    /// Known to be in range.
    Literal(u64),
    Computed(Box<Expr>),
}

/// Variants are named as in the runtime.
#[derive(Clone, Copy, Debug)]
pub enum OnOutage {
    Local,
    Allow,
    Deny,
    Share,
}

pub enum Key {
    Everyone,
    Value(Box<Expr>),
    Template(Template),
    Tuple(Vec<Key>, Span),
    /// `Hashed(key)`, with the path as the user wrote it.
    Hashed(Path, Box<Key>),
}

/// A literal key.
pub struct Template {
    /// The literal without its placeholders and escapes.
    pub fixed_text: String,
    /// A format string with a positional placeholder for each of `values`.
    pub format: LitStr,
    pub values: Vec<Expr>,
}

pub enum PermitUse {
    Bind(Ident),
    /// At least one of the two is given.
    ByResult {
        refund_if: Option<Box<Expr>>,
        reset_if: Option<Box<Expr>>,
    },
}

pub enum Wait {
    Literal(Duration),
    Computed(Box<Expr>),
}

pub enum Fallback {
    /// Gives the return value itself.
    Immediate(Box<Expr>),
    /// A function named in an async context: only its type says whether to await it.
    MaybeAsync(Box<Expr>),
    AsyncClosure(Box<AsyncClosure>),
}

pub struct AsyncClosure {
    pub error: Pat,
    pub output: Option<Type>,
    pub body: Expr,
}
