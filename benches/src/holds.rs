//! What can be told from when each process's calls held their slots.

/// From and until.
type Span = (f64, f64);

pub fn most_at_once(processes: &[Vec<Span>]) -> usize {
    let holds = || processes.iter().flatten();
    let held_at = |moment| {
        holds()
            .filter(|&&(from, until)| (from..until).contains(&moment))
            .count()
    };
    holds().map(|&(from, _)| held_at(from)).max().unwrap_or(0)
}

/// How many slots were held during `period`, on average.
pub fn mean_held(processes: &[Vec<Span>], (start, end): Span) -> f64 {
    let within = |&(from, until): &Span| (until.min(end) - from.max(start)).max(0.0);
    processes.iter().flatten().map(within).sum::<f64>() / (end - start)
}

/// What the least lucky process held, over an equal share of what all did.
pub fn least_share(processes: &[Vec<Span>], period: Span) -> f64 {
    let each = processes.chunks(1).map(|one| mean_held(one, period));
    let equal = mean_held(processes, period) / processes.len() as f64;
    each.fold(f64::INFINITY, f64::min) / equal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_count_only_while_they_last_and_within_the_period() {
        let processes = [vec![(0.0, 2.0), (2.0, 9.0)], vec![(1.5, 2.5)]];
        assert_eq!(most_at_once(&processes), 2);
        assert_eq!(mean_held(&processes, (1.0, 5.0)), 1.25);
        assert_eq!(least_share(&processes, (1.0, 5.0)), 0.4);
    }
}
