//! Closes a runtime when its last clone is dropped, or when the process exits normally.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread::{self, JoinHandle};

use once_cell::sync::Lazy;

use crate::admission::Admission;
use crate::model::per_process::PerProcess;

/// The runtimes on Redis that are open or closing. A forked child inherits the hook, and not these.
static OPEN: Lazy<PerProcess<Mutex<Vec<Weak<Closer>>>>> = Lazy::new(|| {
    shutdown_hooks::add_shutdown_hook(close_all);
    PerProcess::new(Mutex::default())
});

/// The stages of a runtime, for as long as it is in use.
pub(super) struct Open {
    pub admission: Arc<Admission>,
    closer: Option<Arc<Closer>>,
}

struct Closer {
    admission: Arc<Admission>,
    closed: Once,
}

impl Open {
    pub fn new(admission: Arc<Admission>) -> Self {
        let is_on_redis = admission.store.is_shared() && !admission.clock.is_manual();
        let closer = is_on_redis.then(|| {
            let (admission, closed) = (Arc::clone(&admission), Once::new());
            let (closer, mut all) = (Arc::new(Closer { admission, closed }), open());
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&closer));
            closer
        });
        Self { admission, closer }
    }
}

impl Drop for Open {
    /// It does not wait. If `main` is returning, the hook does.
    fn drop(&mut self) {
        self.closer.take().and_then(Closer::start);
    }
}

impl Closer {
    /// A thread that exits has lost its thread-locals, so the work needs another.
    fn start(self: Arc<Self>) -> Option<JoinHandle<()>> {
        let close = move || {
            self.closed.call_once_force(|_| {
                if let Err(loss) = pollster::block_on(self.admission.close()) {
                    let _ = print(&format!("warning: {loss}\n"));
                }
            });
        };
        let thread = thread::Builder::new().name("ratelimit-close".into());
        thread.spawn(close).ok()
    }
}

/// By now the application's subscriber may have stopped writing, and the thread that exits may hold
/// the lock on standard error.
fn print(line: &str) -> io::Result<()> {
    #[cfg(unix)]
    let mut stream =
        std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?);
    #[cfg(not(unix))]
    let mut stream = io::stderr();
    stream.write_all(line.as_bytes())
}

fn open() -> MutexGuard<'static, Vec<Weak<Closer>>> {
    (OPEN.get(Mutex::default).lock()).unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn close_all() {
    let all = Vec::from_iter(open().iter().filter_map(Weak::upgrade));
    for thread in Vec::from_iter(all.into_iter().filter_map(Closer::start)) {
        let _ = thread.join();
    }
}
