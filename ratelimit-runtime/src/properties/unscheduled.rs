//! A runtime on a real connection, whose background work runs only when the test says so.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use test_servers::{Server, wait_until};

use crate::model::time::{Clock, SteadyClock};
use crate::runtime::assemble::{assemble, connect};
use crate::{Config, Limiter, Quota, Runtime};

pub fn unscheduled(config: Config, clock: SteadyClock) -> Runtime {
    let config = config.timeout(Duration::from_secs(30));
    let connect = connect(&config, config.check().unwrap(), clock);
    let admission = assemble(&config, Clock::Steady(clock), connect, None);
    Runtime::around(Arc::new(admission), config)
}

/// A sweep that began only after the close had waited was cut short, and reported as a loss.
#[test]
fn a_close_takes_in_the_news_of_a_loss_that_the_scheduler_has_yet_to_read() {
    let server = Server::start();
    let runtime = unscheduled(Config::new(server.url()), SteadyClock::start());
    let admission = runtime.admission().unwrap();
    let limiter = Limiter::new("test", Quota::per_day(5)).with_runtime(&runtime);
    let mut call = limiter.acquire("acme").boxed();
    wait_until("it is decided", || {
        admission.maintain();
        (&mut call).now_or_never().map(Result::unwrap).is_some()
    });
    (0..3).for_each(|_| runtime.flush_blocking().unwrap());

    server.run(&["FLUSHALL"]);
    admission.sync_soon();
    assert_eq!(pollster::block_on(admission.close()), Ok(()));
    assert_eq!(server.budgets().len(), 1);
}
