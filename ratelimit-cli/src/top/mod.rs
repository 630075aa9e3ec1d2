//! The live screen. Redis and the keyboard each have a thread, so neither can hold up the other.

mod draw;
mod state;
mod terminal;

use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratelimit_runtime::control::{Control, ControlError, Watch};

use self::state::State;
use self::terminal::Screen;
use crate::connect::Health;
use crate::error::Error;
use crate::snapshot::Snapshot;

const REFRESH: Duration = Duration::from_secs(1);
const HEALTH_CHECK: Duration = Duration::from_secs(3);
const HISTORY: Duration = Duration::from_secs(120);
/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

enum Message {
    Reading(Result<Snapshot, ControlError>),
    Health(Option<String>),
    Terminal(Event),
    KeyboardGone,
}

pub fn watch(control: &Control, health: &Health) -> Result<ExitCode, Error> {
    // A wrong URL or password is an error like any other command's, and stays in the scrollback.
    let (mut state, mut watch) = (State::default(), control.watch(HISTORY));
    state.update(Ok(Snapshot::read(&mut watch)?));

    let mut screen = Screen::enter()?;
    let (sender, messages) = mpsc::sync_channel(16);
    read_redis(watch, sender.clone());
    check_health(health.clone(), sender.clone());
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
            Message::Health(failure) => state.failure = failure,
            Message::Terminal(Event::Key(key)) if is_quit(key) => return Ok(ExitCode::SUCCESS),
            Message::Terminal(Event::Key(key)) if !key.is_release() => press(&mut state, key.code),
            Message::Terminal(_) => {}
            Message::KeyboardGone => return Ok(ExitCode::FAILURE),
        }
    }
}

fn read_redis(mut watch: Watch, sender: SyncSender<Message>) {
    thread::spawn(move || {
        loop {
            thread::sleep(REFRESH);
            let reading = Snapshot::read(&mut watch);
            if sender.send(Message::Reading(reading)).is_err() {
                return;
            }
        }
    });
}

fn check_health(health: Health, sender: SyncSender<Message>) {
    thread::spawn(move || {
        while sender.send(Message::Health(health.trouble())).is_ok() {
            thread::sleep(HEALTH_CHECK);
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
