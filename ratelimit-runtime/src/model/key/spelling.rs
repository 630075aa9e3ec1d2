//! A subject as an operator reads and types it.
//!
//! Subjects are strangers' text, so the spelling holds only characters that mean nothing to a
//! terminal or a shell. Every other byte is percent-encoded.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::subject::{DIGEST_LEN, Part, Subject, SubjectWriter};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'@')
    .remove(b'.')
    .remove(b'_')
    .remove(b'+')
    .remove(b'/')
    .remove(b'=')
    .remove(b',')
    .remove(b'-');

const DIGEST_PREFIX: &str = "sha256~";
/// The subject whose text is empty.
const EMPTY: &str = "%";

/// A tuple of more parts than this is not tried with some of them hashed.
const MAX_MIXED_PARTS: usize = 3;

#[derive(Clone)]
enum Typed {
    Text(String),
    Digest([u8; DIGEST_LEN]),
}

impl Subject {
    /// Colons join a tuple's parts. Those in a lone text stay as they are, since operators know it
    /// so: one spelling then means both `"a:b"` and `("a", "b")`.
    pub fn spelling(&self) -> String {
        let parts: Vec<_> = match self.parts().collect::<Vec<_>>()[..] {
            [Part::Text(text)] => text.split(|&byte| byte == b':').map(Part::Text).collect(),
            _ => self.parts().collect(),
        };
        spell(parts)
    }

    pub fn has_digest(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Digest(_)))
    }

    /// Whether it is one digest and nothing else.
    pub fn is_digest(&self) -> bool {
        self.has_digest() && self.parts().count() == 1
    }

    /// What `Hashed` makes of the same key, if this is not too long to tell.
    pub fn hashed(&self) -> Self {
        build(|out| out.digest_of(|secret| secret.raw(self.as_bytes())))
    }

    /// Every subject that a spelling can mean, those in clear first: one text or a tuple, and each
    /// of those with `Hashed` around it or around some of its parts.
    pub fn meanings(spelling: &str) -> Vec<Self> {
        let parts = read(spelling);
        let write = |out: &mut SubjectWriter, parts: &[Typed], hashed: usize| {
            for (index, part) in parts.iter().enumerate() {
                match part {
                    Typed::Digest(digest) => out.digest(digest),
                    Typed::Text(text) if index < MAX_MIXED_PARTS && hashed >> index & 1 == 1 => {
                        out.digest_of(|secret| secret.text(text))?;
                    }
                    Typed::Text(text) => out.text(text)?,
                }
            }
            Ok(())
        };
        let texts = parts.iter().map(|part| match part {
            Typed::Text(text) => Some(text.as_str()),
            Typed::Digest(_) => None,
        });
        let joined = texts
            .collect::<Option<Vec<_>>>()
            .filter(|texts| texts.len() > 1);
        let joined = joined.map(|texts| vec![Typed::Text(texts.join(":"))]);
        let shapes = || joined.iter().chain([&parts]);

        let mut meanings: Vec<_> = shapes()
            .map(|parts| build(|out| write(out, parts, 0)))
            .collect();
        let whole = |parts: &Vec<_>| build(|out| out.digest_of(|secret| write(secret, parts, 0)));
        meanings.extend(shapes().map(whole));
        if (2..=MAX_MIXED_PARTS).contains(&parts.len()) {
            let mixed = |hashed| build(|out| write(out, &parts, hashed));
            meanings.extend((1..1 << parts.len()).map(mixed));
        }
        let mut distinct = Vec::new();
        for meaning in meanings {
            if !distinct.contains(&meaning) {
                distinct.push(meaning);
            }
        }
        distinct
    }
}

/// The one spelling of whatever was typed.
pub(crate) fn respell(typed: &str) -> String {
    let parts = read(typed);
    spell(parts.iter().map(|part| match part {
        Typed::Text(text) => Part::Text(text.as_bytes()),
        Typed::Digest(digest) => Part::Digest(digest),
    }))
}

