//! What can be printed of a URL. Nothing here connects, so a mistyped URL may name any host.

use fastrand::Rng;

use super::{Endpoint, Layout, Servers};
use crate::ConfigError;

impl std::str::FromStr for Endpoint {
    type Err = ConfigError;

    fn from_str(url: &str) -> Result<Self, ConfigError> {
        Self::new(url, None)
    }
}

fn servers(url: &str) -> Servers {
    match url.parse() {
        Ok(Endpoint::Redis(servers)) => *servers,
        Ok(Endpoint::Memory) => panic!("{url} names no server"),
        Err(error) => panic!("{url}: {error}"),
    }
}

/// All that an error or a log line can ever show of the URL.
fn printable(url: &str) -> String {
    let servers = match url.parse() {
        Ok(Endpoint::Redis(servers)) => servers,
        Ok(Endpoint::Memory) => return String::new(),
        Err(error) => return format!("{error} {error:?}"),
    };
    let places = match &servers.layout {
        Layout::Single(address) => format!("{address}"),
        Layout::Cluster(seeds) => format!("{seeds:?}"),
        Layout::Sentinel(one) => format!("{:?} {}", one.addresses, one.service),
    };
    format!("{places} {:?}", servers.warnings)
}

/// Every word of a password holds one of these, and nothing else does.
const MARKS: [&str; 2] = ["qzx", "4747"];

fn password(random: &mut Rng) -> String {
    const WORDS: [&str; 4] = ["qzx", "Qzxw", "4747", "qzx.qzx"];
    const JOINTS: &str = "/ ? # @ : = & , ; % + [ ] \\ \" é \t %2 %40 // == ?db= &ssl= ?protocol= &tls_ca= ?topology=";
    let joints: Vec<_> = JOINTS.split(' ').chain([" ", ""]).collect();
    let mut password = String::new();
    for _ in 0..random.usize(1..6) {
        password += joints[random.usize(..joints.len())];
        password += WORDS[random.usize(..WORDS.len())];
    }
    if random.bool() {
        password.insert_str(0, WORDS[random.usize(..WORDS.len())]);
    }
    if random.bool() {
        password += joints[random.usize(..joints.len())];
    }
    password
}

/// The right places for a password, and wrong ones that people try.
const FORMS: &str = "
    ://:PW@HOST  ://ann:PW@HOST  ://PW@HOST  ://ann:PW@@HOST  :/ann:PW@HOST  :ann:PW@HOST
    :///:PW@HOST  ://redis://:PW@HOST  //:PW@HOST  ://:PW@HOST?timeout=1  ://:PW@HOST#insecure
    ://:PW@/run/redis.sock  :///run/redis.sock?pass=PW  ://HOST?password=PW
    ://HOST?timeout=1&Password=PW&db=1  ://HOST?sentinel_password=PW  ://HOST?passwrod=PW
    ://HOST?passwordPW  ://HOST?password:PW  ://HOST?PW  ://HOST#PW  ://HOST&password=PW
    ://HOST,password=PW  ://HOST;password=PW  ://HOST?timeout=1?password=PW
    ://HOST?tls_ca=ca.pem;password=PW  :///run/redis.sock&pass=PW  ://:PW  ://:PW%40HOST";

#[test]
fn no_part_of_a_password_can_be_printed_however_it_is_mistyped() {
    let schemes = "redis redis+cluster redis+sentinel rediss unix reddis".split(' ');
    let hosts = ["cache", "cache:6379/2", "a:1,b:2/main", "[::1]:6379/main/2"];
    let (mut random, mut leaks) = (Rng::with_seed(11), Vec::new());
    for scheme in schemes {
        for form in FORMS.split_whitespace() {
            // Reading the system's certificates is slow.
            for _ in 0..if scheme == "rediss" { 4 } else { 200 } {
                let host = hosts[random.usize(..hosts.len())];
                let rest = form.replace("HOST", host);
                let url = format!("{scheme}{}", rest.replace("PW", &password(&mut random)));
                // Two slips can make a well-formed URL, which no parser could tell from another:
                // the password's `@` stands in for the missing one, or it reads as a socket's path.
                let ends_login = form.starts_with("://:PW") && !form.contains('@');
                let is_path = form == "://PW@HOST" && url.starts_with("unix:///");
                if (ends_login && url.contains('@')) || is_path {
                    continue;
                }
                let printed = printable(&url).to_lowercase();
                if MARKS.iter().any(|mark| printed.contains(mark)) {
                    leaks.push((url, printed));
                    break;
                }
            }
        }
    }
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn ignored_settings_share_one_warning_that_names_only_the_well_known() {
    assert_eq!(servers("redis://cache?db=1&ssl=no").warnings, [""; 0]);
    assert_eq!(
        servers("redis://cache?socketTimeout=1&db=1&colour=red").warnings,
        [
            "the rate limiter ignores `socket_timeout`, setting number 3 in the query of its Redis URL"
        ]
    );
}

#[test]
fn a_login_without_a_colon_draws_a_warning() {
    let warnings = servers("redis://sesame@cache").warnings;
    assert!(matches!(&warnings[..], [one] if one.contains("no password")));
}

#[cfg(feature = "tls")]
#[test]
fn skipping_verification_draws_one_warning() {
    let warnings = servers("rediss://cache?ssl_cert_reqs=none#insecure").warnings;
    assert!(matches!(&warnings[..], [one] if one.contains("verification off")));
}

#[cfg(unix)]
#[test]
fn a_socket_may_be_spelt_in_several_ways() {
    for url in [
        "unix:/run/redis@1.sock",
        "unix:///run/redis@1.sock",
        "redis+unix://localhost/run/redis%401.sock",
        "valkey+unix://:sesame@/run/redis%401.sock",
    ] {
        assert_eq!(printable(url), "/run/redis@1.sock []");
    }
    let login = servers("unix:///run/redis.sock?pass=a+b%2B").login;
    assert_eq!(login.password(), Some("a b+"));
}
