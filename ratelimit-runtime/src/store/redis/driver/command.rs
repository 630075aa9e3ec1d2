//! A script or a command in the driver's hands, and the replies that it gathers.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::{Cmd, Value};

use crate::model::failure::Failure;
use crate::store::redis::group::shielded;
use crate::store::redis::transport::{Command, NodeReply, OnReplies};

/// One node's part in a command. A clone is another node's.
#[derive(Clone)]
pub(super) struct Part {
    pub command: Arc<Command>,
    /// The node that has it.
    pub node: Arc<str>,
    /// `None` once it has been answered.
    replies: Option<Arc<Replies>>,
}

/// Hands the replies over when the last part has let go of it.
struct Replies(Mutex<(Vec<NodeReply>, Option<OnReplies>)>);

impl Drop for Replies {
    fn drop(&mut self) {
        if let (replies, Some(recipient)) = std::mem::take(self.0.get_mut()) {
            shielded(|| recipient(replies));
        }
    }
}

impl Part {
    pub fn new(command: Command, recipient: OnReplies) -> Self {
        let replies = Replies(Mutex::new((Vec::new(), Some(recipient))));
        Self {
            command: Arc::new(command),
            node: Arc::default(),
            replies: Some(Arc::new(replies)),
        }
    }

    pub fn is_answered(&self) -> bool {
        self.replies.is_none()
    }

    pub fn is_for_every_primary(&self) -> bool {
        matches!(*self.command, Command::Everywhere(_))
    }

    pub fn is_patient(&self) -> bool {
        matches!(*self.command, Command::Script { script, .. } if script.is_patient)
    }

    pub fn answer(&mut self, value: Result<Value, Failure>) {
        if let Some(replies) = self.replies.take() {
            let node = self.node.to_string();
            replies.0.lock().0.push(NodeReply { node, value });
        }
    }

    pub fn to_send(&self, with_text: bool) -> Cmd {
        match &*self.command {
            Command::Everywhere(command) => command.clone(),
            Command::Script {
                script,
                keys,
                arguments,
            } => {
                let mut command = Cmd::new();
                if with_text {
                    command.arg("EVAL").arg(script.text);
                } else {
                    command.arg("EVALSHA").arg(&script.hash);
                }
                command.arg(keys.len()).arg(keys);
                for argument in arguments {
                    command.arg(argument);
                }
                command
            }
        }
    }
}
