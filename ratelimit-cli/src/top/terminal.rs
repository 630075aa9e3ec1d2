//! Takes over the terminal, and gives it back however the program ends.

use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ratatui::DefaultTerminal;
use ratatui::crossterm::{cursor, execute};
use signal_hook::consts::TERM_SIGNALS;

/// The exit code of a Rust program that has panicked.
const PANICKED: usize = 101;

pub struct Screen {
    /// Never dropped: that panics if the terminal has gone, and `restore` does its work.
    pub terminal: mem::ManuallyDrop<DefaultTerminal>,
    exit_code: Arc<AtomicUsize>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let exit_code = Arc::<AtomicUsize>::default();
        let hang_up = [
            #[cfg(unix)]
            signal_hook::consts::SIGHUP,
        ];
        for &signal in TERM_SIGNALS.iter().chain(&hang_up) {
            signal_hook::flag::register_usize(signal, exit_code.clone(), 128 + signal as usize)?;
        }
        let print_panic = std::panic::take_hook();
        let terminal = ratatui::try_init().inspect_err(|_| restore())?;
        // Unlike ratatui's hook, this one also ends the screen after a panic on another thread.
        let code = exit_code.clone();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            print_panic(panic);
            code.store(PANICKED, Ordering::Relaxed);
        }));
        Ok(Self {
            terminal: mem::ManuallyDrop::new(terminal),
            exit_code,
        })
    }

    /// The code to exit with, once a signal or a panic has asked for that.
    pub fn exit_code(&self) -> Option<u8> {
        let code = self.exit_code.load(Ordering::Relaxed);
        (code != 0).then_some(code as u8)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Leaving twice would move the cursor back over the panic's message.
        if !std::thread::panicking() && self.exit_code.load(Ordering::Relaxed) != PANICKED {
            restore();
        }
    }
}

fn restore() {
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), cursor::Show);
}
