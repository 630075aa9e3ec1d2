//! Which copy of the driver's task serves a call.

use std::cell::Cell;

use tokio::runtime::Handle;

use crate::model::operation::ConnectionId;

/// Each lane has its own task and connections. Operations keep their order within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// The task on a thread of our own, which no caller can block.
    Own,
    /// The task on the application's runtime, if `Config::spawn_on` gave one and it still runs.
    Hosted,
}

thread_local! {
    static IS_BLOCKING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call that blocks its thread. That thread may be the one that drives the application's
/// runtime, so whatever the call submits is served by the driver's own thread.
#[inline]
pub(crate) fn blocking<T>(call: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IS_BLOCKING.set(self.0);
        }
    }

    let _restore = Restore(IS_BLOCKING.replace(true));
    call()
}

impl Lane {
    /// From outside the application's runtime there is no telling whether anything drives it.
    pub(super) fn of_caller(host: Option<&Handle>) -> Self {
        let is_current = |host: &Handle| Handle::try_current().is_ok_and(|h| h.id() == host.id());
        match host {
            Some(host) if !IS_BLOCKING.get() && is_current(host) => Self::Hosted,
            _ => Self::Own,
        }
    }

    pub(super) fn of_connection(connection: ConnectionId) -> Self {
        if connection == Self::Hosted.connection() {
            Self::Hosted
        } else {
            Self::Own
        }
    }

    pub(super) fn connection(self) -> ConnectionId {
        ConnectionId(self as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocking_call_takes_the_own_thread_until_it_returns_or_panics() {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let runtime = runtime.unwrap();
        let lane = || Lane::of_caller(Some(runtime.handle()));
        assert_eq!(lane(), Lane::Own);

        let _inside = runtime.enter();
        blocking(|| {
            blocking(|| ());
            assert_eq!(lane(), Lane::Own);
        });
        let unwind = || blocking(|| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind::<_, ()>(unwind).is_err());
        assert_eq!(lane(), Lane::Hosted);
    }
}
