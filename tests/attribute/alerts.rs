//! `alert_at`.

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{alerts, rate_limit};

use crate::{Outcome, admitted};

#[test]
fn each_level_is_raised_once() {
    #[rate_limit(name = "sms", per = "hour", limit = 10, key = (org, "eu"), alert_at = [100, 50])]
    fn send(org: u64) -> Outcome {
        Ok(())
    }

    let _sandbox = Sandbox::new().enter();
    assert_eq!(admitted(|| send(7)), 10);
    let raised = Vec::from_iter(std::iter::from_fn(|| alerts().try_next_blocking().unwrap()));
    assert_eq!(
        Vec::from_iter(raised.iter().map(|one| (one.percent(), one.used()))),
        [(50, 5), (100, 10)]
    );
    assert_eq!(raised[0].subject().parts(), ["7", "eu"]);
}
