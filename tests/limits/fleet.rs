//! Real processes against one limit.

use std::thread;

use ratelimit_runtime::{DecidedBy, ErrorKind, RateLimitError, configure, rate_limit};

use crate::children::{output, role, spawn};
use crate::stores::{ALGORITHMS, Backend, lasting, patient};

const LIMIT: u64 = 500;

#[rate_limit(quota = lasting(LIMIT).algorithm(ALGORITHMS[algorithm]), key = "tenant")]
fn plain(algorithm: usize) -> Result<(), RateLimitError> {
    Ok(())
}

#[rate_limit(quota = lasting(LIMIT).algorithm(ALGORITHMS[algorithm]), key = "tenant", lease = true, permit = permit)]
fn leased(algorithm: usize) -> Result<(), RateLimitError> {
    if permit.decided_by() == DecidedBy::Lease {
        println!("\nfrom a lease");
    }
    Ok(())
}

/// In a child: calls from several threads, and prints how many calls passed on each algorithm.
fn flood(url: &str, algorithms: usize, call: fn(usize) -> Result<(), RateLimitError>) {
    configure(patient(url)).unwrap();
    for algorithm in 0..algorithms {
        let calls = move || {
            let results = (0..100).map(|_| {
                call(algorithm).map_err(|error| assert_eq!(error.kind(), ErrorKind::Exceeded))
            });
            results.flatten().count()
        };
        let threads = [(); 4].map(|()| thread::spawn(calls));
        println!(
            "\nadmitted {}",
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .sum::<usize>()
        );
    }
}

fn output_of_four_children() -> [String; 4] {
    let server = Backend::start();
    [(); 4].map(|()| spawn(&server.url(), &[])).map(output)
}

fn totals(outputs: &[String], algorithms: usize) -> Vec<u64> {
    let mut totals = vec![0; algorithms];
    for text in outputs {
        let counts = text
            .lines()
            .filter_map(|line| line.strip_prefix("admitted "));
        totals
            .iter_mut()
            .zip(counts)
            .for_each(|(total, count)| *total += count.parse::<u64>().unwrap());
    }
    totals
}

#[test]
fn several_processes_admit_exactly_the_limit() {
    match role() {
        Some(url) => flood(&url, 5, plain),
        None => assert_eq!(totals(&output_of_four_children(), 5), [LIMIT; 5]),
    }
}

#[test]
fn several_processes_with_leases_never_admit_more() {
    if let Some(url) = role() {
        return flood(&url, 4, leased);
    }
    let outputs = output_of_four_children();
    assert!(outputs.concat().contains("from a lease"));
    let totals = totals(&outputs, 4);
    assert!(
        totals
            .iter()
            .all(|total| (LIMIT / 2..=LIMIT).contains(total)),
        "{totals:?}"
    );
}
