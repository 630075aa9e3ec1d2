//! Months, years, and days and weeks in a time zone.

use std::time::{Duration, SystemTime};

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{
    Algorithm, Config, DecidedBy, ErrorKind, Limiter, Quota, acquire_all_blocking, rate_limit,
};

use crate::stores::{Backend, admitted, process_on, remaining};

const HOUR: Duration = Duration::from_secs(3_600);

fn at(text: &str) -> SystemTime {
    humantime::parse_rfc3339_weak(&format!("{text}:00")).unwrap()
}

fn sandbox_at(text: &str) -> Sandbox {
    Sandbox::starting_at(at(text), Config::new("memory://"))
}

/// Uses up one period after another, and checks where each ends.
fn assert_periods(quota: Quota, start: &str, ends: &[&str]) {
    let (sandbox, limiter) = (sandbox_at(start), Limiter::new("plan", quota));
    let _entered = sandbox.enter();
    for end in ends {
        assert_eq!(admitted(&limiter, "acme", 3), 2, "before {end}");
        let wait = limiter
            .acquire_blocking("acme")
            .unwrap_err()
            .retry_after()
            .unwrap();
        assert_eq!(sandbox.now() + wait, at(end), "{end}");
        sandbox.advance(wait - Duration::from_micros(1));
        assert_eq!(admitted(&limiter, "acme", 1), 0);
        sandbox.advance(Duration::from_micros(1));
    }
}

#[test]
fn months_and_years_are_in_utc_and_weeks_start_on_monday() {
    assert_periods(
        Quota::per_month(2),
        "2027-12-31 23:59",
        &["2028-01-01 00:00", "2028-02-01 00:00", "2028-03-01 00:00"],
    );
    assert_periods(
        Quota::per_year(2),
        "2027-06-01 00:00",
        &["2028-01-01 00:00", "2029-01-01 00:00"],
    );
    assert_periods(
        Quota::per_week(2).zone("utc"),
        "2027-01-01 12:00",
        &["2027-01-04 00:00", "2027-01-11 00:00"],
    );
    assert_periods(Quota::per_day(2), "2027-01-01 12:00", &["2027-01-02 12:00"]);
}

#[test]
fn a_short_month_moves_no_later_one() {
    let quota = Quota::per_month(2).anchor(at("2027-01-31 09:30"));
    assert_periods(
        quota,
        "2027-01-31 09:30",
        &["2027-02-28 09:30", "2027-03-31 09:30", "2027-04-30 09:30"],
    );
    assert_periods(
        quota,
        "2028-02-01 00:00",
        &["2028-02-29 09:30", "2028-03-31 09:30"],
    );
}

#[test]
fn a_day_is_as_long_as_the_clocks_make_it() {
    for (zone, before, start, end) in [
        (
            "America/New_York",
            "2027-03-14 04:00",
            "2027-03-14 05:00",
            "2027-03-15 04:00",
        ),
        (
            "America/New_York",
            "2027-11-07 03:00",
            "2027-11-07 04:00",
            "2027-11-08 05:00",
        ),
        // No midnight.
        (
            "America/Santiago",
            "2026-09-06 03:00",
            "2026-09-06 04:00",
            "2026-09-07 03:00",
        ),
        // Two midnights. The rules of a past year do not change with the zone database.
        (
            "America/Havana",
            "2025-11-02 03:00",
            "2025-11-02 04:00",
            "2025-11-03 05:00",
        ),
    ] {
        assert_periods(Quota::per_day(2).zone(zone), before, &[start, end]);
    }
}

#[test]
fn another_zone_or_anchor_earns_no_fresh_quota() {
    let backend = Backend::start();
    let quota = Quota::per_month(2).anchor(SystemTime::now() - HOUR);
    let limiter = Limiter::new("plan", quota).with_runtime(&process_on(&backend));
    assert_eq!(admitted(&limiter, "acme", 3), 2);
    for other in [
        quota.zone("Asia/Tokyo"),
        quota.anchor(SystemTime::now() + HOUR),
    ] {
        let error = limiter
            .with_quota(other)
            .acquire_blocking("acme")
            .unwrap_err();
        assert!(error.retry_after().unwrap() > 27 * 24 * HOUR);
    }
}

#[test]
fn an_anchor_that_is_moved_to_just_ahead_earns_nothing() {
    let backend = Backend::start();
    let (runtime, mut passed) = (process_on(&backend), 0);
    runtime.ping_blocking().unwrap();
    for _ in 0..6 {
        let anchor = SystemTime::now() + Duration::from_secs(1);
        let limiter =
            Limiter::new("plan", Quota::per_month(100).anchor(anchor)).with_runtime(&runtime);
        // On a slow machine the anchor may have passed, and an honest month begun.
        if let Ok(permit) = limiter.claim("acme").cost(100).acquire_blocking() {
            passed += if permit.reset_after() < HOUR { 100 } else { 0 };
        }
        std::thread::sleep(anchor.duration_since(SystemTime::now()).unwrap_or_default());
    }
    assert_eq!(passed, 100);
}

