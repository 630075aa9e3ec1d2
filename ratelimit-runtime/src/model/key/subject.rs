//! A key, rendered into a fixed space.
//!
//! Each part starts with a byte that UTF-8 never holds, so no text can pass for two parts or for a
//! digest. Those bytes are hashed into Redis key names, which makes them, and `CAPACITY`, part of
//! the stored format.

use std::fmt::{self, Display, Write};

use sha2::{Digest, Sha256};

const CAPACITY: usize = 64;
const TEXT: u8 = 0xFF;
const DIGEST: u8 = 0xFE;
/// 160 bits of SHA-256.
pub(super) const DIGEST_LEN: usize = 20;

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

    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || {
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
}

impl PartialEq for Subject {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // The unused bytes are zero. This compiles to a few vector instructions, and `==` to a call.
        let pairs = self.bytes.iter().zip(&other.bytes);
        self.len == other.len && pairs.fold(true, |is_equal, (a, b)| is_equal & (a == b))
    }
}

impl Eq for Subject {}

/// Gathers a key's parts. Once they outgrow a [`Subject`], it keeps only their digest.
pub struct SubjectWriter<'a> {
    subject: &'a mut Subject,
    overflow: Option<Sha256>,
}

impl<'a> SubjectWriter<'a> {
    #[inline]
    pub(super) fn new(subject: &'a mut Subject) -> Self {
        Self {
            subject,
            overflow: None,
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
        *self.subject = Subject::EVERYONE;
        self.push_digest(&mut hasher);
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        let free = &mut self.subject.bytes[self.subject.len..];
        match free.get_mut(..bytes.len()) {
            Some(space) if self.overflow.is_none() => {
                space.copy_from_slice(bytes);
                self.subject.len += bytes.len();
            }
            _ => self.hasher().update(bytes),
        }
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
