//! Calendar periods: their boundaries against a model, and the script under wrong clocks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use test_servers::Server;

use super::redis::{TimedRedis, key_of};
use super::unscheduled::unscheduled;
use super::{START, charge, seeds};
use crate::model::operation::Action;
use crate::model::quota::Zone;
use crate::model::time::{Micros, SteadyClock};
use crate::store::memory::Table;
use crate::{Config, DecidedBy, Limiter, Quota};

const DAY: i64 = 86_400;
const PERIODS: [fn(u64) -> Quota; 4] = [
    Quota::per_day,
    Quota::per_week,
    Quota::per_month,
    Quota::per_year,
];

fn instant(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds as u64)
}

/// Walks through the days with its own arithmetic. It asks the library only for offsets from UTC.
struct Model {
    zone: TimeZone,
    /// Each day since 1970: its month, its day of the month, and whether it is the month's last.
    days: Arc<Vec<(u8, u8, bool)>>,
}

impl Model {
    fn all_days() -> Vec<(u8, u8, bool)> {
        let mut days = Vec::new();
        for year in 1970..2110 {
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let lengths = [
                31,
                28 + u8::from(is_leap),
                31,
                30,
                31,
                30,
                31,
                31,
                30,
                31,
                30,
                31,
            ];
            for (month, length) in (1..).zip(lengths) {
                days.extend((1..=length).map(|day| (month, day, day == length)));
            }
        }
        days
    }

    fn offset(&self, at: i64) -> i64 {
        self.zone
            .to_offset(Timestamp::from_second(at).unwrap())
            .seconds()
            .into()
    }

    /// The first instant at which the clocks show this time, or in a gap, would have.
    fn instant_of(&self, wall: i64) -> i64 {
        let [before, after] = [-DAY, DAY].map(|shift| wall - self.offset(wall + shift));
        let shows_it = |at: &i64| at + self.offset(*at) == wall;
        [before, after]
            .into_iter()
            .filter(shows_it)
            .min()
            .unwrap_or(before)
    }

    fn period(&self, unit: usize, anchor: Option<i64>, now: i64) -> (i64, i64) {
        let wall = anchor.map(|anchor| anchor + self.offset(anchor));
        // 1973 began on a Monday.
        let (first, time) = wall.map_or((1_096, 0), |wall| (wall / DAY, wall % DAY));
        let (month, day, _) = self.days[first as usize];
        let starts = (now / DAY - 370..now / DAY + 370).filter(|&other| {
            let (its_month, its_day, is_last) = self.days[other as usize];
            let is_the_day = its_day == day || (is_last && its_day < day);
            [
                true,
                (other - first) % 7 == 0,
                is_the_day,
                is_the_day && its_month == month,
            ][unit]
        });
        let starts: Vec<_> = starts
            .map(|day| self.instant_of(day * DAY + time))
            .collect();
        let next = starts.iter().position(|&start| start > now).unwrap();
        (starts[next - 1], starts[next])
    }
}

#[test]
fn boundaries_agree_with_a_model() {
    let (database, days) = (TimeZoneDatabase::bundled(), Arc::new(Model::all_days()));
    let names: Vec<_> = database.available().map(|name| name.to_string()).collect();
    for seed in seeds(1_500) {
        let mut rng = Rng::with_seed(seed);
        let (name, unit) = (rng.choice(&names).unwrap(), rng.usize(..4));
        let zone = Zone::named(name).rules().unwrap().clone();
        let mut now = rng.i64(1_000_000_000..4_000_000_000);
        let mut anchor = rng.bool().then(|| rng.i64(1_000_000_000..4_000_000_000));
        // The hard cases are where the clocks change.
        if let Some(change) = zone.following(Timestamp::from_second(now).unwrap()).next() {
            now = change.timestamp().as_second() + rng.i64(-DAY..DAY);
            let about_then = change.timestamp().as_second() + rng.i64(-7_200..7_200);
            anchor = anchor.map(|far| {
                if rng.bool() {
                    far
                } else {
                    about_then - 28 * DAY
                }
            });
        }
        let quota = PERIODS[unit](1).zone(name);
        let quota = anchor.map_or(quota, |anchor| quota.anchor(instant(anchor)));
        assert_eq!(quota.to_string().parse(), Ok(quota));

        let (rule, model) = (
            quota.rule().unwrap().unwrap(),
            Model {
                zone,
                days: Arc::clone(&days),
            },
        );
        let (start, end) = model.period(unit, anchor, now);
        let [start, end, now] = [start, end, now].map(|at| Micros(at as u64 * 1_000_000));
        for at in [now, start, end - Micros(1)] {
            assert_eq!(
                rule.window_at(at),
                start..end,
                "seed {seed}: {quota} at {at:?}"
            );
        }
        assert_eq!(rule.window_at(end).start, end, "seed {seed}");
    }
}

