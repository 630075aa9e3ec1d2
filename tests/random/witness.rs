//! Notices when Redis falls silent with no fault to blame, as it can on a busy machine.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use test_servers::Server;

use super::budget::{Micros, Span};
use super::call::now;

/// A shorter silence, added to the longest round trip of the run, fits in the workers' deadline.
const SILENCE: Micros = 200_000;
const INTERVAL: Duration = Duration::from_millis(20);

/// Pings Redis directly, with none of the library's code.
pub struct Witness {
    silences: Receiver<Span>,
    _stops_when_dropped: Sender<()>,
}

impl Witness {
    pub fn start(server: &Server) -> Self {
        let client = redis::Client::open(server.url()).unwrap();
        let ((report, silences), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let (mut connection, mut heard) = (None, now());
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                connection = connection.or_else(|| client.get_connection().ok());
                connection.take_if(|connection| redis::cmd("PING").exec(connection).is_err());
                if connection.is_some() {
                    let span = heard..=now();
                    heard = *span.end();
                    if span.end().saturating_sub(*span.start()) > SILENCE {
                        let _ = report.send(span);
                    }
                }
            }
        });
        Self {
            silences,
            _stops_when_dropped: stop,
        }
    }

    /// Those that have ended since the last call.
    pub fn silences(&self) -> impl Iterator<Item = Span> {
        self.silences.try_iter()
    }
}
