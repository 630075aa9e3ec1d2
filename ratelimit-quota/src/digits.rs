//! The separators that people put between the digits of a long number.

/// Commas, underscores, apostrophes, points, and plain, no-break and thin spaces.
const SEPARATORS: &str = ",_'’. \u{a0}\u{2009}\u{202f}";

/// The bare digits of a whole number, or `None` if it is not one or its separators could mean
/// something else, as in `1,5` and `1.000`.
pub(crate) fn ungrouped(number: &str) -> Option<String> {
    let Some(separator) = number.chars().find(|&c| SEPARATORS.contains(c)) else {
        return are_digits(number).then(|| number.to_owned());
    };
    let groups: Vec<_> = number.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else {
        return None;
    };
    // In India, the groups before the last have two digits: 10,00,000.
    let has_width = |width| first.len() <= width && middle.iter().all(|group| group.len() == width);
    let is_grouped = groups.iter().all(|group| are_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (has_width(3) || (separator == ',' && has_width(2)))
        && (separator != '.' || !middle.is_empty());
    is_grouped.then(|| groups.concat())
}

pub(crate) fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
