//! A sync with nothing to tell takes a short way through the script.

use fastrand::Rng;

use super::redis::TimedRedis;
use super::{START, seeds};
use crate::model::time::Micros;
use crate::store::board::KEYS;

/// A sync that checks the board takes the long way, and finds nothing wrong here.
#[test]
fn a_bare_heartbeat_answers_and_stores_what_a_whole_sync_would() {
    let mut redis = TimedRedis::start();
    for seed in seeds(5) {
        let (mut rng, mut now) = (Rng::with_seed(seed), START);
        // What each process has seen of the news, and the revision that it obeys.
        let mut processes = [(); 6].map(|()| ("0".to_owned(), "-1".to_owned()));
        for step in 0..300 {
            now = now + Micros(rng.u64(1..=if step % 50 == 0 { 5_000_000 } else { 200_000 }));
            let number = rng.usize(..processes.len());
            let (seen, obeyed) = &mut processes[number];
            let (event, is_live) = (rng.u8(..40), rng.u8(..20) > 0);
            let [short, long] = [0, 1].map(|checks| {
                let key = |name: &str| format!("{seed}:{checks}:{name}");
                let keys = (KEYS.len(), KEYS.map(key).to_vec());
                if event == 0 {
                    let change = ("block - ann -", 60_000_000, "b\tauthor\treason\t", 0);
                    redis.eval::<()>(now, ratelimit_lua::CHANGE, (&keys, change));
                } else if event == 1 {
                    redis.query::<()>("SET", &[key("plans").as_bytes(), b"1 00ff 1"]);
                }
                let standing = format!("{seen} 0 -1 0 0 1 {checks} 0\n\n");
                let sync = (format!("{number} host 2"), is_live, &*obeyed, "", standing);
                let reply: String = redis.eval(now, ratelimit_lua::SYNC, (&keys, sync));
                let stored = ["processes", "revisions"].map(|name| -> Vec<String> {
                    redis.query(
                        "ZRANGE",
                        &[key(name).as_bytes(), b"0", b"-1", b"WITHSCORES"],
                    )
                });
                (reply, stored)
            });
            assert_eq!(short, long, "seed {seed}, step {step}");
            let word = |text: &str, at| text.split(' ').nth(at).unwrap().to_owned();
            *obeyed = word(&short.0, 2);
            *seen = word(short.0.lines().last().unwrap(), 1);
        }
    }
    let commands: redis::InfoDict = redis.query("INFO", &[b"commandstats"]);
    let calls = |name| {
        let line: String = commands.get(name).unwrap();
        line.split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert!(
        calls("cmdstat_pexpireat") < calls("cmdstat_zadd") * 9 / 10,
        "the short way is never taken"
    );
}
