//! One direction of a long wire: bytes come out in order, each after its own travel time.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

/// With this many chunks under way the sender waits, as it does for a full TCP window.
const MOST_CHUNKS: usize = 4_096;

struct Chunk {
    due: Instant,
    bytes: Vec<u8>,
}

pub(crate) struct Entrance(SyncSender<Chunk>);

pub(crate) struct Exit(Receiver<Chunk>);

pub(crate) fn delay_line() -> (Entrance, Exit) {
    let (sender, receiver) = mpsc::sync_channel(MOST_CHUNKS);
    (Entrance(sender), Exit(receiver))
}

impl Entrance {
    /// Returns false if the exit is gone.
    pub(crate) fn send(&self, bytes: &[u8], travel_time: Duration) -> bool {
        let (due, bytes) = (Instant::now() + travel_time, bytes.to_vec());
        self.0.send(Chunk { due, bytes }).is_ok()
    }
}

impl Exit {
    /// Writes each chunk when it is due, until the entrance is gone and the line is empty.
    pub(crate) fn deliver(self, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut next = None;
        while let Some(mut chunk) = next.take().or_else(|| self.0.recv().ok()) {
            thread::sleep(chunk.due.saturating_duration_since(Instant::now()));
            // All that fell due during the sleep shares one system call.
            let now = Instant::now();
            for later in self.0.try_iter() {
                if later.due > now {
                    next = Some(later);
                    break;
                }
                chunk.bytes.extend(later.bytes);
            }
            write(&chunk.bytes)?;
        }
        Ok(())
    }
}
