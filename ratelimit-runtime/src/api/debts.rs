//! The settlements that somebody waits for. A call that settles none pays for no allocation.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use dashmap::DashMap;
use once_cell::sync::Lazy;

use super::permit::Permit;
use crate::model::per_process::PerProcess;
use crate::store::Waiter;

/// For each [`Debts`] that has any: how many are under way, and whom to wake after the last.
type Table = DashMap<u64, (usize, Option<Waker>), foldhash::fast::RandomState>;

fn table() -> &'static Table {
    static TABLE: Lazy<PerProcess<Table>> = Lazy::new(|| PerProcess::new(Table::default()));
    TABLE.get(Table::default)
}

/// Names a group of settlements, such as the debts of one call.
#[derive(Clone, Copy)]
pub struct Debts(u64);

struct UnderWay(Debts);

struct Blocking(Debts);

impl Debts {
    /// None so far.
    #[inline]
    pub fn none() -> Self {
        // A shared counter would make threads contend.
        Self(fastrand::u64(..))
    }

    /// Has the permit report its debt here.
    #[inline]
    pub fn watch(self, mut permit: Permit) -> Permit {
        permit.debts = Some(self);
        permit
    }

    /// Counts one more, until the value is dropped.
    pub(super) fn add(self) -> Waiter {
        table().entry(self.0).or_default().0 += 1;
        Box::new(UnderWay(self))
    }

    /// Waits for those that have been settled so far.
    pub fn arrived(self) -> impl Future<Output = ()> + Send {
        poll_fn(move |cx| match table().get_mut(&self.0) {
            Some(mut entry) => {
                entry.1 = Some(cx.waker().clone());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
    }

    /// For a function that is not async, however it is left.
    #[inline]
    pub fn awaited_on_drop(self) -> impl Sized {
        Blocking(self)
    }

    pub(crate) fn block(self) {
        if table().contains_key(&self.0) {
            pollster::block_on(self.arrived());
        }
    }
}

impl Drop for Blocking {
    fn drop(&mut self) {
        self.0.block();
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let last = table().remove_if_mut(&self.0.0, |_, (count, _)| {
            *count -= 1;
            *count == 0
        });
        if let Some((_, (_, Some(waker)))) = last {
            waker.wake();
        }
    }
}