fn spell<'a>(parts: impl IntoIterator<Item = Part<'a>>) -> String {
    let spell_part = |part| match part {
        Part::Text(text) => percent_encode(text, ESCAPED).to_string(),
        Part::Digest(digest) => format!("{DIGEST_PREFIX}{}", hex::encode(digest)),
    };
    let text = parts
        .into_iter()
        .map(spell_part)
        .collect::<Vec<_>>()
        .join(":");
    match text.as_bytes().first() {
        None => EMPTY.to_owned(),
        // A command would take the one for an option, and zsh expands the other.
        Some(first @ (b'-' | b'=')) => format!("%{first:02X}{}", &text[1..]),
        Some(_) => text,
    }
}

fn read(spelling: &str) -> Vec<Typed> {
    let read_part = |part: &str| {
        let mut digest = [0; DIGEST_LEN];
        match part.strip_prefix(DIGEST_PREFIX) {
            Some(digits) if hex::decode_to_slice(digits, &mut digest).is_ok() => {
                Typed::Digest(digest)
            }
            _ => Typed::Text(percent_decode_str(part).decode_utf8_lossy().into_owned()),
        }
    };
    let spelling = if spelling == EMPTY { "" } else { spelling };
    spelling.split(':').map(read_part).collect()
}

fn build(write: impl FnOnce(&mut SubjectWriter) -> std::fmt::Result) -> Subject {
    let mut subject = Subject::EVERYONE;
    let mut writer = SubjectWriter::new(&mut subject);
    // Only a `Display` implementation can fail, and these are strings.
    let _ = write(&mut writer);
    writer.finish();
    subject
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::key::{Hashed, Key};

    fn subject<S>(key: impl Key<S>) -> Subject {
        let mut subject = Subject::EVERYONE;
        subject.write(&key).unwrap();
        subject
    }

    #[test]
    fn any_subject_is_spelt_harmlessly_and_can_be_pasted_back() {
        const PIECES: [&str; 14] = [
            "a", ":", "%", "%41", "-", "\n", "\x1b[2J", " ", "é", "\u{202e}", "sha256~", "$(", "#",
            "=",
        ];
        let mut rng = fastrand::Rng::with_seed(12);
        for _ in 0..3_000 {
            let mut text = || -> String {
                (0..rng.usize(..12))
                    .map(|_| PIECES[rng.usize(..PIECES.len())])
                    .collect()
            };
            let (a, b) = (text(), text());
            for subject in [
                subject(&a),
                subject((&a, &b)),
                subject(Hashed(&a)),
                subject((&a, Hashed(&b))),
            ] {
                let spelling = subject.spelling();
                let is_harmless = |c: char| c.is_ascii_alphanumeric() || "@._+/=,-:%~".contains(c);
                assert!(spelling.chars().all(is_harmless) && !spelling.starts_with(['-', '~']));
                assert_eq!(respell(&spelling), spelling);
                assert!(
                    Subject::meanings(&spelling).contains(&subject),
                    "{spelling}"
                );
            }
        }
    }

    #[test]
    fn a_subject_typed_in_clear_means_its_hashed_forms_too() {
        let long = "k".repeat(200);
        for (typed, meant) in [
            ("José", subject("José")),
            ("ann", subject(Hashed("ann"))),
            ("2001:db8::/64", subject("2001:db8::/64")),
            ("acme:7", subject(("acme", 7))),
            ("acme:7", subject(Hashed(("acme", 7)))),
            ("acme:7", subject(("acme", Hashed(7)))),
            (&long, subject(&long)),
            (&long, subject(Hashed(&long))),
        ] {
            assert!(
                Subject::meanings(&respell(typed)).contains(&meant),
                "{typed}"
            );
        }
        assert!(subject("ann").hashed() == subject(Hashed("ann")));
    }
}
