//! Plain functions that return a future, written by hand or by `#[async_trait]`.

use std::fmt::Display;
use std::pin::Pin;

use async_trait::async_trait;
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::BoxFuture;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::{MINUTE, Outcome, admitted, refusal};

const COST: u8 = 1;

#[async_trait]
trait Service: Sync {
    fn tenant(&self) -> &str;

    #[rate_limit(per = "minute", limit = 1, key = self.tenant(), wait = "1h")]
    async fn provided(&self) -> Outcome {
        Ok(())
    }

    async fn send(&mut self, to: (String, u8), _: u8) -> Outcome<Box<dyn Display>>;
    async fn login(&self, pin: &str) -> anyhow::Result<()>;
    async fn notify(&self, dropped: &mut u8);
    async fn traced(&self, id: u8) -> Outcome;
}

struct Mailer {
    tenant: String,
}

#[async_trait]
impl Service for Mailer {
    fn tenant(&self) -> &str {
        &self.tenant
    }

    #[rate_limit(per = "day", limit = 2, key = (self.tenant, host), cost = self::COST)]
    #[rate_limit(per = "day", limit = 3, key = "{self.tenant}", permit = permit)]
    async fn send(&mut self, (host, port): (String, u8), _: u8) -> Outcome<Box<dyn Display>> {
        self.tenant.shrink_to_fit();
        Ok(Box::new(format!(
            "{host}:{port}, {} left",
            permit.remaining()
        )))
    }

    #[rate_limit(per = "day", limit = 1, key = self.tenant, refund_if = Result::is_ok)]
    #[tracing::instrument(skip_all)]
    async fn login(&self, pin: &str) -> anyhow::Result<()> {
        pin.parse::<u32>()?;
        Ok(())
    }

    #[rate_limit(per = "day", limit = 1, fallback = async |_| *dropped += self.tenant.len() as u8)]
    async fn notify(&self, dropped: &mut u8) {}

    #[tracing::instrument(skip(self))]
    #[rate_limit(per = "day", limit = 1, key = (self.tenant, id))]
    async fn traced(&self, id: u8) -> Outcome {
        Ok(())
    }
}

fn mailer() -> Box<dyn Service> {
    Box::new(Mailer {
        tenant: "t".to_owned(),
    })
}

#[test]
fn async_trait_methods_see_self_and_their_patterns() {
    let _entered = Sandbox::new().enter();
    let mut mailer = mailer();
    let mut send = |host: &str| block_on(mailer.send((host.to_owned(), 25), 0));
    assert_eq!(send("a").unwrap().to_string(), "a:25, 2 left");
    assert_eq!((admitted(|| send("a")), admitted(|| send("b"))), (1, 1));
    assert_eq!(
        refusal(|| block_on(mailer.traced(1))).name(),
        "<attribute::futures_returned::Mailer as attribute::futures_returned::Service>::traced"
    );
}

#[test]
fn async_trait_methods_refund_and_fall_back() {
    let _entered = Sandbox::new().enter();
    let mailer = mailer();
    assert_eq!(admitted(|| block_on(mailer.login("1"))), 100);
    assert!(block_on(mailer.login("wrong")).is_err());
    assert_eq!(admitted(|| block_on(mailer.login("1"))), 0);

    let mut dropped = 0;
    (0..3).for_each(|_| block_on(mailer.notify(&mut dropped)));
    assert_eq!(dropped, 2);
}

#[test]
fn the_check_runs_inside_the_future_without_blocking() {
    let sandbox = Sandbox::new();
    let _entered = sandbox.enter();
    let mailer = mailer();
    drop(mailer.provided());
    mailer.provided().now_or_never().unwrap().unwrap();

    let mut waiter = mailer.provided();
    assert!(waiter.as_mut().now_or_never().is_none());
    sandbox.advance(MINUTE);
    block_on(waiter).unwrap();
}

#[test]
fn a_hand_written_future_is_limited_when_polled() {
    #[rate_limit(per = "day", limit = 2, key = id)]
    #[expect(clippy::manual_async_fn)]
    fn opaque(id: String) -> impl Future<Output = Outcome> + Send {
        async { Ok(()) }
    }
    #[rate_limit(per = "day", limit = 2, key = id)]
    fn pinned(id: &str) -> Pin<Box<dyn Future<Output = Outcome<&str>> + '_>> {
        Box::pin(async move { Ok(id) })
    }
    #[rate_limit(per = "day", limit = 2, fallback = |_| None, refund_if = Option::is_none)]
    fn boxed(id: u8) -> BoxFuture<'static, Option<u8>> {
        async move { id.checked_sub(1) }.boxed()
    }

    let _entered = Sandbox::new().enter();
    drop((opaque("a".to_owned()), pinned("a"), boxed(1)));
    assert_eq!(admitted(|| block_on(opaque("a".to_owned()))), 2);
    assert_eq!(admitted(|| block_on(pinned("a"))), 2);
    assert_eq!(
        [0, 1, 2, 3].map(|id| block_on(boxed(id))),
        [None, Some(0), Some(1), None]
    );
}
