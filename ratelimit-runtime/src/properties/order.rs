//! The order of waiters over processes whose requests take uneven times to reach Redis.

use std::sync::Arc;

use super::redis::TimedRedis;
use super::{START, charge};
use crate::Quota;
use crate::model::line::{Line, Mark, Queued};
use crate::model::operation::{Action, Charge, Operation};
use crate::model::time::Micros;

#[test]
fn a_slow_request_does_not_lose_a_waiter_its_turn() {
    let (mut redis, ms) = (TimedRedis::start(), Micros::from_millis);
    let charge = charge("order", Quota::per_second(1), 1, false);
    let opens = redis.one(START, Action::Take, &charge).reset_after;
    // Each process has a clock of its own. Its call arrived `ticket` milliseconds after the start.
    let mut is_served = |ticket: u64, sent: Micros, latency: u64| {
        let mark = Mark {
            priority: 0,
            arrived: ms(7_000 / ticket),
            cost: 1,
        };
        let line = Line {
            budget: charge.budget.id,
            ticket,
            marks: Some(vec![mark]),
        };
        let queued = Queued {
            age: sent - ms(ticket),
            lines: [line].into(),
        };
        let operation = Operation {
            queued: Some(Arc::new(queued)),
            ..Operation::single(
                Action::Take,
                Charge {
                    waits: true,
                    ..charge
                },
            )
        };
        redis.run(START + sent + ms(latency), &[operation])[0].1[0].granted > 0
    };
    assert!(!is_served(1, ms(10), 0) && !is_served(2, ms(20), 0));
    assert!(!is_served(2, opens, 0));
    assert!(is_served(1, opens, 5));
}
