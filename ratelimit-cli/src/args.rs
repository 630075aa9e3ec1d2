//! The command line, and its help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use ratelimit_quota::{parse_count, parse_span};
use ratelimit_runtime::control::{Mode, Subject};

/// See and steer a fleet's rate limits, through the Redis that it shares.
#[derive(Parser)]
#[command(
    name = "ratelimit",
    version,
    after_help = "\
Examples:
  ratelimit top
  ratelimit usage acme
  ratelimit set tokens acme --limit 5M --for 24h --reason migration
  ratelimit block 203.0.113.7 --for 1h
  ratelimit set search --mode shadow --for 30m

Exit codes:
  0  done
  1  the request was refused, or doctor found a failure
  2  the command line or the URL is wrong
  3  Redis did not answer, or refused this user"
)]
pub struct Args {
    /// The fleet's Redis [default: $RATELIMIT_REDIS_URL, or $REDIS_URL]
    #[arg(long, global = true, help_heading = "Global options")]
    pub url: Option<String>,

    /// The fleet's key prefix, if it sets one [default: ratelimit]
    #[arg(long, global = true, help_heading = "Global options")]
    pub prefix: Option<String>,

    /// Print JSON instead of tables
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Fleet(FleetCommand),

    /// Check, show or replace the plans
    #[command(
        subcommand,
        after_help = "Examples:
  ratelimit plans check plans.toml
  ratelimit plans apply plans.toml --reason 'spring prices'
  ratelimit plans show > plans.toml"
    )]
    Plans(PlansCommand),

    /// Print a script that completes this command in a shell
    #[command(after_help = "Examples:
  source <(ratelimit completions bash)
  ratelimit completions fish > ~/.config/fish/completions/ratelimit.fish")]
    Completions { shell: Shell },
}

#[derive(Subcommand)]
pub enum PlansCommand {
    /// Check a plans file, without Redis
    Check { file: PathBuf },

    /// Print the plans in force, as a plans file
    Show,

    /// Put a plans file in force in the whole fleet, and show what that changed
    Apply {
        file: PathBuf,

        /// Drop plans or limits though they are in use
        #[arg(long)]
        force: bool,

        /// Why, for the log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum FleetCommand {
    /// List every limit, with its quotas and its calls
    #[command(after_help = "Examples:
  ratelimit limits
  ratelimit limits --last 15m --json")]
    Limits {
        /// How far back to count, up to 15m
        #[arg(long, value_name = "SPAN", default_value = "1m", value_parser = history)]
        last: Duration,
    },

    /// Watch limits, their heaviest subjects, overrides and processes
    #[command(after_help = "Examples:
  ratelimit top
  ratelimit top --once")]
    Top {
        /// Print once and exit, as it does with --json or into a pipe
        #[arg(long)]
        once: bool,
    },

    /// Show what a subject has used and has left, and why it is refused
    #[command(after_help = "Examples:
  ratelimit usage acme
  ratelimit usage acme --plan pro
  ratelimit usage acme:42    # the key (\"acme\", 42)")]
    Usage {
        /// As `top` prints it, or a hashed key in clear
        #[arg(value_parser = subject)]
        subject: Subject,

        /// Its plan, if it has not been seen calling lately
        #[arg(long)]
        plan: Option<String>,
    },

    /// List the alerts that nobody has acknowledged
    #[command(after_help = "Examples:
  ratelimit alerts
  ratelimit alerts --ack --follow --json | ./send-emails")]
    Alerts {
        /// Take each alert out of the queue once it is printed
        #[arg(long)]
        ack: bool,

        /// Go on printing new alerts
        #[arg(long)]
        follow: bool,
    },

    /// Override a limit's number or mode for a while
    #[command(after_help = "Examples:
  ratelimit set tokens acme --limit 5M --for 24h --reason migration
  ratelimit set search --limit 200 --per minute --for 2h
  ratelimit set tokens --plan pro --limit 2M --for 7d
  ratelimit set search --mode shadow --for 30m")]
    Set(Set),

    /// End a limit's overrides, for one subject or else those for everyone
    #[command(after_help = "Examples:
  ratelimit unset tokens acme
  ratelimit unset search")]
    Unset(Target),

    /// Forget what a subject has used of a limit
    #[command(after_help = "Examples:
  ratelimit reset login ann@example.com
  ratelimit reset geocoder    # a limit without a key")]
    Reset(Target),

    /// Refuse a subject and the tuples that begin with it, for a while
    #[command(after_help = "Examples:
  ratelimit block 203.0.113.7 --for 1h --reason scraping
  ratelimit block acme --name export --for 1d")]
    Block(Block),

    /// End every block of a subject
    #[command(after_help = "Examples:
  ratelimit unblock 203.0.113.7")]
    Unblock {
        /// As `overrides` prints it, or a hashed key in clear
        #[arg(value_parser = subject)]
        subject: Subject,
    },

    /// List the overrides and blocks in force
    #[command(after_help = "Examples:
  ratelimit overrides")]
    Overrides,

    /// List the last 1,000 changes, oldest first
    #[command(after_help = "Examples:
  ratelimit log | tail")]
    Log,

    /// Check Redis for what breaks or weakens limits, and name each fix
    #[command(after_help = "Examples:
  ratelimit doctor --url rediss://redis.internal:6380")]
    Doctor,
}

#[derive(clap::Args)]
pub struct Target {
    /// The limit's name, or its last part: search for app::search
    pub name: String,

