//! Reads the lines of a sync's reply, which `sync.lua` describes.

/// The rest of each line that starts with the mark.
pub(super) fn marked<'a>(reply: &'a str, mark: &str) -> impl Iterator<Item = &'a str> {
    reply
        .lines()
        .filter_map(move |line| line.strip_prefix(mark))
}

pub(super) fn numbers<const N: usize>(line: &str) -> Option<[u64; N]> {
    let numbers: Option<Vec<u64>> = line.split(' ').map(|word| word.parse().ok()).collect();
    numbers?.first_chunk().copied()
}
