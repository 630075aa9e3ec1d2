//! The levels of `alert_at`.

use ratelimit_quota::MAX_ALERT_LEVELS;
use syn::{Lit, Result};

use super::{reject, value};
use crate::model::{Algorithm, Quota, Rate, Source};
use crate::parse::Argument;

/// A list of percentages, or a single one.
pub fn levels(Argument { keyword, value }: &Argument, source: &Source) -> Result<Vec<u8>> {
    let level = |item| match value::literal(item)? {
        Lit::Int(number) => number
            .base10_parse()
            .ok()
            .filter(|level| (1..=100).contains(level)),
        _ => None,
    };
    let levels: Option<Vec<u8>> = value::list(value).into_iter().map(level).collect();
    let Some(levels) = levels.filter(|all| (1..=MAX_ALERT_LEVELS).contains(&all.len())) else {
        let message = format!(
            "`alert_at` takes 1 to {MAX_ALERT_LEVELS} percentages from 1 to 100, as in \
             `alert_at = [80, 100]`"
        );
        return reject(value, message);
    };
    if matches!(source, Source::Own { quota, .. } if never_ends(quota)) {
        let message = "`alert_at` needs a window that ends; use a calendar period, or set \
                       `algorithm` to \"counter\" or \"fixed_window\"";
        return reject(keyword, message);
    }
    Ok(levels)
}

fn never_ends(quota: &Quota) -> bool {
    let algorithm = match quota.rate {
        Rate::Spelt { per, .. } => quota.algorithm.or(Some(Algorithm::default_for(per))),
        _ => quota.algorithm,
    };
    algorithm.is_some_and(|one| !matches!(one, Algorithm::Counter | Algorithm::FixedWindow))
}
