//! Reads the addresses that proxies write into a header, nearest hop first.
//!
//! Each proxy appends to what it was sent, so the left of the header is the client's own text.
//! Everything here works on bytes and from the right: no stray quote or invalid UTF-8 on the left
//! can change how the entries to its right are read.

use std::net::IpAddr;
use std::{iter, str};

use http::HeaderName;
use http::header::FORWARDED;

/// How a header spells its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// `X-Forwarded-For` and its kin: addresses, each with or without a port.
    Addresses,
    /// RFC 7239: elements such as `for="[2001:db8::1]:4711";proto=https`.
    Forwarded,
    /// CloudFront always appends a port and brackets nothing, so `2001:db8::1:443` is ambiguous
    /// unless the header's name settles it.
    AlwaysPort,
}

impl Syntax {
    pub(super) fn of(header: &HeaderName) -> Self {
        if header == FORWARDED {
            Self::Forwarded
        } else if header == "cloudfront-viewer-address" {
            Self::AlwaysPort
        } else {
            Self::Addresses
        }
    }

    /// The entries of one header line, right to left. `None` is an entry that holds no address,
    /// such as `unknown` or an obfuscated `_name`.
    pub(super) fn hops(self, line: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
        rsplit_outside_quotes(line, b',')
            .filter(|entry| !entry.is_empty())
            .map(move |entry| match self {
                Self::Addresses => node(text(entry)?),
                Self::Forwarded => node(text(for_parameter(entry)?)?),
                Self::AlwaysPort => node(text(entry)?.rsplit_once(':')?.0),
            })
    }
}

fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    rsplit_outside_quotes(element, b';').find_map(|pair| {
        let (name, value) = pair.split_at_checked("for=".len())?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })
}

fn text(entry: &[u8]) -> Option<&str> {
    Some(str::from_utf8(entry).ok()?.trim_matches('"'))
}

/// An address that may have brackets, a port, an IPv6 zone, or all three.
fn node(node: &str) -> Option<IpAddr> {
    let address = |host: &str| {
        let without_zone = host.split_once('%').map_or(host, |(address, _)| address);
        without_zone.parse().ok()
    };
    match node.strip_prefix('[') {
        Some(bracketed) => address(bracketed.split_once(']')?.0),
        None => address(node).or_else(|| address(node.rsplit_once(':')?.0)),
    }
}

/// Quotes matter because a proxy may copy the client's `Host` into its own element, commas and all.
fn rsplit_outside_quotes(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    iter::from_fn(move || {
        let text = rest.take()?;
        let mut quoted = false;
        for (at, &byte) in text.iter().enumerate().rev() {
            if byte == b'"' && !ends_in_escape(&text[..at]) {
                quoted = !quoted;
            } else if byte == separator && !quoted {
                rest = Some(&text[..at]);
                return Some(text[at + 1..].trim_ascii());
            }
        }
        Some(text.trim_ascii())
    })
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nearest(syntax: Syntax, line: &[u8]) -> Option<IpAddr> {
        syntax.hops(line).next().flatten()
    }

    #[test]
    fn nothing_on_the_left_changes_the_nearest_hop() {
        const PIECES: [&[u8]; 12] = [
            b"\"",
            b"\\",
            b",",
            b";",
            b"for=",
            b"[",
            b"]",
            b":",
            b"%",
            b" ",
            b"\xff",
            b"192.0.2.66",
        ];
        let proxied: [(Syntax, &[u8]); 3] = [
            (Syntax::Addresses, b", 203.0.113.7"),
            (Syntax::Forwarded, b",for=\"203.0.113.7:80\";proto=https"),
            (Syntax::AlwaysPort, b",203.0.113.7:80"),
        ];
        let mut random = fastrand::Rng::with_seed(7239);
        for _ in 0..5_000 {
            let sent: Vec<u8> = (0..random.usize(..12))
                .flat_map(|_| PIECES[random.usize(..PIECES.len())])
                .copied()
                .collect();
            for (syntax, appended) in proxied {
                let line = [&sent, appended].concat();
                let hops: Vec<_> = syntax.hops(&line).collect();
                assert_eq!(
                    hops[0],
                    Some([203, 0, 113, 7].into()),
                    "{}",
                    line.escape_ascii()
                );
            }
        }
    }

    #[test]
    fn a_quoted_host_is_not_an_element() {
        for line in [
            r#"for=203.0.113.7;host="a,for=192.0.2.66;b""#,
            r#"for=203.0.113.7;host="a\",for=192.0.2.66;b=\"""#,
            r#"for=203.0.113.7;host="a;for=192.0.2.66;\\""#,
        ] {
            let hop = nearest(Syntax::Forwarded, line.as_bytes());
            assert_eq!(hop, Some([203, 0, 113, 7].into()), "{line}");
        }
    }
}
