//! Proves that limits can be decided on a new connection.

use super::connect::Connection;
use super::rejection::Rejection;
use super::settings::{Settings, ping_charge};
use crate::model::failure::Fault;
use crate::model::operation::{Action, Operation};
use crate::model::quota::Algorithm;
use crate::store::redis::script::{self, Request, Source};

impl Connection {
    /// Writes and deletes two keys with the real script, which also loads it. `PING` would pass on
    /// a replica, on a server out of memory, and for a user who may not run scripts.
    pub async fn probe(mut self, settings: &Settings, subject: u32) -> Result<Self, Fault> {
        // Without Cluster a batch mixes slots, so a server that minds has to be found out now.
        let subjects = [subject, subject + u32::from(!settings.is_cluster())];
        let mut request = Request::default();
        for (subject, algorithm) in subjects
            .into_iter()
            .zip([Algorithm::Counter, Algorithm::SlidingLog])
        {
            // Creating, changing and deleting a key takes every command that the script has.
            for (action, cost) in [(Action::Take, 1), (Action::Take, 2), (Action::Reset, 0)] {
                let charge = ping_charge(subject, algorithm).costing(cost);
                request.add(&Operation::single(action, charge));
            }
        }
        // Calls need both forms. The short one goes first, since a server that wants a password
        // hangs up on a long command.
        for source in [Source::Cached, Source::FULL] {
            let command = request.command(source, &settings.prefix, script::random_seed());
            let reply = self.query(&command).await.map_err(Rejection::from);
            // After a redirection the node is alive, and real calls will follow its directions.
            if let Err(Rejection::ReadOnly(fault) | Rejection::Failed(fault)) = reply {
                return Err(fault);
            }
        }
        Ok(self)
    }
}