#[test]
fn an_honest_change_costs_the_share_that_overlaps() {
    let (sandbox, month) = (sandbox_at("2027-03-20 00:00"), Quota::per_month(1_000));
    let _entered = sandbox.enter();
    let plan = |quota| Limiter::new("plan", quota);
    let old = plan(month)
        .claim("acme")
        .cost(620)
        .acquire_blocking()
        .unwrap();
    sandbox.advance(13 * 24 * HOUR);

    // Three of the 31 days from 29 March lie in the period that was charged.
    let moved = plan(month.anchor(at("2027-01-29 00:00")));
    assert_eq!(
        [remaining(&plan(month), "acme"), remaining(&moved, "acme")],
        [1_000, 940]
    );
    assert_eq!(moved.acquire_blocking("acme").unwrap().remaining(), 939);
    old.refund();
    assert_eq!(remaining(&moved, "acme"), 939);
    sandbox.advance(27 * 24 * HOUR);
    assert_eq!(remaining(&moved, "acme"), 1_000);
}

#[test]
fn it_stacks_leases_and_settles() {
    let backend = Backend::start();
    let (runtime, anchor) = (process_on(&backend), SystemTime::now() - HOUR);
    let month =
        Limiter::new("plan", Quota::per_month(10_000).anchor(anchor)).with_runtime(&runtime);
    let day = month.with_quota(Quota::per_day(1).zone("UTC").anchor(anchor));
    let both = || acquire_all_blocking([month.claim("acme").cost(100), day.claim("acme")]);
    let tokens = both().unwrap().remove(0);
    assert!(both().is_err());
    tokens.settle(40);
    assert_eq!(remaining(&month, "acme"), 9_960);

    let (leased, mut calls) = (month.clone().lease(true), 1);
    while leased.acquire_blocking("acme").unwrap().decided_by() != DecidedBy::Lease {
        calls += 1;
    }
    runtime.flush_blocking().unwrap();
    assert_eq!(remaining(&month, "acme"), 9_960 - calls);
}

#[test]
fn a_calendar_that_makes_no_sense_is_invalid_and_never_utc() {
    let _entered = Sandbox::new().enter();
    for (quota, cause) in [
        (Quota::per_month(1).zone("Mars/Olympus"), "IANA"),
        (Quota::per_day(1).zone(""), "IANA"),
        (Quota::per_hour(1).zone("UTC"), "a zone needs"),
        (
            Quota::per_day(1).anchor(SystemTime::now()),
            "an anchor needs",
        ),
        (
            Quota::per_month(1).anchor(SystemTime::UNIX_EPOCH - HOUR),
            "1970",
        ),
        (
            Quota::per_month(1).algorithm(Algorithm::TokenBucket),
            "fixed window",
        ),
    ] {
        let error = Limiter::new("plan", quota)
            .acquire_blocking("acme")
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{error}");
        assert!(quota.to_string().parse::<Quota>().is_err(), "{quota}");
    }
}

#[test]
fn it_reads_and_writes_as_text() {
    for (quota, texts) in [
        (
            Quota::per_month(1_000),
            &["1000/month", "1,000 Monthly", "1k requests per 1 month"][..],
        ),
        (Quota::per_year(5), &["5/year", "5 a year", "5/1 Year"]),
        (
            Quota::per_day(100).zone("America/Los_Angeles"),
            &[
                "100/day, zone America/Los_Angeles",
                "100/24h, Zone= america/los_angeles ",
            ],
        ),
        (
            Quota::per_month(1).anchor(at("2027-01-31 09:30")),
            &["1/month, anchor 2027-01-31T09:30:00Z"],
        ),
    ] {
        assert_eq!(quota.to_string(), texts[0]);
        texts
            .iter()
            .for_each(|text| assert_eq!(text.parse(), Ok(quota), "{text}"));
    }
}

#[test]
fn the_attribute_takes_a_zone_and_an_anchor_from_its_arguments() {
    struct Org {
        zone: String,
        subscribed_at: SystemTime,
    }
    #[rate_limit(name = "plan", per = "Month", limit = 1, zone = &org.zone, anchor = org.subscribed_at)]
    #[rate_limit(per = "day", limit = 9, zone = "Asia/Tokyo")]
    fn call(org: &Org) -> Result<(), ratelimit_runtime::RateLimitError> {
        Ok(())
    }

    let sandbox = sandbox_at("2027-03-10 00:00");
    let _entered = sandbox.enter();
    let mut org = Org {
        zone: "Europe/Paris".into(),
        subscribed_at: at("2027-01-31 09:30"),
    };
    call(&org).unwrap();
    let wait = call(&org).unwrap_err().retry_after().unwrap();
    assert_eq!(sandbox.now() + wait, at("2027-03-31 08:30"));
    org.zone.push('!');
    assert_eq!(call(&org).unwrap_err().kind(), ErrorKind::Invalid);
}
