//! The simulated fleet under `OnOutage::Share`, while each process loses and regains Redis.

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::network::{Network, Process};
use super::redis::TimedRedis;
use super::{START, charge, seeds};
use crate::model::operation::Action;
use crate::model::time::Micros;
use crate::{Config, DecidedBy, Limiter, OnOutage, Permit, Quota, RateLimitError};

const PROCESSES: u64 = 3;
const LIMIT: u64 = 300;
const QUOTA: Quota = Quota::per_day(LIMIT);
const TICK: Micros = Micros::from_millis(5);

struct Member {
    process: Process,
    is_cut_off: bool,
    /// One call at a time, with its cost.
    call: Option<(u64, BoxFuture<'static, Result<Permit, RateLimitError>>)>,
    /// What Redis last told a call of its own was left, and what it has admitted alone since.
    knew: u64,
    alone: u64,
}

#[test]
fn a_process_keeps_to_its_share_and_redis_is_charged_for_it_at_most_once() {
    let (mut redis, mut shared, mut exact_runs) = (TimedRedis::start(), 0, 0);
    for seed in seeds(12) {
        let mut rng = Rng::with_seed(seed);
        let config = Config::new("memory://")
            .control(false)
            .instances(PROCESSES as u32);
        let mut members: Vec<_> = (0..PROCESSES)
            .map(|_| Member {
                process: Process::start(config.clone(), Micros(rng.u64(1..1 << 50))),
                is_cut_off: rng.bool(),
                call: None,
                knew: LIMIT,
                alone: 0,
            })
            .collect();
        let mut network = Network {
            redis: &mut redis,
            now: START,
            rng: rng.fork(),
            max_delay: TICK,
            lost: Vec::new(),
        };
        let (mut admitted, mut in_doubt) = (0, 0);
        for tick in 0..700 {
            let is_winding_down = tick >= 300;
            for member in &mut members {
                member.is_cut_off ^= rng.u8(..60) == 0;
                member.is_cut_off &= !is_winding_down;
                if member.call.is_none() && !is_winding_down && rng.u8(..3) == 0 {
                    let limiter = Limiter::new("test", QUOTA).on_outage(OnOutage::Share);
                    let (limiter, cost) =
                        (limiter.with_runtime(&member.process.runtime), rng.u64(1..4));
                    member.call = Some((cost, limiter.claim(seed).cost(cost).acquire().boxed()));
                }
                member.process.advance(TICK);
                let lost_before = network.lost.len();
                for is_first_poll in [true, false] {
                    if let Some((cost, call)) = &mut member.call
                        && let Some(result) = call.now_or_never()
                    {
                        match &result {
                            Ok(permit) if permit.decided_by() == DecidedBy::Outage => {
                                (member.alone, shared) = (member.alone + *cost, shared + 1);
                                assert!(
                                    member.alone <= member.knew.div_ceil(PROCESSES),
                                    "seed {seed}"
                                );
                            }
                            Ok(permit) => (member.knew, member.alone) = (permit.remaining(), 0),
                            Err(_) => {}
                        }
                        admitted += result.map_or(0, |_| *cost);
                        member.call = None;
                    }
                    if is_first_poll && member.is_cut_off {
                        member.process.refuse_connection();
                    }
                    // Any reply may be news of the budget, after which a new share begins.
                    if is_first_poll && network.carry(&mut member.process) {
                        member.alone = 0;
                    }
                }
                in_doubt += network.lost[lost_before..]
                    .iter()
                    .map(|refund| refund.charges[0].cost)
                    .sum::<u64>();
            }
            network.now = network.now + TICK;
        }
        assert!(
            members.iter().all(|member| member.process.is_quiet()),
            "seed {seed}"
        );
        let now = network.now;
        let used = redis
            .one(now, Action::Peek, &charge(seed, QUOTA, 1, false))
            .used;
        // Redis has charged each call whose reply was lost, whether or not the share then admitted it.
        assert!(
            used <= admitted + in_doubt,
            "seed {seed}: {used} charged for {admitted}"
        );
        // A lost refusal charged nothing, but cannot be told from a lost grant.
        assert!(
            used >= admitted.min(LIMIT - 2),
            "seed {seed}: {used} charged for {admitted}"
        );
        exact_runs += u32::from(used == admitted);
    }
    assert!(
        shared > 100 && exact_runs > 0,
        "{shared} calls were shared; {exact_runs} runs were exact"
    );
}
