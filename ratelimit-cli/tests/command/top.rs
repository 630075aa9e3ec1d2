//! The live screen, in a real pseudo-terminal.

use std::{env, thread};

use rustix::process::Signal;
use test_servers::{Proxy, Server, wait_until};

use crate::conventions::HOSTILE;
use crate::pty::Pty;
use crate::scene::{App, admitted, row};

/// The command has no way to be made to panic, so a test holds its screen instead.
#[path = "../../src/top/terminal.rs"]
mod terminal;

fn is_coloured(pty: &Pty) -> bool {
    let screen = pty.screen();
    let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
    cells.any(|(row, column)| screen.cell(row, column).unwrap().fgcolor() != vt100::Color::Default)
}

#[test]
fn it_fits_80_by_24_follows_the_keys_and_survives_any_size() {
    let server = Server::start();
    let app = App::on(&server.url());
    let long = "a::very::long::path::to::the::function::東京::export";
    let (_, search) = (app.limit(long, 5), app.limit("search", 5));
    let _ = app.limit("zz\x1b]0;x\x07\u{202e}", 5);
    app.change(&format!("block first --for 1h --reason=x{HOSTILE}"));

    let mut top = Pty::ratelimit(&server.url(), "top", &[]);
    top.wait_for("q quit");
    assert!(row(&top.text(), "> …").contains("::export 5/hour"));
    row(&top.text(), r"(all) first block x-\u{1b}");
    assert!(is_coloured(&top));
    top.wait_for(&format!("/{}", std::process::id()));

    top.press("\x1b[B");
    top.wait_for("Heaviest subjects of search");
    top.press("s");
    wait_until("the abuser and its limit come first", || {
        admitted(&search, HOSTILE, 20);
        top.text().contains("%2D%1B%5D0") && top.text().contains("Limits, 1 of 3")
    });
    assert!(!top.raw().contains(['\x07', '\u{9b}', '\u{202e}']));

    for (rows, columns) in [(2, 2), (5, 20), (3, 200), (60, 7), (40, 200)] {
        let before = top.raw().len();
        top.resize(rows, columns);
        wait_until("it has drawn again", || top.raw().len() > before);
    }
    top.wait_for("a::very::long::path::to::the::function::");
    wait_until("the keys are on the last row", || {
        top.text().lines().nth(39).unwrap().contains("q quit")
    });
    top.press("q");
    assert_eq!(top.wait(), 0);
    assert!(top.is_restored());
}

#[test]
fn it_marks_an_outage_recovers_and_quits_while_redis_hangs() {
    let server = Server::start();
    let (app, proxy) = (App::on(&server.url()), Proxy::start(&server));
    let _ = app.limit("search", 5);
    let mut top = Pty::ratelimit(&proxy.url(), "top", &[("NO_COLOR", "1")]);
    top.wait_for("q quit");

    proxy.partition();
    top.wait_for("These figures are old");
    row(&top.text(), "> search");
    assert!(!is_coloured(&top) && !top.raw().contains("warning:"));
    let _ = app.limit("later", 5);
    proxy.heal();
    top.wait_for("Limits, 1 of 2");
    wait_until("the notice is gone", || !top.text().contains("are old"));

    server.freeze();
    top.press("\x03");
    assert_eq!(top.wait(), 0);
    assert!(top.is_restored());
}

#[test]
fn a_signal_restores_the_terminal() {
    let server = Server::start();
    for (signal, code) in [(Signal::TERM, 143), (Signal::INT, 130), (Signal::HUP, 129)] {
        let mut top = Pty::ratelimit(&server.url(), "top", &[]);
        top.wait_for("No process is running");
        assert!(!top.is_restored());
        top.signal(signal);
        assert_eq!(top.wait(), code);
        assert!(top.is_restored());
    }
}

#[test]
fn a_panic_on_any_thread_restores_the_terminal() {
    if let Ok(which) = env::var("PANIC_ON") {
        let mut screen = terminal::Screen::enter().unwrap();
        screen.terminal.draw(|_| ()).unwrap();
        assert!(which != "main", "on purpose");
        thread::spawn(|| panic!("on purpose")).join().unwrap_err();
        std::process::exit(screen.exit_code().unwrap().into());
    }
    let arguments = "--exact --nocapture top::a_panic_on_any_thread_restores_the_terminal";
    for which in ["main", "another"] {
        let variables = [("PANIC_ON", which), ("RUST_BACKTRACE", "0")];
        let mut child = Pty::start(&env::current_exe().unwrap(), arguments, &variables);
        assert_eq!(child.wait(), 101);
        assert!(child.raw().contains("\x1b[?1049h") && child.is_restored());
        assert!(child.text().contains("on purpose"));
    }
}
