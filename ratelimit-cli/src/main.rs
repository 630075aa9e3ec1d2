//! The `ratelimit` command: sees and steers a fleet through the runtime's public API.

// Each imports only from those further down.
mod top;

mod alerts;

mod plans;

mod change;

mod usage;

mod look;

mod connect;

mod args;

mod json;

mod snapshot;

mod output;

mod error;

mod text;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::args::{Args, Command, FleetCommand};
use crate::connect::Connected;
use crate::error::Error;

fn main() -> ExitCode {
    let outcome = match Args::try_parse() {
        Ok(args) => run(args),
        Err(error) if error.use_stderr() => Err(Error::from(error)),
        Err(help) => output::forgive_closed_pipe(help.print()).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| error.report())
}

fn run(args: Args) -> Result<ExitCode, Error> {
    let command = match args.command {
        Command::Fleet(command) => command,
        Command::Plans(command) => {
            let control = || Ok(connect::connect(args.url, args.prefix)?.control);
            return plans::run(command, control)?.print(args.json);
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "ratelimit", &mut script);
            output::forgive_closed_pipe(io::Write::write_all(&mut io::stdout(), &script))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    let Connected {
        control,
        health,
        alerts,
    } = &connect::connect(args.url, args.prefix)?;
    let looks = matches!(
        command,
        FleetCommand::Top { .. } | FleetCommand::Limits { .. } | FleetCommand::Usage { .. }
    );
    let report = match command {
        FleetCommand::Top { once: false } if !args.json && output::is_screen() => {
            return top::watch(control, health);
        }
        FleetCommand::Top { .. } => look::everything(control),
        FleetCommand::Limits { last } => look::limits(control, last),
        FleetCommand::Usage { subject, plan } => usage::usage(control, &subject, plan.as_deref()),
        FleetCommand::Alerts {
            ack: false,
            follow: false,
        } => alerts::list(control),
        FleetCommand::Alerts { ack: false, .. } => return alerts::follow(control, args.json),
        FleetCommand::Alerts { follow, .. } => return alerts::consume(alerts, follow, args.json),
        FleetCommand::Overrides => look::overrides(control),
        FleetCommand::Log => look::log(control),
        FleetCommand::Doctor => look::doctor(control),
        FleetCommand::Set(set) => change::set(control, set),
        FleetCommand::Unset(target) => change::unset(control, &target),
        FleetCommand::Reset(target) => change::reset(control, &target),
        FleetCommand::Block(block) => change::block(control, block),
        FleetCommand::Unblock { subject } => change::unblock(control, &subject),
    };
    let mut report = report?;
    if let Some(trouble) = looks.then(|| health.trouble()).flatten() {
        report.note(format!("warning: {trouble}"));
    }
    report.print(args.json)
}
