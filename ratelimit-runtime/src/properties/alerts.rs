//! A simulated fleet with crashes, outages, lost replies, refunds and debts, and consumers that die.
//!
//! The model: a level is due in a period once Redis has shown it to a process that then lived to say
//! so. Each that is due is acknowledged in the end, none has two ids, and none is raised unreached.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::network::{Network, Process};
use super::redis::{Snapshot, TimedRedis};
use super::{START, seeds};
use crate::model::time::Micros;
use crate::{Alert, Algorithm, Config, DecidedBy, Limiter, Permit, Quota, RateLimitError, alerts};

const LIMIT: u64 = 100;
const LEVELS: [u8; 3] = [50, 80, 100];
const TICK: Micros = Micros::from_millis(50);
const PERIOD: Micros = Micros::from_millis(20_000);
const SUBJECTS: u64 = 3;

type Call<T> = BoxFuture<'static, Result<T, RateLimitError>>;
/// A subject, the number of a period, and a percentage.
type Level = (u64, u64, u8);

struct Member {
    process: Process,
    cut_off_until: Micros,
    call: Option<(u64, u64, Micros, Call<Permit>)>,
    take: Option<Call<Option<Alert>>>,
    ack: Option<(Level, Call<()>)>,
    /// What Redis has shown it. That is due unless it dies before it can say so.
    shown: Vec<Level>,
}

#[derive(Default)]
struct Model {
    due: BTreeSet<Level>,
    ids: BTreeMap<Level, BTreeSet<String>>,
    acknowledged: BTreeSet<Level>,
    offers: usize,
}

fn start(rng: &mut Rng) -> Member {
    Member {
        process: Process::start(Config::new("memory://"), Micros(rng.u64(1 << 46..1 << 50))),
        cut_off_until: Micros::ZERO,
        call: None,
        take: None,
        ack: None,
        shown: Vec::new(),
    }
}

fn period_of(moment: Micros) -> u64 {
    moment.0 / PERIOD.0
}

impl Member {
    fn call(&mut self, rng: &mut Rng, now: Micros, starts_calls: bool) {
        if self.call.is_none() && starts_calls && rng.u8(..10) == 0 {
            let quota = Quota::new(LIMIT, PERIOD.duration()).algorithm(Algorithm::FixedWindow);
            let limiter = Limiter::new("test", quota).alert_at(&LEVELS);
            let (subject, cost) = (rng.u64(..SUBJECTS), rng.u64(1..=7));
            let claim = limiter.with_runtime(&self.process.runtime).claim(subject);
            self.call = Some((subject, cost, now, claim.cost(cost).acquire().boxed()));
        }
        let Some((subject, cost, began, call)) = &mut self.call else {
            return;
        };
        let Some(outcome) = call.now_or_never() else {
            return;
        };
        let percent = match &outcome {
            Ok(permit) if permit.decided_by() == DecidedBy::Redis => permit.status().used(),
            // A refusal may also come from what the process remembers, or from its outage policy.
            _ => 0,
        };
        if period_of(*began) == period_of(now) {
            let reached = LEVELS
                .into_iter()
                .filter(|&level| u64::from(level) <= percent);
            self.shown
                .extend(reached.map(|level| (*subject, period_of(now), level)));
        }
        match (outcome, rng.u8(..6)) {
            (Ok(permit), 0 | 1) => permit.refund(),
            (Ok(permit), 2) => permit.settle(3 * *cost),
            _ => {}
        }
        self.call = None;
    }

    fn consume(&mut self, rng: &mut Rng, model: &mut Model) {
        if let Some((level, ack)) = &mut self.ack {
            if let Some(outcome) = ack.now_or_never() {
                model.acknowledged.extend(outcome.ok().map(|()| *level));
                self.ack = None;
            }
        } else if let Some(take) = &mut self.take {
            let Some(outcome) = take.now_or_never() else {
                return;
            };
            self.take = None;
            if let Ok(Some(alert)) = outcome {
                let ends = Micros::from(
                    alert
                        .resets_at()
                        .duration_since(SystemTime::UNIX_EPOCH)
                        .unwrap(),
                );
                let level = (
                    alert.subject().to_string().parse().unwrap(),
                    period_of(ends) - 1,
                    alert.percent(),
                );
                assert_eq!(ends.0 % PERIOD.0, 0, "{alert:?}");
                // A refusal counts as 100, and a call costs at most 7.
                assert!(
                    alert.used() >= u64::from(level.2).min(LIMIT - 6),
                    "{alert:?} at {}",
                    alert.used()
                );
                assert!(
                    !model.acknowledged.contains(&level),
                    "{level:?} came after its ack"
                );
                model
                    .ids
                    .entry(level)
                    .or_default()
                    .insert(alert.id().to_owned());
                model.offers += 1;
                self.ack = (rng.u8(..4) > 0).then(|| (level, alert.ack().boxed()));
            }
        } else if rng.u8(..8) == 0 {
            let queue = alerts().with_runtime(&self.process.runtime);
            self.take = Some(async move { queue.try_next().await }.boxed());
        }
    }
}

#[test]
fn no_alert_is_missed_and_no_level_has_two_ids() {
    let (mut redis, mut due, mut repeats, mut crashes) = (TimedRedis::start(), 0, 0, 0);
    for seed in seeds(4) {
        redis.roll_back(&Snapshot::default());
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
        let mut network = Network::new(&mut redis, START, TICK, rng.fork());
        let mut members = Vec::from_iter((0..3).map(|_| start(&mut rng)));
        let (calm_from, ends) = (START + Micros(3 * PERIOD.0), START + Micros(6 * PERIOD.0));
        while network.now < ends {
            network.now = network.now + TICK;
            let (now, is_wild) = (network.now, network.now < calm_from);
            if is_wild && rng.u16(..400) == 0 {
                let until = now + Micros::from_millis(rng.u64(200..4_000));
                members.iter_mut().for_each(|one| one.cut_off_until = until);
            }
            for member in &mut members {
                member.process.advance(TICK);
                member.call(&mut rng, now, is_wild);
                member.consume(&mut rng, &mut model);
                if is_wild && rng.u16(..400) == 0 {
                    // Nothing more of it reaches the network.
                    (*member, crashes) = (start(&mut rng), crashes + 1);
                } else if now < member.cut_off_until {
                    member.process.refuse_connection();
                } else {
                    member.process.advance(Micros::ZERO);
                    let shown = std::mem::take(&mut member.shown);
                    // After an outage it may wait half a second to try again.
                    let is_said = now > member.cut_off_until + Micros::SECOND;
                    network.carry(&mut member.process);
                    if is_said {
                        model.due.extend(shown)
                    } else {
                        member.shown = shown
                    }
                }
            }
        }
        let missed = Vec::from_iter(model.due.difference(&model.acknowledged));
        assert!(missed.is_empty(), "seed {seed}: {missed:?} were missed");
        assert!(
            model.ids.values().all(|ids| ids.len() == 1),
            "seed {seed}: {:?}",
            model.ids
        );
        let ids = BTreeSet::from_iter(model.ids.values().flatten());
        assert_eq!(
            ids.len(),
            model.ids.len(),
            "seed {seed}: two levels share an id"
        );
        (due, repeats) = (due + model.due.len(), repeats + model.offers - ids.len());
    }
    assert!(
        due >= 30 && repeats >= 5 && crashes >= 10,
        "{due} due, {repeats} offered again, {crashes} crashes"
    );
}
