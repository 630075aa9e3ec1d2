//! The window against a model of a path and a server, in simulated time.

use std::collections::VecDeque;

use super::*;

const TIMEOUT: Micros = ms(500);
const STEP: u64 = 10;

const fn ms(millis: u64) -> Micros {
    Micros::from_millis(millis)
}

struct Model {
    window: Window,
    path: Micros,
    /// Microseconds for a record.
    service: u64,
    /// No reply is read during the first part of every 40 ms.
    hiccup: Micros,
    now: Micros,
    busy_until: Micros,
    waiting: usize,
    flights: VecDeque<(Micros, Departure)>,
}

#[derive(Debug, Default)]
struct Figures {
    /// The share of the time in which the server worked.
    busy: f64,
    longest_in_server: Micros,
    most_flights: usize,
    /// For how many steps a call was left waiting.
    waits: usize,
    longest_wait: Micros,
}

impl Model {
    fn new(path: Micros, service: u64) -> Self {
        Self {
            window: Window::new(path, TIMEOUT, Micros::ZERO),
            path,
            service,
            hiccup: Micros::ZERO,
            now: Micros::SECOND,
            busy_until: Micros::ZERO,
            waiting: 0,
            flights: VecDeque::new(),
        }
    }

    /// `arrivals` says how many calls come at a given moment.
    fn run(&mut self, span: Micros, arrivals: impl Fn(Micros) -> usize) -> Figures {
        let (end, mut figures) = (self.now + span, Figures::default());
        let mut was_empty = self.now;
        while self.now < end {
            let now = self.now;
            let is_reading = now.0 % 40_000 >= self.hiccup.0;
            while let Some(&(_, departure)) = self
                .flights
                .front()
                .filter(|(at, _)| is_reading && *at <= now)
            {
                self.window.land(departure, now);
                self.flights.pop_front();
            }
            self.waiting = (self.waiting + arrivals(now)).min(65_536);
            while self.waiting > 0 && self.window.opens_at(self.waiting, now) <= now {
                let records = self.waiting.min(FULL_FLIGHT);
                self.waiting -= records;
                let work = Micros((records + OVERHEAD) as u64 * self.service);
                self.busy_until = self.busy_until.max(now) + work;
                let departure = self.window.depart(records, now);
                self.flights
                    .push_back((self.busy_until + self.path, departure));
                figures.busy += work.0 as f64 / span.0 as f64;
                figures.longest_in_server = figures.longest_in_server.max(self.busy_until - now);
            }
            figures.most_flights = figures.most_flights.max(self.flights.len());
            figures.waits += usize::from(self.waiting > 0);
            if self.waiting == 0 {
                was_empty = now;
            }
            figures.longest_wait = figures.longest_wait.max(now - was_empty);
            self.now = now + Micros(STEP);
        }
        figures
    }
}

fn flood(_: Micros) -> usize {
    1_000
}

fn every(interval: Micros) -> impl Fn(Micros) -> usize {
    move |now| usize::from(now.0.is_multiple_of(interval.0))
}

#[test]
fn a_flood_keeps_the_server_busy_and_its_queue_short_at_any_distance() {
    for path in [Micros(50), ms(1), ms(10), ms(100), ms(300)] {
        for service in [4, 30, 200] {
            let mut model = Model::new(path, service);
            model.run(ms(6_000), flood);
            let figures = model.run(ms(10_000), flood);
            // Where the server is slow, its own time is most of the round trip.
            let round_trip = path + Micros(132 * service);
            let queue = path
                .min(TIMEOUT - path)
                .max(ms(15).min(Micros(4 * round_trip.0)));
            let bound = queue + Micros(4 * 132 * service);
            assert!(
                figures.busy > 0.9 && figures.longest_in_server <= bound,
                "{path:?}, {service}: {figures:?}"
            );
        }
    }
}

#[test]
fn on_loopback_calls_gather_behind_two_flights() {
    let figures = Model::new(Micros(60), 4).run(ms(2_000), |_| 1);
    assert_eq!(figures.most_flights, 2);
}

#[test]
fn at_a_low_rate_no_call_waits_for_a_flight() {
    for (path, interval) in [
        (ms(1), Micros(500)),
        (ms(10), Micros(500)),
        (ms(300), ms(1)),
    ] {
        let figures = Model::new(path, 4).run(ms(3_000), every(interval));
        assert_eq!(figures.waits, 0, "{path:?}");
    }
}

#[test]
fn a_path_that_grows_or_shrinks_under_a_flood_is_followed() {
    let mut model = Model::new(Micros(50), 4);
    for path in [ms(10), ms(30), ms(2)] {
        model.path = path;
        model.run(ms(2_000), flood);
        let figures = model.run(ms(2_000), flood);
        assert!(
            figures.busy > 0.9 && figures.longest_in_server <= path.max(ms(15)),
            "{path:?}: {figures:?}"
        );
    }
}

#[test]
fn a_path_that_grows_holds_up_no_light_load_and_is_learnt_from_it() {
    for (path, interval) in [(Micros(50), ms(5)), (ms(5), ms(5)), (ms(5), ms(1))] {
        let mut model = Model::new(path, 4);
        model.run(ms(500), every(interval));
        model.path = ms(280);
        let figures = model.run(ms(2_000), every(interval));
        assert!(figures.longest_wait <= ms(10), "{path:?}: {figures:?}");
        assert!(model.window.path >= ms(280), "{path:?}");
    }
}

#[test]
fn one_stall_is_not_taken_for_distance() {
    let mut model = Model::new(Micros(50), 4);
    model.run(ms(100), flood);
    model.busy_until = model.now + ms(400);
    model.run(ms(399), flood);
    assert_eq!(model.run(ms(1_000), flood).most_flights, 2 * MIN_FLIGHTS);
}

#[test]
fn replies_that_are_read_late_do_not_shrink_the_window() {
    let mut model = Model::new(ms(10), 4);
    model.hiccup = ms(15);
    model.run(ms(1_000), flood);
    let figures = model.run(ms(2_000), flood);
    assert!(figures.busy > 0.75, "{figures:?}");
}
