//! Help, exit codes, pipes, colour, and strangers' text.

use ratelimit_runtime::control::{Control, Override, Subject};
use ratelimit_runtime::{Config, Runtime};
use test_servers::{Server, wait_until};

use crate::pty::Pty;
use crate::scene::{App, HOUR, Output, admitted, command, run};

pub const HOSTILE: &str = "-\x1b]0;x\x07\n\u{9b}2J\u{202e}\x7f";

#[test]
fn every_command_has_help_with_examples_and_is_completed() {
    let completions = Output::of(&mut command("completions bash")).ok();
    for name in "limits top usage set unset reset block unblock overrides log doctor".split(' ') {
        let help = Output::of(&mut command(&format!("{name} --help"))).ok();
        assert!(
            help.contains(&format!("Examples:\n  ratelimit {name}")) && help.contains("--json")
        );
        assert!(completions.contains(&format!("ratelimit,{name})")));
    }
}

#[test]
fn a_wrong_command_line_exits_2_and_a_dead_server_3() {
    let mut server = Server::start();
    server.kill();
    for (arguments, message) in [
        ("limts", "'limits'"),
        ("set a --for 1h", "--limit"),
        ("set a --limit 1", "--for"),
        ("set a --limit 1 --mode off --for 1h", "cannot be used with"),
        ("set a --limit 5m --for 1h", "write \"M\" for millions"),
        ("set a --limit -5 --for 1h", "not a whole number"),
        ("block a --for 10", "has no unit"),
        ("block  --for 1h", "it is empty"),
        ("limits --last 1h", "15 minutes"),
        ("limits --url memory://", "inside one process"),
        ("limits --prefix {a}", "braces"),
    ] {
        run(&server.url(), arguments).fails(2, message);
    }
    Output::of(&mut command("limits")).fails(2, "RATELIMIT_REDIS_URL");
    let output = Output::of(command("limits").env("REDIS_URL", server.url()));
    let error = output.fails(3, "ratelimit doctor");
    assert_eq!(error.matches("cannot connect").count(), 1, "{error}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let server = Server::start();
    for arguments in ["--help", "completions zsh", "doctor", "limits --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = command(arguments);
        command.env("REDIS_URL", server.url());
        command.stderr(writer.try_clone().unwrap()).stdout(writer);
        assert_eq!(command.status().unwrap().code(), Some(0), "{arguments}");
    }
}

#[test]
fn colour_is_only_for_a_terminal_without_no_color() {
    let server = Server::start();
    assert!(!run(&server.url(), "doctor").ok().contains('\x1b'));
    for arguments in ["doctor", "--help"] {
        for (variables, has_colour) in [(&[][..], true), (&[("NO_COLOR", "1")], false)] {
            let mut pty = Pty::ratelimit(&server.url(), arguments, variables);
            assert_eq!(pty.wait(), 0);
            assert_eq!(pty.raw().contains('\x1b'), has_colour);
        }
    }
}

#[test]
fn strangers_text_is_shown_as_text_and_a_subject_can_be_pasted_back() {
    let server = Server::start();
    let app = App::on(&server.url());
    let limiter = app.limit(HOSTILE, 1);
    let operator = Runtime::new(Config::new(server.url()).timeout(HOUR)).unwrap();
    let control = Control::new().with_runtime(&operator).author(HOSTILE);
    let change = Override::block(Subject::of("bob")).reason(HOSTILE);
    control.set_blocking(change, HOUR).unwrap();

    let mut pasted = None;
    wait_until("the subject is listed", || {
        admitted(&limiter, HOSTILE, 100);
        let screen = app.run("top --once").ok();
        let word = screen.split_whitespace().find(|word| word.starts_with('%'));
        pasted = word.map(str::to_owned);
        pasted.is_some()
    });
    let pasted = pasted.unwrap();
    app.change(&format!("block {pasted} --for 1h"));
    let error = limiter.acquire_blocking(HOSTILE).unwrap_err();
    assert_eq!(error.reason(), Some(ratelimit_runtime::Reason::Block));

    for arguments in [
        "limits",
        "top",
        "usage first",
        "overrides",
        "log",
        "block a --for 1h",
        "unset a",
    ] {
        for json in ["", " --json"] {
            let Output { out, err, .. } = app.run(&format!("{arguments}{json}"));
            let text = out + &err;
            assert!(text.contains("202e"), "{text}");
            assert!(
                text.chars().all(|c| matches!(c, '\n' | ' '..='~')),
                "{text:?}"
            );
        }
    }
    assert_eq!(app.run("log --json").json()[0]["reason"], HOSTILE);
}
