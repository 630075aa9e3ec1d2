//! Whose budget a call draws on: from the caller's key to the name of a Redis key.

mod budget;
mod name;
mod spelling;
mod subject;

use std::fmt::{self, Display};

pub(crate) use budget::{Budget, id_of};
pub(crate) use name::intern;
pub(crate) use spelling::respell;
pub(crate) use subject::Subject;
use subject::SubjectWriter;

/// What can say whose budget a call draws on.
///
/// - Any [`Display`] value. Only its text counts, so `7` and `"7"` are one subject.
/// - A tuple of up to eight keys: `("a:b", "c")` and `("a", "b:c")` are different subjects.
/// - [`Hashed`], around any key.
/// - `()`, for one budget that all callers share.
///
/// `Shape` only keeps these apart, and is always inferred. To make a type of your own a key,
/// implement `Display`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a rate limit's key",
    label = "not `Display`, `Hashed` or a tuple of those",
    note = "use a field that is `Display`, or implement `Display`",
    note = "for an `Option`, say what `None` means, as in `user.unwrap_or(\"anonymous\")`"
)]
pub trait Key<Shape> {
    #[doc(hidden)]
    fn write_to(&self, subject: &mut SubjectWriter) -> fmt::Result;
}

/// A key that is secret, such as an API token: only its SHA-256 digest is kept or sent to Redis.
///
/// The digest has no salt, so it does not hide a key that can be guessed.
#[derive(Clone, Copy)]
pub struct Hashed<K>(pub K);

impl<K> fmt::Debug for Hashed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hashed(..)")
    }
}

/// The shape of a [`Display`] key.
pub struct Text;

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> Key<Text> for T {
    #[inline(always)]
    fn write_to(&self, subject: &mut SubjectWriter) -> fmt::Result {
        subject.text(self)
    }
}

#[diagnostic::do_not_recommend]
impl<S, K: Key<S>> Key<Hashed<S>> for Hashed<K> {
    fn write_to(&self, subject: &mut SubjectWriter) -> fmt::Result {
        subject.digest_of(|secret| self.0.write_to(secret))
    }
}

#[diagnostic::do_not_recommend]
impl<S, K: Key<S>> Key<Hashed<S>> for &Hashed<K> {
    fn write_to(&self, subject: &mut SubjectWriter) -> fmt::Result {
        (**self).write_to(subject)
    }
}

macro_rules! tuple_keys {
    ($(($($index:tt $key:ident $shape:ident),*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($shape, $key: Key<$shape>),*> Key<($($shape,)*)> for ($($key,)*) {
            #[inline]
            fn write_to(&self, _subject: &mut SubjectWriter) -> fmt::Result {
                $(self.$index.write_to(_subject)?;)*
                Ok(())
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($shape, $key: Key<$shape>),*> Key<($($shape,)*)> for &($($key,)*) {
            #[inline]
            fn write_to(&self, subject: &mut SubjectWriter) -> fmt::Result {
                (**self).write_to(subject)
            }
        }
    )*};
}

tuple_keys! {
    ()
    (0 A SA)
    (0 A SA, 1 B SB)
    (0 A SA, 1 B SB, 2 C SC)
    (0 A SA, 1 B SB, 2 C SC, 3 D SD)
    (0 A SA, 1 B SB, 2 C SC, 3 D SD, 4 E SE)
    (0 A SA, 1 B SB, 2 C SC, 3 D SD, 4 E SE, 5 F SF)
    (0 A SA, 1 B SB, 2 C SC, 3 D SD, 4 E SE, 5 F SF, 6 G SG)
    (0 A SA, 1 B SB, 2 C SC, 3 D SD, 4 E SE, 5 F SF, 6 G SG, 7 H SH)
}

impl Subject {
    /// Appends the key's parts. It fails only if a `Display` implementation does.
    #[inline(always)]
    pub(crate) fn write<S>(&mut self, key: &(impl Key<S> + ?Sized)) -> fmt::Result {
        let mut writer = SubjectWriter::new(self);
        key.write_to(&mut writer)?;
        writer.finish();
        Ok(())
    }

    /// For a key of our own, which cannot fail to print.
    pub(crate) fn of(key: impl Display) -> Self {
        let mut subject = Self::EVERYONE;
        let _ = subject.write(&key);
        subject
    }
}