#[test]
fn the_script_and_its_twin_agree_while_zones_and_anchors_change() {
    let (mut redis, table) = (TimedRedis::start(), Table::new(1_000));
    for seed in seeds(12) {
        let (mut rng, mut now) = (Rng::with_seed(seed), START);
        let period = PERIODS[seed as usize % 4];
        for step in 0..60 {
            let zone = rng
                .choice(["UTC", "America/Havana", "Asia/Kathmandu"])
                .unwrap();
            let quota = period(5).zone(zone);
            let quota = if rng.bool() {
                quota
            } else {
                quota.anchor(instant(rng.i64(0..1 << 31)))
            };
            let charge = charge(seed, quota, rng.u64(1..3), false);
            let actions = [
                Action::Take,
                Action::Take,
                Action::Owe,
                Action::CapRemaining(rng.u64(..6)),
                Action::Peek,
                Action::Pause(Micros::SECOND),
                Action::Resume,
                Action::Reset,
            ];
            let action = rng.choice(actions).unwrap();
            let (script, twin) = (
                redis.one(now, action, &charge),
                table.run(action, &charge, now).unwrap(),
            );
            let [script, twin] =
                [script, twin].map(|one| (one.granted, one.used, one.reset_after, one.retry_after));
            assert_eq!(
                script, twin,
                "seed {seed}, step {step}: {action:?} on {quota}"
            );
            let (_, used, reset_after, _) = script;
            if used > 0 {
                let (kept, per) = (redis.expiry(&charge).unwrap(), charge.rule.per);
                assert!((now + reset_after..now + per + per + per / 4).contains(&kept));
            }
            now = now
                + [
                    reset_after,
                    reset_after - Micros(1),
                    reset_after / 9,
                    Micros::ZERO,
                ][rng.usize(..4)];
        }
    }
}

/// A customer moves the anchor at will, takes all that there is, and has calls refunded to empty a period.
#[test]
fn no_series_of_changes_beats_the_rate() {
    const LIMIT: u64 = 100;
    let (mut redis, table) = (TimedRedis::start(), Table::new(1_000));
    for seed in seeds(16) {
        let (mut rng, mut now, mut taken) = (Rng::with_seed(seed), START, 0);
        let period = PERIODS[seed as usize % 4](LIMIT).zone("UTC");
        let shortest = [1, 7, 28, 365][seed as usize % 4] * DAY as u64 * 1_000_000;
        let mut first_end = None;
        for step in 0..40 {
            let ahead = [0, 2, rng.u64(..shortest / 1_000_000)][rng.usize(..3)];
            let quota = period.anchor(instant((now.0 / 1_000_000 + ahead) as i64));
            let mut run = |action, twins, cost| {
                let charge = charge(seed, quota, cost, false);
                let (script, twin) = (
                    redis.one(now, action, &charge),
                    table.run(twins, &charge, now).unwrap(),
                );
                let [ours, theirs] =
                    [script, twin].map(|one| (one.granted, one.used, one.reset_after));
                assert_eq!(ours, theirs, "seed {seed}, step {step}");
                [script, twin]
            };
            let [left, _] = run(Action::Peek, Action::Peek, 1);
            let grants = run(Action::Take, Action::Take, left.remaining.max(1));
            let ends = now + grants[0].reset_after;
            if left.remaining > 0 && rng.u8(..3) == 0 {
                let [ours, twins] = grants.map(|one| Action::Refund {
                    amount: left.remaining,
                    receipt: one.receipt,
                });
                run(ours, twins, left.remaining);
            } else {
                taken += left.remaining;
            }
            // One quota for the first period, and the rate from its end to that of the running one.
            let earned = (ends - *first_end.get_or_insert(ends)).0 as f64 / shortest as f64;
            assert!(
                taken as f64 <= LIMIT as f64 * (1.0 + earned),
                "seed {seed}, step {step}: {taken}"
            );
            now = [ends, now, now + Micros::SECOND][rng.usize(..3)];
        }
        assert!(taken > LIMIT, "seed {seed}");
    }
}

#[test]
fn a_key_names_the_unit_and_nothing_else_of_the_calendar() {
    for (period, unit) in PERIODS.into_iter().zip(["day", "week", "month", "year"]) {
        let quota = period(5).zone("Asia/Tokyo").anchor(instant(DAY));
        let key = key_of(&charge("acme", quota, 1, false));
        assert_eq!(key, format!("ratelimit:v1:{{=acme}}:test:calendar:{unit}"));
    }
}

#[test]
fn a_client_whose_clock_is_wrong_opens_the_right_period_and_no_other() {
    let server = Server::start();
    let now = (SteadyClock::start().now().0 / 1_000_000) as i64;
    let errors = [
        -400 * DAY,
        -45 * DAY,
        -3 * 3_600,
        23 * 3_600,
        70 * DAY,
        -now,
    ];
    let processes = errors.map(|error| {
        let clock = SteadyClock::start_at(Micros((now + error) as u64 * 1_000_000));
        unscheduled(Config::new(server.url()).control(false), clock)
    });
    for period in PERIODS {
        // No boundary is near.
        let quota = period(3).zone("Asia/Tokyo").anchor(instant(now - 3_600));
        let end = quota
            .rule()
            .unwrap()
            .unwrap()
            .window_at(Micros(now as u64 * 1_000_000))
            .end;
        let limiters = processes
            .each_ref()
            .map(|process| Limiter::new("plan", quota).with_runtime(process));
        for (opener, limiter) in limiters.iter().enumerate() {
            let before = SteadyClock::start().now();
            let permit = limiter.acquire_blocking(opener).unwrap();
            let after = SteadyClock::start().now() + Micros::MILLISECOND;
            assert_eq!(permit.decided_by(), DecidedBy::Redis);
            let decided_at = end - permit.reset_after().into();
            assert!(
                (before - Micros::MILLISECOND..after).contains(&decided_at),
                "{quota}, clock {opener}"
            );
            assert_eq!(
                limiters
                    .iter()
                    .flat_map(|one| one.acquire_blocking(opener))
                    .count(),
                2
            );
        }
    }
}
