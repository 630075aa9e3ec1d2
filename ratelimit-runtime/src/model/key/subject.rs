//! A key, rendered into a fixed space.
//!
//! Each part starts with a byte that UTF-8 never holds, so no text can pass for two parts or for a
//! digest. Those bytes are hashed into Redis key names, which makes them, and `CAPACITY`, part of
//! the stored format.

use std::fmt::{self, Display, Write};
use std::iter;

use sha2::{Digest, Sha256};

const CAPACITY: usize = 64;
const TEXT: u8 = 0xFF;
const DIGEST: u8 = 0xFE;
/// 160 bits of SHA-256.
pub(super) const DIGEST_LEN: usize = 20;
/// The digest of a tuple that was too long has room behind it, for a length and the tuple's first
/// parts. Blocks go by those. They are no part of the subject's identity, and never leave the process.
const HEAD_AT: usize = 1 + DIGEST_LEN;
const HEAD_CAPACITY: usize = CAPACITY - HEAD_AT - 1;

#[derive(Clone, Copy)]
pub(crate) struct Subject {
    bytes: [u8; CAPACITY],
    len: usize,
}

pub(super) enum Part<'a> {
    Text(&'a [u8]),
    Digest(&'a [u8]),
}

impl Subject {
    /// The subject of a limit without a key.
    pub const EVERYONE: Self = Self {
        bytes: [0; CAPACITY],
        len: 0,
    };

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn is_everyone(&self) -> bool {
        self.len == 0
    }

    pub fn is_blank(&self) -> bool {
        self.as_bytes().iter().all(|&byte| byte == TEXT)
    }

    /// The shorter tuples that this one begins with, from its first part alone.
    pub fn heads(&self) -> impl Iterator<Item = Self> {
        let (bytes, end) = match self.bytes[0] {
            DIGEST if self.len == HEAD_AT => {
                let head = &self.bytes[HEAD_AT + 1..][..self.bytes[HEAD_AT].into()];
                (head, usize::MAX)
            }
            _ => (self.as_bytes(), self.len),
        };
        let ends = ends_of_parts(bytes).filter(move |&at| at < end);
        ends.map(|at| Self::from_bytes(&bytes[..at]))
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let mut subject = Self {
            len: bytes.len(),
            ..Self::EVERYONE
        };
        subject.bytes[..bytes.len()].copy_from_slice(bytes);
        subject
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        parts(self.as_bytes())
    }
}

fn parts(mut rest: &[u8]) -> impl Iterator<Item = Part<'_>> {
    iter::from_fn(move || {
        let (&kind, tail) = rest.split_first()?;
        let len = match kind {
            DIGEST => DIGEST_LEN,
            _ => tail.iter().take_while(|&&byte| byte < DIGEST).count(),
        };
        let part;
        (part, rest) = tail.split_at_checked(len)?;
        Some(if kind == DIGEST {
            Part::Digest(part)
        } else {
            Part::Text(part)
        })
    })
}

fn ends_of_parts(bytes: &[u8]) -> impl Iterator<Item = usize> {
    parts(bytes).scan(0, |end, (Part::Text(part) | Part::Digest(part))| {
        *end += 1 + part.len();
        Some(*end)
    })
}

impl PartialEq for Subject {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // The unused bytes are zero, but for a head. The fold compiles to a few vector
        // instructions, and `==` to a call.
        let pairs = self.bytes.iter().zip(&other.bytes);
        self.len == other.len
            && (pairs.fold(true, |is_equal, (a, b)| is_equal & (a == b))
                || self.len == HEAD_AT && self.bytes[..HEAD_AT] == other.bytes[..HEAD_AT])
    }
}

impl Eq for Subject {}

/// Gathers a key's parts. Once they outgrow a [`Subject`], it keeps only their digest.
pub struct SubjectWriter<'a> {
    subject: &'a mut Subject,
    overflow: Option<Sha256>,
    /// The digest of what came before the first part that began beyond the subject's space.
    before_overflow: Option<[u8; HEAD_AT]>,
}

impl<'a> SubjectWriter<'a> {
    #[inline]
    pub(super) fn new(subject: &'a mut Subject) -> Self {
        Self {
            subject,
            overflow: None,
            before_overflow: None,
        }
    }

    #[inline(always)]
    pub(super) fn text(&mut self, text: &(impl Display + ?Sized)) -> fmt::Result {
        self.push(&[TEXT]);
        // Most keys are ids, and `fmt` would take a tenth of a local call to print one.
        castaway::match_type!(text, {
            &u64 as id => self.integer(*id),
            &i64 as id => self.integer(*id),
            &u32 as id => self.integer(*id),
            &i32 as id => self.integer(*id),
            text => write!(self, "{text}"),
        })
    }

    #[inline]
    fn integer(&mut self, integer: impl itoa::Integer) -> fmt::Result {
        self.write_str(itoa::Buffer::new().format(integer))
    }

    pub(super) fn digest_of(
        &mut self,
        write: impl FnOnce(&mut SubjectWriter) -> fmt::Result,
    ) -> fmt::Result {
        let mut space = Subject::EVERYONE;
        let mut secret = SubjectWriter::new(&mut space);
        write(&mut secret)?;
        self.push_digest(secret.hasher());
        Ok(())
    }

    #[inline]
    pub(super) fn finish(&mut self) {
        if self.overflow.is_some() {
            self.keep_only_digest();
        }
    }

    #[cold]
    fn keep_only_digest(&mut self) {
        let mut hasher = self.overflow.take().unwrap_or_default();
        let start = std::mem::replace(self.subject, Subject::EVERYONE);
        self.push_digest(&mut hasher);

        let head = (start
            .heads()
            .filter(|head| head.len <= HEAD_CAPACITY)
            .last())
        .or_else(|| start.heads().next().map(|first| first.hashed()))
        .or_else(|| {
            self.before_overflow
                .map(|first| Subject::from_bytes(&first))
        });
        if let Some(head) = head {
            self.subject.bytes[HEAD_AT] = head.len as u8;
            self.subject.bytes[HEAD_AT + 1..][..head.len].copy_from_slice(head.as_bytes());
        }
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        let free = &mut self.subject.bytes[self.subject.len..];
        match free.get_mut(..bytes.len()) {
            Some(space) if self.overflow.is_none() => {
                space.copy_from_slice(bytes);
                self.subject.len += bytes.len();
            }
            _ => self.spill(bytes),
        }
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        if matches!(bytes, [TEXT | DIGEST]) && self.before_overflow.is_none() {
            let mut digest = [DIGEST; HEAD_AT];
            digest[1..].copy_from_slice(&self.hasher().clone().finalize()[..DIGEST_LEN]);
            self.before_overflow = Some(digest);
        }
        self.hasher().update(bytes);
    }

    fn push_digest(&mut self, hasher: &mut Sha256) {
        self.digest(&hasher.finalize_reset()[..DIGEST_LEN]);
    }

    pub(super) fn digest(&mut self, digest: &[u8]) {
        self.push(&[DIGEST]);
        self.push(digest);
    }

    /// Appends the bytes of another subject.
    pub(super) fn raw(&mut self, bytes: &[u8]) -> fmt::Result {
        self.push(bytes);
        Ok(())
    }

    #[cold]
    fn hasher(&mut self) -> &mut Sha256 {
        self.overflow
            .get_or_insert_with(|| Sha256::new_with_prefix(self.subject.as_bytes()))
    }
}

impl Write for SubjectWriter<'_> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
