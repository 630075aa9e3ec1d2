//! The stand-ins behave as the tests that use them assume.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use test_servers::{Nutcracker, Proxy, Server};

fn connect(url: &str) -> TcpStream {
    let stream = TcpStream::connect(url.trim_start_matches("redis://")).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(45)))
        .unwrap();
    stream
}

fn expect(stream: &mut TcpStream, reply: &str) {
    let mut bytes = vec![0; reply.len()];
    stream.read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), reply);
}

#[test]
fn a_distant_server_has_many_commands_under_way_in_order() {
    let (server, round_trip) = (Server::start(), Duration::from_secs(1));
    let proxy = Proxy::start(&server);
    proxy.set_round_trip(round_trip);
    let mut stream = connect(&proxy.url());

    let began = Instant::now();
    for _ in 0..200 {
        stream.write_all(b"INCR n\r\n").unwrap();
        thread::sleep(Duration::from_millis(1));
    }
    expect(&mut stream, ":1\r\n");
    assert!(began.elapsed() >= round_trip);
    (2..=200).for_each(|count| expect(&mut stream, &format!(":{count}\r\n")));
    // One after another, they would take 100 round trips in each direction.
    assert!(began.elapsed() < 30 * round_trip);
}

#[test]
fn nutcracker_keeps_a_tag_on_one_shard_only_when_told_to() {
    for (hash_tags, shards_used) in [(true, 1), (false, 3)] {
        let proxy = Nutcracker::start(3, hash_tags);
        let mut stream = connect(&proxy.url());
        for number in 0..100 {
            let command = redis::cmd("INCR")
                .arg(format!("{number}:{{tag}}:key"))
                .get_packed_command();
            stream.write_all(&command).unwrap();
            expect(&mut stream, ":1\r\n");
        }
        let used = proxy
            .shards()
            .iter()
            .filter(|shard| !shard.keys().is_empty());
        assert_eq!(used.count(), shards_used);
    }
}
