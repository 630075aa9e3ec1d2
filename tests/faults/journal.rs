//! What the library logs.

use std::io;
use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use test_servers::wait_until;
use tracing::Level;

/// The library logs from threads of its own, so the subscriber is global and the tests share it.
static TEXT: Mutex<String> = Mutex::new(String::new());

/// How the line begins that says what is behind a plain URL.
const FINDING: &str = "the redis url leads to ";

/// Time for a line too many to arrive.
const A_MOMENT: Duration = Duration::from_millis(200);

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

    /// The lines at `INFO` and above on the health of the node at `url`, in lower case.
    pub fn about(&self, url: &str) -> Vec<String> {
        let mut lines = self.naming(url);
        lines.retain(|line| !line.contains(FINDING));
        lines
    }

    /// [`about`](Self::about), once one of the lines has these words. Lines are written some time
    /// after the call that causes them has returned.
    #[track_caller]
    pub fn up_to(&self, url: &str, words: &str) -> Vec<String> {
        wait_until(&format!("the log says {words:?}"), || {
            self.about(url).iter().any(|line| line.contains(words))
        });
        thread::sleep(A_MOMENT);
        self.about(url)
    }

    /// What was found behind `url`, once there are at least `count` such lines.
    #[track_caller]
    pub fn findings(&self, url: &str, count: usize) -> Vec<String> {
        let finding = |line: &String| {
            let (_, rest) = line.split_once(FINDING)?;
            Some(rest.split(" node=").next()?.to_owned())
        };
        let all = || Vec::from_iter(self.naming(url).iter().filter_map(finding));
        wait_until("the log says what was found", || all().len() >= count);
        thread::sleep(A_MOMENT);
        all()
    }

    fn naming(&self, url: &str) -> Vec<String> {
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
        let lines = self.up_to(url, "breaker opened");
        // A sync that is under way when a server dies fails first, with a cause of its own.
        let is_cut_short = lines[0].contains("was lost") && !lines[0].contains(cause);
        let [failing, opened] = &lines[usize::from(is_cut_short)..] else {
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
