//! What the library logs.

use std::io;
use std::sync::{Mutex, Once};

use tracing::Level;

/// The library logs from threads of its own, so the subscriber is global and the tests share it.
static TEXT: Mutex<String> = Mutex::new(String::new());

/// The log from some moment on.
pub struct Journal {
    start: usize,
}

impl Journal {
    pub fn open() -> Self {
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            tracing_subscriber::fmt()
                .with_max_level(Level::TRACE)
                .with_ansi(false)
                .without_time()
                .with_writer(|| Appender)
                .init();
        });
        Self {
            start: TEXT.lock().unwrap().len(),
        }
    }

    /// Every line at every level, other tests' included.
    pub fn text(&self) -> String {
        TEXT.lock().unwrap()[self.start..].to_owned()
    }

    /// The lines at `INFO` and above that name the node at `url`, in lower case.
    pub fn about(&self, url: &str) -> Vec<String> {
        let address = url.rsplit('/').next().unwrap_or(url);
        self.text()
            .to_lowercase()
            .lines()
            .map(|line| line.trim().to_owned())
            .filter(|line| line.contains(address))
            .filter(|line| !line.starts_with("debug") && !line.starts_with("trace"))
            .collect()
    }

    /// Checks that one warning with this cause, and then the breaker's opening, are all there is.
    #[track_caller]
    pub fn assert_one_outage(&self, url: &str, cause: &str) {
        let lines = self.about(url);
        let [failing, opened] = &lines[..] else {
            panic!("not one line for each change: {lines:#?}");
        };
        assert!(
            failing.starts_with("warn") && failing.contains(cause),
            "{failing}"
        );
        assert!(opened.contains("breaker opened"), "{opened}");
    }
}

struct Appender;

impl io::Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *TEXT.lock().unwrap() += &String::from_utf8_lossy(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
