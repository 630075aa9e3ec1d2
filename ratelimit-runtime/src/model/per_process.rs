//! What a forked child must not share with its parent.

use std::sync::OnceLock;

/// Holds a value that owns threads, locks or leases. `fork` copies none of the threads, and copies
/// the leases, so a child gets a new value and never touches the one that it inherited.
pub(crate) struct PerProcess<T> {
    /// `None` only while it is dropped.
    value: Option<T>,
    forks: forkguard::Guard,
    in_child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: Some(value),
            forks: forkguard::new(),
            in_child: OnceLock::new(),
        }
    }

    /// This process's value. `renew` makes it, the first time that a child asks.
    #[inline(always)]
    pub fn get(&self, renew: impl FnOnce() -> T) -> &T {
        match &self.value {
            Some(value) if !self.is_inherited() => value,
            _ => self.renewed(Box::new(renew)),
        }
    }

    #[cold]
    fn renewed(&self, renew: Box<dyn FnOnce() -> T + '_>) -> &T {
        let mut latest = self;
        while let Some(next) = latest.in_child.get() {
            latest = next;
        }
        match &latest.value {
            Some(value) if !latest.is_inherited() => value,
            _ => {
                let child = latest.in_child.get_or_init(|| Box::new(Self::new(renew())));
                child.value.as_ref().expect("it is taken only when dropped")
            }
        }
    }

    #[inline(always)]
    fn is_inherited(&self) -> bool {
        self.forks.clone().detected_fork()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            // Dropping it would refund the parent's leases, and wait for locks that nobody holds.
            std::mem::forget(self.value.take());
        }
    }
}

/// Differs between a parent and its forked child, though the child inherits the generator's state.
pub(crate) fn random_id() -> u64 {
    fastrand::u64(..) ^ u64::from(std::process::id())
}
