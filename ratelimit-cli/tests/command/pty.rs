//! A real pseudo-terminal, and the screen that a terminal would make of it.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};
use test_servers::wait_until;

use crate::scene::{BINARY, VARIABLES};

pub struct Pty {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    reader: Option<JoinHandle<()>>,
    first_modes: String,
}

fn size(rows: u16, cols: u16) -> PtySize {
    PtySize {
        rows,
        cols,
        ..PtySize::default()
    }
}

fn parser_size(rows: u16, cols: u16) -> [std::num::NonZeroU16; 2] {
    [rows, cols].map(|length| length.try_into().unwrap())
}

impl Pty {
    pub fn ratelimit(url: &str, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let variables = [variables, &[("RATELIMIT_REDIS_URL", url)]].concat();
        Self::start(Path::new(BINARY), arguments, &variables)
    }

    pub fn start(program: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = CommandBuilder::new(program);
        command.args(arguments.split(' '));
        VARIABLES.iter().for_each(|name| command.env_remove(name));
        command.env("TERM", "xterm-256color");
        (variables.iter()).for_each(|(name, value)| command.env(name, value));

        let pair = native_pty_system().openpty(size(24, 80)).unwrap();
        let first_modes = format!("{:?}", pair.master.get_termios().unwrap().local_flags);
        let child = pair.slave.spawn_command(command).unwrap();
        let [rows, cols] = parser_size(24, 80);
        let seen = Arc::new(Mutex::new((vt100::Parser::new(rows, cols, 0), Vec::new())));
        let (mut output, shared) = (pair.master.try_clone_reader().unwrap(), seen.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4_096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                let (parser, raw) = &mut *shared.lock().unwrap();
                parser.process(&buffer[..count]);
                raw.extend(&buffer[..count]);
            }
        });
        Self {
            keyboard: pair.master.take_writer().unwrap(),
            master: pair.master,
            child,
            seen,
            reader: Some(reader),
            first_modes,
        }
    }

    pub fn screen(&self) -> vt100::Screen {
        self.seen.lock().unwrap().0.screen().clone()
    }

    /// The screen's rows, each on a line.
    pub fn text(&self) -> String {
        let screen = self.screen();
        screen
            .rows(0, screen.size().1.get())
            .map(|row| row + "\n")
            .collect()
    }

    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.text().contains(text)
        });
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, cols: u16) {
        let mut seen = self.seen.lock().unwrap();
        self.master.resize(size(rows, cols)).unwrap();
        let [rows, cols] = parser_size(rows, cols);
        seen.0.screen_mut().set_size(rows, cols);
    }

    pub fn signal(&self, signal: Signal) {
        let id = Pid::from_raw(self.child.process_id().unwrap() as i32);
        kill_process(id.unwrap(), signal).unwrap();
    }

    /// The exit code, once all of the output has been read.
    #[track_caller]
    pub fn wait(&mut self) -> u32 {
        wait_until("it has exited", || self.child.try_wait().unwrap().is_some());
        self.reader.take().unwrap().join().unwrap();
        self.child.wait().unwrap().exit_code()
    }

    /// Whether the terminal is as a shell expects it.
    pub fn is_restored(&self) -> bool {
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        let screen = self.screen();
        modes == self.first_modes && !screen.alternate_screen() && !screen.hide_cursor()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.text());
        }
        if let Ok(None) = self.child.try_wait() {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
