//! `priority`.

use futures::FutureExt;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::{MINUTE, Outcome};

#[test]
fn a_higher_priority_goes_ahead_of_those_that_came_first() {
    #[rate_limit(per = "minute", limit = 1, wait = "1h", priority = rank)]
    async fn ask(rank: i64) -> Outcome<i64> {
        Ok(rank)
    }

    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let mut waiting = Vec::from([0, -1, 0, i64::MAX].map(|rank| ask(rank).boxed()));
    let mut served = Vec::new();
    for _ in 0..4 {
        for _ in 0..3 {
            waiting.retain_mut(|call| {
                call.now_or_never()
                    .map(|rank| served.push(rank.unwrap()))
                    .is_none()
            });
        }
        sandbox.advance(MINUTE);
    }
    assert_eq!(served, [0, i64::MAX, 0, -1]);
}
