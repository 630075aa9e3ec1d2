//! A provider's limit, for the stand-ins of the tests and the benchmark. Its times are seconds.

use std::collections::VecDeque;

use http::{Response, StatusCode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Fixed,
    Sliding,
    Bucket,
}

pub const SHAPES: [Shape; 3] = [Shape::Fixed, Shape::Sliding, Shape::Bucket];

pub struct Limit {
    shape: Shape,
    limit: f64,
    window: f64,
    /// Tokens are sent under OpenAI's names, and requests under the plain ones.
    is_of_tokens: bool,
    /// What another program asks for, as a share of the limit, and when it next does.
    foreign_share: f64,
    foreign_at: f64,
    used: f64,
    now: f64,
    log: VecDeque<(f64, f64)>,
    /// Each of our grants, with its cost.
    pub grants: Vec<(f64, f64)>,
    pub refused: u64,
    pub foreign_spent: f64,
}

impl Limit {
    /// A hundred typical requests in each window.
    pub fn new(shape: Shape, is_of_tokens: bool, window: f64, foreign_share: f64) -> Self {
        Self {
            shape,
            limit: if is_of_tokens { 10_000.0 } else { 100.0 },
            window,
            is_of_tokens,
            foreign_share,
            foreign_at: if foreign_share > 0.0 { 0.0 } else { f64::MAX },
            used: 0.0,
            now: 0.0,
            log: VecDeque::new(),
            grants: Vec::new(),
            refused: 0,
            foreign_spent: 0.0,
        }
    }

    fn take(&mut self, now: f64, cost: f64) -> bool {
        let now = now.max(self.now);
        if self.shape == Shape::Bucket {
            self.used = (self.used - (now - self.now) * self.limit / self.window).max(0.0);
        }
        self.now = now;
        while let Some(&(_, cost)) = self.log.front().filter(|(ends, _)| *ends <= now) {
            self.used -= cost;
            self.log.pop_front();
        }
        let fits = self.used + cost <= self.limit;
        if fits {
            self.used += cost;
            self.log.extend(match self.shape {
                Shape::Fixed => Some((now - now % self.window + self.window, cost)),
                Shape::Sliding => Some((now + self.window, cost)),
                Shape::Bucket => None,
            });
        }
        fits
    }

    pub fn respond<B: Default>(&mut self, now: f64, tokens: u64) -> Response<B> {
        while self.foreign_at <= now {
            let cost = self.limit / 100.0;
            self.foreign_spent += if self.take(self.foreign_at, cost) {
                cost
            } else {
                0.0
            };
            self.foreign_at += self.window / 100.0 / self.foreign_share;
        }
        let cost = if self.is_of_tokens {
            tokens as f64
        } else {
            1.0
        };
        let is_granted = self.take(now, cost);
        let per_permit = self.window / self.limit;
        let (reset, retry) = match self.log.front() {
            Some((ends, _)) => (ends - now, ends - now),
            None => (
                self.used * per_permit,
                (self.used + cost - self.limit) * per_permit,
            ),
        };
        let (unit, seconds) = if self.is_of_tokens {
            ("-tokens", "s")
        } else {
            ("", "")
        };
        let mut response = Response::builder()
            .header(format!("x-ratelimit-limit{unit}"), self.limit as u64)
            .header(
                format!("x-ratelimit-remaining{unit}"),
                (self.limit - self.used) as u64,
            )
            .header(
                format!("x-ratelimit-reset{unit}"),
                format!("{:.3}{seconds}", reset + 0.0005),
            );
        if is_granted {
            self.grants.push((now, cost));
        } else {
            self.refused += 1;
            response = (response.status(StatusCode::TOO_MANY_REQUESTS))
                .header("retry-after", retry.ceil() as u64);
        }
        response.body(B::default()).unwrap()
    }

    /// The share that we used in so many windows, of what the other program does not ask for. On a
    /// sliding window that is the time for which our permits counted, so any delay is a loss.
    pub fn share_used(&self, windows: f64) -> f64 {
        let end = windows * self.window;
        let weight = |at: f64| match self.shape {
            Shape::Sliding => ((end - at) / self.window).min(1.0),
            _ => 1.0,
        };
        let grants = self.grants.iter().filter(|(at, _)| *at < end);
        let burst = f64::from(self.shape == Shape::Bucket);
        let capacity = self.limit * (windows * (1.0 - self.foreign_share) + burst);
        grants.map(|&(at, cost)| cost * weight(at)).sum::<f64>() / capacity
    }

    pub fn share_refused(&self) -> f64 {
        self.refused as f64 / (self.refused as f64 + self.grants.len() as f64)
    }

    /// The share that the other program was given of what it asked for.
    pub fn share_left_to_others(&self) -> f64 {
        self.foreign_spent / (self.foreign_at / self.window * self.foreign_share * self.limit)
    }
}
