//! Following a count that is kept elsewhere.

use crate::stores::{admitted, on_every_store, remaining};

#[test]
fn counts_that_arrive_out_of_order_raise_the_usage_to_the_highest_once() {
    on_every_store(|store| {
        let limiter = store.limiter("provider", 100);
        assert_eq!(admitted(&limiter, "key", 5), 5);
        for left in [97, 64, 80, 61, u64::MAX, 72, 61, 99, 66, 63, 70, 62] {
            limiter.cap_remaining_blocking("key", left).unwrap();
        }
        assert_eq!(remaining(&limiter, "key"), 61);
        limiter.cap_remaining_blocking("other", 0).unwrap();
        assert_eq!(admitted(&limiter, "other", 1), 0);
    });
}
