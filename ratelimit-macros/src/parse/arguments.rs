//! The `keyword = value` list of one attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, Expr, Ident, Meta, Result, Token, parse_quote_spanned};

use super::fragments;

pub struct Argument {
    pub keyword: Ident,
    pub value: Expr,
}

/// Declares each argument once: its field, its keyword, and the value that messages suggest.
macro_rules! arguments {
    ($($field:ident: $keyword:literal = $example:literal,)*) => {
        #[derive(Default)]
        pub struct Arguments {
            /// Where to report an argument that is missing.
            pub attribute: TokenStream,
            $(pub $field: Option<Argument>,)*
        }

        const KEYWORDS: &[&str] = &[$($keyword),*];

        impl Arguments {
            fn slot(&mut self, keyword: &str) -> Option<(&mut Option<Argument>, &'static str)> {
                match keyword {
                    $($keyword => Some((&mut self.$field, $example)),)*
                    _ => None,
                }
            }
        }
    };
}

arguments! {
    per: "per" = "\"second\"",
    limit: "limit" = "5",
    concurrent: "concurrent" = "3",
    quota: "quota" = "plan.quota",
    plan: "plan" = "&org.plan",
    limiter: "limiter" = "API_LIMITER",
    key: "key" = "user_id",
    name: "name" = "\"login\"",
    algorithm: "algorithm" = "\"token_bucket\"",
    burst: "burst" = "20",
    slices: "slices" = "10",
    zone: "zone" = "\"America/Los_Angeles\"",
    anchor: "anchor" = "org.subscribed_at",
    cost: "cost" = "batch.len()",
    skip_if: "skip_if" = "user.is_admin",
    permit: "permit" = "permit",
    refund_if: "refund_if" = "Result::is_ok",
    lockout: "lockout" = "[\"5m\", \"1h\"]",
    reset_if: "reset_if" = "Result::is_ok",
    alert_at: "alert_at" = "[80, 100]",
    lease: "lease" = "true",
    shadow: "shadow" = "true",
    on_outage: "on_outage" = "\"deny\"",
    wait: "wait" = "\"2s\"",
    priority: "priority" = "1",
    fallback: "fallback" = "too_busy",
    http: "http" = "true",
    runtime: "crate" = "::ratelimit_runtime",
}

/// May stand alone, for `= true`.
const FLAGS: &[&str] = &["http", "lease", "shadow"];

/// What other limiters call the same things.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("per", &["duration", "interval", "period", "window"]),
    ("limit", &["calls", "count", "max", "rate", "requests"]),
    (
        "concurrent",
        &["concurrency", "in_flight", "max_concurrent", "slots"],
    ),
    ("lockout", &["backoff", "ban", "block", "penalty"]),
    ("plan", &["tier"]),
    ("alert_at", &["alert", "alerts", "thresholds", "warn_at"]),
    ("key", &["by", "subject"]),
    ("algorithm", &["mode", "strategy"]),
    ("burst", &["capacity"]),
    ("zone", &["time_zone", "timezone", "tz"]),
    ("cost", &["weight"]),
    ("skip_if", &["skip", "unless"]),
    ("refund_if", &["refund"]),
    ("shadow", &["dry_run"]),
    ("wait", &["timeout"]),
];

impl Arguments {
    /// The arguments of the attribute being expanded, then those of the ones below it.
    pub fn of_stack(first: TokenStream, below: &[Attribute]) -> Result<Vec<Self>> {
        let mut stack = vec![Self::parse(first, quote!(rate_limit))?];
        for attribute in below {
            let tokens = match &attribute.meta {
                Meta::Path(_) => TokenStream::new(),
                meta => meta.require_list()?.tokens.clone(),
            };
            stack.push(Self::parse(tokens, attribute.to_token_stream())?);
        }
        Ok(stack)
    }

    fn parse(tokens: TokenStream, attribute: TokenStream) -> Result<Self> {
        let mut arguments = Self {
            attribute,
            ..Self::default()
        };
        let list = |input: ParseStream| {
            while !input.is_empty() {
                arguments.parse_one(input)?;
                if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                    return Err(input.error("expected `,` between arguments"));
                }
            }
            Ok(())
        };
        list.parse2(tokens)?;
        Ok(arguments)
    }

    fn parse_one(&mut self, input: ParseStream) -> Result<()> {
        if !input.peek(Ident::peek_any) {
            return Err(
                input.error("expected named arguments, as in `per = \"second\", limit = 5`")
            );
        }
        let keyword = Ident::parse_any(input)?;
        let word = keyword.to_string();
        let Some((slot, example)) = self.slot(&word) else {
            return Err(unknown(&word, keyword.span()));
        };
        if slot.is_some() {
            let message = format!(
                "`{word}` is given twice; remove one, or give a second limit its own attribute"
            );
            return Err(Error::new(keyword.span(), message));
        }

        let has_equals = input.parse::<Option<Token![=]>>()?.is_some();
        let has_ended = input.is_empty() || input.peek(Token![,]);
        let mut value = match (has_equals, has_ended) {
            (true, false) => input.parse()?,
            (false, true) if FLAGS.contains(&&*word) => parse_quote_spanned!(keyword.span()=> true),
            _ => {
                let message = format!("`{word}` takes a value, as in `{word} = {example}`");
                return Err(Error::new(keyword.span(), message));
            }
        };
        fragments::dissolve(&mut value);
        *slot = Some(Argument { keyword, value });
        Ok(())
    }
}

fn unknown(word: &str, span: Span) -> Error {
    let lower = word.to_lowercase();
    let synonym = SYNONYMS
        .iter()
        .find(|(_, synonyms)| synonyms.contains(&&*lower));
    let nearest = KEYWORDS
        .iter()
        .map(|keyword| (strsim::damerau_levenshtein(keyword, &lower), keyword))
        .min()
        .filter(|(distance, keyword)| *distance <= keyword.len() / 3);
    let advice = match (synonym, nearest) {
        (Some((keyword, _)), _) | (None, Some((_, keyword))) => {
            format!("did you mean `{keyword}`?")
        }
        (None, None) => format!("expected one of `{}`", KEYWORDS.join("`, `")),
    };
    Error::new(span, format!("unknown argument `{word}`; {advice}"))
}

/// A macro cannot resolve paths, so the last segment has to do.
pub fn is_rate_limit(attribute: &Attribute) -> bool {
    let last = attribute.path().segments.last();
    last.is_some_and(|segment| segment.ident == "rate_limit")
}

pub fn without_parentheses(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(paren) => without_parentheses(&paren.expr),
        _ => expr,
    }
}
