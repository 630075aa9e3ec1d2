//! Takes a lock that is held for nanoseconds, and that many threads may want for one busy key.

use std::hint::spin_loop;

use parking_lot::{Mutex, MutexGuard};

/// A microsecond or two.
const SPINS: u32 = 64;

/// A thread that finds the lock taken stands back before it asks again. Otherwise the lock and its
/// data change cores on every call, which takes several times as long as the call.
#[inline(always)]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|| lock_later(mutex))
}

#[cold]
fn lock_later<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    (0..SPINS).for_each(|_| spin_loop());
    mutex.lock()
}
