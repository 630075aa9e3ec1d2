//! Methods, associated functions and trait methods.

use std::sync::Arc;

use futures::executor::block_on;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Limiter, Quota, rate_limit};

use crate::{Outcome, admitted};

#[derive(Clone)]
struct Account {
    id: String,
    limiter: Limiter,
    calls: u32,
}

impl Account {
    #[rate_limit(per = "day", limit = 9, key = id)]
    fn open(id: &str) -> Outcome<Self> {
        let limiter = Limiter::new("account", Quota::per_day(4));
        Ok(Self {
            id: id.to_owned(),
            limiter,
            calls: 0,
        })
    }

    #[rate_limit(limiter = self.limiter, key = self.id)]
    fn by_reference(&self) -> Outcome<&str> {
        Ok(&self.id)
    }

    #[rate_limit(limiter = self.limiter, key = "{self.id}")]
    fn by_mutable_reference(&mut self) -> Outcome<&mut u32> {
        Ok(&mut self.calls)
    }

    #[rate_limit(limiter = self.limiter, key = self.id)]
    fn by_value(self) -> Outcome<String> {
        Ok(self.id)
    }

    #[rate_limit(limiter = self.limiter, key = self.id, fallback = Self::closed)]
    async fn by_pointer(self: Arc<Self>) -> Option<u32> {
        Some(self.calls)
    }

    fn closed(_: ratelimit_runtime::RateLimitError) -> Option<u32> {
        None
    }
}

#[test]
fn every_kind_of_receiver_is_usable_in_the_arguments() {
    let _entered = Sandbox::new().enter();
    let mut account = Account::open("a").unwrap();
    assert_eq!(account.by_reference().unwrap(), "a");
    *account.by_mutable_reference().unwrap() += 1;
    assert_eq!(account.clone().by_value().unwrap(), "a");
    let account = Arc::new(account);
    assert_eq!(
        [(); 2].map(|()| block_on(account.clone().by_pointer())),
        [Some(1), None]
    );
    assert_eq!(admitted(|| Account::open("a")), 8);
}

trait Plan {
    const LIMIT: u32;

    #[rate_limit(per = "day", limit = Self::LIMIT)]
    fn provided() -> Outcome {
        Ok(())
    }

    async fn required(&self) -> Outcome;
}

struct Tier<const N: u32>;

impl<const N: u32> Plan for Tier<N> {
    const LIMIT: u32 = N;

    #[rate_limit(per = "day", limit = N + 1)]
    async fn required(&self) -> Outcome {
        Ok(())
    }
}

#[test]
fn each_instantiation_has_its_own_limit() {
    let _entered = Sandbox::new().enter();
    assert_eq!(
        (admitted(Tier::<2>::provided), admitted(Tier::<5>::provided)),
        (2, 5)
    );
    assert_eq!(admitted(|| block_on(Tier::<2>.required())), 3);
    assert_eq!(admitted(|| block_on(Tier::<5>.required())), 6);
}
