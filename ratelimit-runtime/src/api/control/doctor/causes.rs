//! Why Redis cannot decide limits, and what to do about it.

use std::io::{ErrorKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use futures_channel::oneshot;

use super::Finding;
use crate::model::failure::{Cause, Failure, Overload};
use crate::store::redis::endpoint::{Address, Layout};

const GRANT: &str = "give the user the ACL in docs/operations.md, for this prefix";
const FULL: &str = "max number of clients";
const IS_FULL: &str = "Redis has as many clients as maxclients allows";
const FEWER_CLIENTS: &str = "raise maxclients, or close idle clients";
/// How long a server that would hang up is given to do so.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn explain(failure: Failure) -> Finding {
    let fault = match failure {
        Failure::Outage(fault) => fault,
        Failure::Overloaded(Overload::Migration) => {
            let detail = "a slot is migrating, and keys that belong together are on both nodes";
            let fix = "let the migration finish; if it is stuck, run redis-cli --cluster fix";
            return Finding::failure("topology", detail, fix);
        }
        _ => {
            let fix = "check the network, or raise the timeout";
            return Finding::failure("url", "Redis answers too slowly", fix);
        }
    };
    let says = |words| (fault.detail.iter()).any(|text| text.contains(words));
    let fix = match fault.cause {
        _ if says(FULL) => return Finding::failure("url", IS_FULL, FEWER_CLIENTS),
        Cause::NoPrimary if says("is a sentinel's") => {
            "name the service in a Sentinel URL; see docs/connecting.md"
        }
        Cause::Permission => return Finding::failure("permissions", fault, GRANT),
        Cause::Forbidden => {
            let fix = "enable the commands of the ACL in docs/operations.md";
            return Finding::failure("permissions", fault, fix);
        }
        Cause::OutOfMemory => {
            let fix = "raise maxmemory, or move other data off this server";
            return Finding::failure("eviction", fault, fix);
        }
        Cause::Password | Cause::Credentials => "check the user and the password",
        Cause::Database => "take the database number out of the URL",
        Cause::Certificate | Cause::Handshake => "see the TLS section of docs/connecting.md",
        Cause::ReadOnly | Cause::NoPrimary => "point the URL at a primary that is serving",
        Cause::NoReplicas => "bring the replicas back, or lower min-replicas-to-write",
        Cause::CannotSave => "see the server's log for what is wrong with its disk",
        Cause::Busy | Cause::Loading => "wait, and try again",
        Cause::Unexpected => {
            "check that this is Redis 6.2 or later, or a server that stands in for it"
        }
        _ => "check that Redis runs, the URL's scheme, host and port, and any firewall",
    };
    Finding::failure("url", fault, fix)
}

/// A server at `maxclients` hangs up, as a TLS port does on plain text. Only the first does so
/// before it has been sent anything.
pub(super) async fn hangs_up_at_once(failure: &Failure, layout: &Layout) -> Option<Finding> {
    let (Failure::Outage(fault), Layout::Single(Address::Tcp { host, port })) = (failure, layout)
    else {
        return None;
    };
    if !matches!(
        fault.cause,
        Cause::ConnectionLost | Cause::Handshake | Cause::Password
    ) {
        return None;
    }
    let (address, (sender, greeting)) = ((host.to_string(), *port), oneshot::channel());
    thread::Builder::new()
        .spawn(move || sender.send(listen(&address)))
        .ok()?;
    let detail = match greeting.await.ok()?? {
        greeting if greeting.contains(FULL) => IS_FULL,
        greeting if greeting.is_empty() => {
            "the server hangs up before it is sent anything, as at maxclients, or if it is a proxy \
             with no Redis behind it"
        }
        _ => return None,
    };
    Some(Finding::failure("url", detail, FEWER_CLIENTS))
}

/// What the server says unasked, before it hangs up. `None` if it waits, as it should.
fn listen(address: &(String, u16)) -> Option<String> {
    let connect = |address| TcpStream::connect_timeout(&address, PATIENCE).ok();
    let stream = address.to_socket_addrs().ok()?.find_map(connect)?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let mut greeting = Vec::new();
    match stream.take(256).read_to_end(&mut greeting) {
        Err(error) if error.kind() != ErrorKind::ConnectionReset => None,
        _ => Some(String::from_utf8_lossy(&greeting).into_owned()),
    }
}
