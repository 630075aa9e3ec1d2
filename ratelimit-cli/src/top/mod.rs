//! The live screen. Redis and the keyboard each have a thread, so neither can hold up the other.

mod draw;
mod state;
mod terminal;

use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratelimit_runtime::control::{Control, ControlError};

use self::state::State;
use self::terminal::Screen;
use crate::error::Error;
use crate::snapshot::Snapshot;

const REFRESH: Duration = Duration::from_secs(1);
const HISTORY: Duration = Duration::from_secs(120);
/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

enum Message {
    Reading(Result<Snapshot, ControlError>),
    Terminal(Event),
    KeyboardGone,
}

pub fn watch(control: &Control) -> Result<ExitCode, Error> {
    // A wrong URL or password is an error like any other command's, and stays in the scrollback.
    let mut state = State::default();
    state.update(Ok(Snapshot::read(control, HISTORY)?));

    let mut screen = Screen::enter()?;
    let (sender, messages) = mpsc::sync_channel(16);
    read_redis(control.clone(), sender.clone());
    read_keyboard(sender);
    loop {
        screen.terminal.draw(|frame| draw::draw(frame, &state))?;
        let message = loop {
            let message = messages.recv_timeout(TICK);
            if let Some(code) = screen.exit_code() {
                return Ok(ExitCode::from(code));
            }
            if let Ok(message) = message {
                break message;
            }
        };
        match message {
            Message::Reading(reading) => state.update(reading),
            Message::Terminal(Event::Key(key)) if is_quit(key) => return Ok(ExitCode::SUCCESS),
            Message::Terminal(Event::Key(key)) if !key.is_release() => press(&mut state, key.code),
            Message::Terminal(_) => {}
            Message::KeyboardGone => return Ok(ExitCode::FAILURE),
        }
    }
}

fn read_redis(control: Control, sender: SyncSender<Message>) {
    thread::spawn(move || {
        loop {
            thread::sleep(REFRESH);
            let reading = Snapshot::read(&control, HISTORY);
            if sender.send(Message::Reading(reading)).is_err() {
                return;
            }
        }
    });
}

fn read_keyboard(sender: SyncSender<Message>) {
    thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.send(Message::Terminal(event)).is_ok()) {}
        let _ = sender.send(Message::KeyboardGone);
    });
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
        || (key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL))
}

fn press(state: &mut State, key: KeyCode) {
    match key {
        KeyCode::Up | KeyCode::Char('k') => state.move_by(-1),
        KeyCode::Down | KeyCode::Char('j') => state.move_by(1),
        KeyCode::PageUp => state.move_by(-10),
        KeyCode::PageDown => state.move_by(10),
        KeyCode::Home => state.move_by(isize::MIN),
        KeyCode::End => state.move_by(isize::MAX),
        KeyCode::Char('s') => state.switch_order(),
        _ => {}
    }
}
