//! A runtime on a real connection, whose background work runs only when the test says so.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use test_servers::{Server, wait_until};

use crate::model::time::{Clock, SteadyClock};
use crate::runtime::assemble::assemble;
use crate::store::redis::driver::{Driver, Options};
use crate::store::redis::endpoint::Endpoint;
use crate::store::redis::transport::Transport;
use crate::{Config, Limiter, Quota, Runtime};

pub fn unscheduled(config: Config, server: &Server, clock: SteadyClock) -> Runtime {
    let config = config.timeout(Duration::from_secs(30));
    let Ok(Endpoint::Redis(servers)) = server.url().parse() else {
        panic!("not the URL of a server");
    };
    let options = Options {
        reads_when_full: false,
        prefix: config.prefix.clone(),
        timeout: config.timeout.into(),
        connect_timeout: config.timeout.into(),
        queue_capacity: config.queue_capacity,
    };
    let connect = Box::new(|reclaim| {
        Box::new(Driver::start(*servers, options, clock, reclaim)) as Box<dyn Transport>
    });
    let admission = assemble(&config, Clock::Steady(clock), Some(connect), None);
    Runtime::around(Arc::new(admission), config)
}

/// A sweep that began only after the close had waited was cut short, and reported as a loss.
#[test]
fn a_close_takes_in_the_news_of_a_loss_that_the_scheduler_has_yet_to_read() {
    let server = Server::start();
    let runtime = unscheduled(Config::new(server.url()), &server, SteadyClock::start());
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
