//! A call that is answered in the process allocates nothing for a short key.

use futures::FutureExt;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Hashed, rate_limit};

use crate::{Outcome, admitted};

#[rate_limit(per = "day", limit = 50, key = "user:{id}")]
fn blocking(id: u64) -> Outcome {
    Ok(())
}

#[rate_limit(per = "day", limit = 50, key = (org, id))]
#[rate_limit(per = "second", limit = 60, key = Hashed(org), algorithm = "token_bucket")]
async fn stacked(org: &str, id: u64) -> Outcome {
    Ok(())
}

#[test]
fn neither_an_admitted_call_nor_a_refused_one_allocates() {
    let _entered = Sandbox::new().enter();
    let calls: [fn() -> Outcome; 2] = [
        || blocking(7),
        || stacked("acme", 7).now_or_never().unwrap(),
    ];
    for call in calls {
        // The first call works out the name, and enters the key in the store.
        call().unwrap();
        let allocations = allocation_counter::measure(|| assert_eq!(admitted(call), 49));
        assert_eq!(allocations.count_total, 0);
    }
}
