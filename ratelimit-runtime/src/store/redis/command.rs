//! Work for Redis other than an operation on budgets.

use redis::{Cmd, Value};

use crate::model::failure::Failure;

pub(crate) enum Command {
    /// Runs where its first key lives. The keys are whole names, and share a hash tag.
    Script {
        script: &'static Script,
        keys: Vec<String>,
        arguments: Vec<Vec<u8>>,
    },
    /// It has no key, so on a Cluster it runs where `slot` lives.
    Plain { command: Cmd, slot: u16 },
}

pub(crate) struct Script {
    pub text: &'static str,
    pub hash: String,
    /// It has no deadline while Redis answers.
    pub is_patient: bool,
}

/// An error in a reply is no outage, and opens no breaker.
pub(crate) type OnReply = Box<dyn FnOnce(Result<Value, Failure>) + Send>;

impl Script {
    pub fn new(text: &'static str) -> Self {
        Self {
            text,
            hash: redis::Script::new(text).get_hash().to_owned(),
            is_patient: false,
        }
    }

    /// The first words of a command that runs it. A server that has it already needs no text.
    pub fn invocation(&self, with_text: bool) -> [&str; 2] {
        match with_text {
            true => ["EVAL", self.text],
            false => ["EVALSHA", &self.hash],
        }
    }
}

impl Command {
    pub fn to_send(&self, with_text: bool) -> Cmd {
        match self {
            Self::Plain { command, .. } => command.clone(),
            Self::Script {
                script,
                keys,
                arguments,
            } => {
                let mut command = Cmd::new();
                command.arg(&script.invocation(with_text));
                command.arg(keys.len()).arg(keys).arg(arguments);
                command
            }
        }
    }
}