    /// As `top` prints it, or a hashed key in clear
    #[arg(value_parser = subject)]
    pub subject: Option<Subject>,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("effect").required(true))]
pub struct Set {
    #[command(flatten)]
    pub target: Target,

    /// The permits in each window, such as 500, 10k or 5M
    #[arg(long, group = "effect", value_name = "N", value_parser = parse_count)]
    #[arg(allow_negative_numbers = true)]
    pub limit: Option<u64>,

    /// Whether the limit counts and refuses
    #[arg(long, group = "effect", ignore_case = true)]
    pub mode: Option<ModeName>,

    /// Which window, if the limit has several, such as minute or 10s
    #[arg(long, value_name = "SPAN")]
    pub per: Option<String>,

    /// Only for this plan, or for callers whose code has this quota, such as 100/day
    #[arg(long, conflicts_with_all = ["subject", "mode", "all"])]
    pub plan: Option<String>,

    /// For every caller, whatever its quota
    #[arg(long, conflicts_with_all = ["subject", "mode"])]
    pub all: bool,

    #[command(flatten)]
    pub terms: Terms,
}

#[derive(clap::Args)]
pub struct Block {
    /// As `top` prints it, or a hashed key in clear
    #[arg(value_parser = subject)]
    pub subject: Subject,

    /// Only on this limit
    #[arg(long)]
    pub name: Option<String>,

    #[command(flatten)]
    pub terms: Terms,
}

#[derive(clap::Args)]
pub struct Terms {
    /// How long it lasts, such as 30m or 7d; at most 366d
    #[arg(long = "for", value_name = "SPAN", value_parser = parse_span)]
    pub span: Duration,

    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ModeName {
    /// Admit every call, and count none
    Off,
    /// Count calls, and refuse none
    Shadow,
    /// Refuse, though the code has the limit in shadow
    Enforce,
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Off => Self::Off,
            ModeName::Shadow => Self::Shadow,
            ModeName::Enforce => Self::Enforce,
        }
    }
}

/// An empty argument is more often a shell variable that is not set than a subject.
fn subject(typed: &str) -> Result<Subject, &'static str> {
    match typed.parse() {
        Ok(subject) if !typed.trim().is_empty() => Ok(subject),
        _ => Err("it is empty; the subject whose text is empty is spelt %"),
    }
}

fn history(typed: &str) -> Result<Duration, String> {
    let span = parse_span(typed).map_err(|error| error.to_string())?;
    (span <= Duration::from_secs(15 * 60))
        .then_some(span)
        .ok_or_else(|| "counts are kept for 15 minutes".to_owned())
}
