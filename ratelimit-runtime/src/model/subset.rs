//! Some of the limits of one call.

use std::ops::{BitOr, Sub};

/// The most limits that one call may have.
pub(crate) const MAX_STACK: usize = 64;

/// A set of indexes into a stack of at most [`MAX_STACK`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Subset(u64);

impl Subset {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn only(index: usize) -> Self {
        Self(1 << index)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    /// The index, if there is exactly one.
    #[inline]
    pub fn single(self) -> Option<usize> {
        self.0
            .is_power_of_two()
            .then(|| self.0.trailing_zeros() as usize)
    }

    #[inline]
    pub fn indexes(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let lowest = (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }

    #[inline]
    pub fn of<T>(self, stack: &[T]) -> impl Iterator<Item = (usize, &T)> {
        self.indexes().map(|index| (index, &stack[index]))
    }
}

impl FromIterator<usize> for Subset {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        indexes
            .into_iter()
            .map(Self::only)
            .fold(Self::NONE, Self::bitor)
    }
}

impl BitOr for Subset {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Subset {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
