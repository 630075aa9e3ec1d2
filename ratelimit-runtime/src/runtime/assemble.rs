//! Builds the parts of a runtime from its settings.

use std::sync::Arc;
use std::task::Waker;

use super::config::Config;
use super::scheduler::Scheduler;
use crate::admission::{Admission, Observer};
use crate::model::time::{Clock, SteadyClock};
use crate::outage::{self, Outage};
use crate::slots::Holdings;
use crate::steering::Controller;
use crate::steering::plans::CurrentPlans;
use crate::store::Store;
use crate::store::memory::MemoryStore;
use crate::store::redis::RedisStore;
use crate::store::redis::driver::Driver;
use crate::store::redis::endpoint::Endpoint;
use crate::store::redis::transport::{Hooks, Options, Transport};
use crate::telemetry::tally::Tallies;

pub(crate) type Connect<'a> = Box<dyn FnOnce(Hooks) -> Box<dyn Transport> + 'a>;

/// For real time, with a scheduler.
pub(super) fn live(config: &Config, endpoint: Endpoint) -> Arc<Admission> {
    let clock = SteadyClock::start();
    let connect = connect(config, endpoint, clock);
    Arc::new_cyclic(|admission| {
        let scheduler = Arc::new(Scheduler::new(admission.clone())).into();
        assemble(config, Clock::Steady(clock), connect, Some(scheduler))
    })
}

pub(crate) fn connect(
    config: &Config,
    endpoint: Endpoint,
    clock: SteadyClock,
) -> Option<Connect<'_>> {
    let (Endpoint::Redis(servers), options) = (endpoint, options(config)) else {
        return None;
    };
    Some(Box::new(move |hooks| {
        Box::new(Driver::start(*servers, options, clock, hooks))
    }))
}

/// Without `connect`, the store is in process. Without a scheduler, a test calls `maintain` itself.
pub(crate) fn assemble(
    config: &Config,
    clock: Clock,
    connect: Option<Connect<'_>>,
    scheduler: Option<Waker>,
) -> Admission {
    let max_keys = config.max_local_keys;
    let waker = scheduler.clone().unwrap_or_else(|| Waker::noop().clone());
    let holdings = Arc::new(Holdings::new(waker.clone()));
    let settings = outage::Settings {
        default_policy: config.on_outage,
        instances: config.instances,
        max_keys,
        restores: config.restores(),
        is_shared: connect.is_some(),
    };
    let outage = Arc::new(Outage::new(
        &settings,
        Arc::clone(&holdings),
        clock.clone(),
        waker.clone(),
    ));
    let tallies = Arc::new(Tallies::default());
    let plans = Arc::new(CurrentPlans::new(config.given_plans().unwrap_or_default()));
    let is_controlled = config.is_controlled();
    let controller = is_controlled.then(|| {
        Arc::new(Controller::new(
            Arc::clone(&plans),
            Arc::clone(&tallies),
            Arc::clone(&outage),
            clock.clone(),
            waker.clone(),
        ))
    });
    let listener = Arc::clone(&outage) as _;
    let store = match connect {
        None => Store::Memory(MemoryStore::new(max_keys, clock.clone(), listener)),
        Some(connect) => Store::Redis(RedisStore::new(
            connect,
            options(config),
            config.remember_denials,
            clock.clone(),
            listener,
            waker,
        )),
    };
    let observer = Observer::new(tallies, is_controlled, scheduler);
    Admission::new(clock, store, plans, controller, outage, holdings, observer)
}

fn options(config: &Config) -> Options {
    Options {
        prefix: config.prefix.clone(),
        timeout: config.timeout.into(),
        connect_timeout: config.connect_timeout.max(config.timeout).into(),
        queue_capacity: config.queue_capacity,
        reads_when_full: config.reads_when_full,
    }
}
