//! The values of an attribute's expressions, as the runtime takes them.

use std::fmt::{self, Display, Formatter};
use std::num::NonZero;
use std::time::SystemTime;

use crate::model::quota::Quota;

/// An integer of any type. No conversion wraps: what does not fit stays out of range, and is
/// refused as such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer",
    label = "expected an integer of any type"
)]
pub trait Integer {
    /// The nearest `i128`.
    fn widen(&self) -> i128;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Integer for $integer {
            #[inline]
            fn widen(&self) -> i128 {
                i128::try_from(*self).unwrap_or(i128::MAX)
            }
        }

        #[diagnostic::do_not_recommend]
        impl Integer for NonZero<$integer> {
            #[inline]
            fn widen(&self) -> i128 {
                self.get().widen()
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

#[diagnostic::do_not_recommend]
impl<T: Integer> Integer for &T {
    #[inline]
    fn widen(&self) -> i128 {
        T::widen(self)
    }
}

/// A `cost`, which is refused when negative.
#[inline]
pub fn signed(value: &impl Integer) -> i128 {
    value.widen()
}

/// A `priority`. One out of range counts as the nearest that is not.
#[inline]
pub fn priority(value: &impl Integer) -> i32 {
    value.widen().clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// A `limit` or a `burst`. A negative one counts as zero.
#[inline]
pub fn permits(value: &impl Integer) -> u64 {
    u64::try_from(value.widen().max(0)).unwrap_or(u64::MAX)
}

/// A number of `slices`.
#[inline]
pub fn slices(value: &impl Integer) -> u32 {
    u32::try_from(value.widen().max(0)).unwrap_or(u32::MAX)
}

/// The quota of `concurrent`.
#[inline]
pub fn slots(slots: u64) -> Quota {
    Quota::slots(slots)
}

/// Accepts whatever dereferences to a quota.
#[inline]
pub fn quota(quota: &Quota) -> Quota {
    *quota
}

/// Accepts whatever dereferences to an `anchor`.
#[inline]
pub fn anchor(anchor: &SystemTime) -> SystemTime {
    *anchor
}

/// A key's format string. `fmt::Arguments` is not `Send`, and the next part of a tuple may await.
#[inline]
pub fn formatted(write: impl Fn(&mut Formatter<'_>) -> fmt::Result) -> impl Display {
    struct Formatted<F>(F);
    impl<F: Fn(&mut Formatter<'_>) -> fmt::Result> Display for Formatted<F> {
        fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
            self.0(f)
        }
    }

    Formatted(write)
}
