//! A loopback proxy, for the faults of a network rather than of a server.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{mem, thread};

use crate::delay::delay_line;
use crate::server::Server;

/// Relays TCP connections to one server, faithfully until told otherwise.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    network: Arc<Network>,
}

#[derive(Debug, Default)]
struct Network(Mutex<Conditions>);

#[derive(Debug, Default)]
struct Conditions {
    links: Vec<Weak<Link>>,
    accepted: usize,
    replies: usize,
    is_reply_due: bool,
    round_trip: Duration,
    delay: Duration,
    holds_replies: bool,
    loses_next_reply: bool,
    is_refusing: bool,
    is_closed: bool,
}

/// One client's connection, and the one to the server that stands for it.
#[derive(Debug)]
struct Link {
    client: TcpStream,
    server: TcpStream,
    is_stranded: AtomicBool,
}

impl Proxy {
    /// Listens on a free port. The proxy outlasts a restart of `server`.
    pub fn start(server: &Server) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("cannot listen");
        let proxy = Self {
            address: listener.local_addr().expect("the listener has no address"),
            network: Arc::default(),
        };
        let (network, port) = (Arc::clone(&proxy.network), server.port());
        thread::spawn(move || network.serve(&listener, port));
        proxy
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// How many connections clients have opened so far, refused ones included.
    pub fn connections_accepted(&self) -> usize {
        self.network.conditions().accepted
    }

    /// How many replies have set out so far. Those that the server writes together count as one.
    pub fn replies_relayed(&self) -> usize {
        self.network.conditions().replies
    }

    /// Whether a client has sent something since the last reply set out.
    pub fn is_reply_due(&self) -> bool {
        self.network.conditions().is_reply_due
    }

    /// Closes a connection in place of relaying the next reply, so its command has run unseen.
    pub fn lose_next_reply(&self) {
        self.network.conditions().loses_next_reply = true;
    }

    /// Puts the server at a distance: from now on, bytes take half of `round_trip` in each
    /// direction, however many are under way. [`heal`](Self::heal) leaves this as it is.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.network.conditions().round_trip = round_trip;
    }

    /// Holds each reply back for `delay`, one after another, as a slow server would.
    pub fn delay_replies(&self, delay: Duration) {
        self.network.conditions().delay = delay;
    }

    /// Holds every reply back until [`heal`](Self::heal).
    pub fn hold_replies(&self) {
        self.network.conditions().holds_replies = true;
    }

    /// Closes every open connection.
    pub fn cut_connections(&self) {
        self.network.links().for_each(|link| link.close());
    }

    /// Discards all that the open connections carry from now on, and tells neither end, as a
    /// firewall does that has forgotten them. New connections work.
    pub fn strand_connections(&self) {
        for link in self.network.links() {
            link.is_stranded.store(true, Ordering::SeqCst);
        }
    }

    /// Closes every connection, open or new, until [`heal`](Self::heal).
    pub fn partition(&self) {
        self.network.conditions().is_refusing = true;
        self.cut_connections();
    }

    /// Ends a partition, a delay or a hold of replies, and a loss that has yet to happen.
    pub fn heal(&self) {
        let mut conditions = self.network.conditions();
        conditions.holds_replies = false;
        conditions.is_refusing = false;
        conditions.loses_next_reply = false;
        conditions.delay = Duration::ZERO;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.network.conditions().is_closed = true;
        self.cut_connections();
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

impl Network {
    fn conditions(&self) -> MutexGuard<'_, Conditions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn links(&self) -> impl Iterator<Item = Arc<Link>> {
        let links = self.conditions().links.clone();
        links.into_iter().filter_map(|link| link.upgrade())
    }

    fn serve(self: Arc<Self>, listener: &TcpListener, port: u16) {
        for client in listener.incoming().flatten() {
            // Held until the link is listed, so that a partition cannot miss it.
            let mut conditions = self.conditions();
            conditions.accepted += 1;
            if conditions.is_closed {
                return;
            }
            if conditions.is_refusing {
                continue;
            }
            let Ok(link) = Link::open(client, port).map(Arc::new) else {
                continue;
            };
            conditions.links.retain(|link| link.strong_count() > 0);
            conditions.links.push(Arc::downgrade(&link));

            let (network, back) = (Arc::clone(&self), Arc::clone(&link));
            thread::spawn(move || back.relay(&back.server, &back.client, || network.carry_reply()));
            let network = Arc::clone(&self);
            thread::spawn(move || {
                link.relay(&link.client, &link.server, || Some(network.carry_request()))
            });
        }
    }

    /// Says how long a request travels.
    fn carry_request(&self) -> Duration {
        let mut conditions = self.conditions();
        conditions.is_reply_due = true;
        conditions.round_trip / 2
    }

    /// Holds a reply back, and then says how long it travels, unless it is lost.
    fn carry_reply(&self) -> Option<Duration> {
        let delay = self.conditions().delay;
        thread::sleep(delay);
        let mut conditions = self.conditions();
        while conditions.holds_replies && !conditions.is_closed {
            drop(conditions);
            thread::sleep(Duration::from_millis(1));
            conditions = self.conditions();
        }
        if mem::take(&mut conditions.loses_next_reply) {
            return None;
        }
        conditions.replies += 1;
        conditions.is_reply_due = false;
        Some(conditions.round_trip / 2)
    }
}

impl Link {
    fn open(client: TcpStream, port: u16) -> io::Result<Self> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        Ok(Self {
            client,
            server,
            is_stranded: AtomicBool::new(false),
        })
    }

    /// Copies one direction until either end closes or `travel_time` has none for a chunk.
    fn relay(
        &self,
        mut from: &TcpStream,
        mut to: &TcpStream,
        travel_time: impl Fn() -> Option<Duration>,
    ) {
        let (entrance, exit) = delay_line();
        thread::scope(|scope| {
            scope.spawn(move || {
                let _ = exit.deliver(|bytes| to.write_all(bytes));
                self.close();
            });
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if self.is_stranded.load(Ordering::SeqCst) {
                    continue;
                }
                if !travel_time().is_some_and(|time| entrance.send(&buffer[..length], time)) {
                    break;
                }
            }
            // What is under way still arrives, and then the link closes.
            drop(entrance);
        });
    }

    fn close(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}
