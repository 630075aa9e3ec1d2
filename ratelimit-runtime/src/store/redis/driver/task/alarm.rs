//! One timer for all deadlines, moved only when it has to ring sooner.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep_until};

use crate::model::time::Micros;

pub(super) struct Alarm {
    sleep: Pin<Box<Sleep>>,
    set_for: Micros,
}

impl Alarm {
    pub fn new() -> Self {
        Self {
            sleep: Box::pin(sleep_until(Instant::now())),
            set_for: Micros::MAX,
        }
    }

    /// Ready by `moment`, and perhaps sooner.
    pub fn poll(&mut self, cx: &mut Context<'_>, moment: Micros, now: Micros) -> Poll<()> {
        // Tokio's timer stays pending for as long as a flood keeps its runtime from resting.
        if moment.min(self.set_for) <= now {
            self.set_for = Micros::MAX;
            return Poll::Ready(());
        }
        if moment < self.set_for {
            self.set_for = moment;
            self.sleep
                .as_mut()
                .reset(Instant::now() + (moment - now).duration());
        }
        if self.set_for == Micros::MAX {
            return Poll::Pending;
        }
        self.sleep
            .as_mut()
            .poll(cx)
            .map(|()| self.set_for = Micros::MAX)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::task::coop;

    use super::*;

    #[test]
    fn rings_in_a_turn_that_has_no_budget_left() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build();
        runtime.unwrap().block_on(async {
            let mut alarm = Alarm::new();
            while coop::has_budget_remaining() {
                coop::consume_budget().await;
            }
            let ring =
                |cx: &mut Context<'_>| Poll::Ready(alarm.poll(cx, Micros::SECOND, Micros::SECOND));
            assert!(poll_fn(ring).await.is_ready());
        });
    }
}
