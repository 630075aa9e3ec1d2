//! Some of the claims in a stack.

use std::ops::{BitOr, Sub};

use crate::api::claim::Claim;

pub(crate) const MAX_CLAIMS: usize = 64;

/// A set of indexes into a stack of at most [`MAX_CLAIMS`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Picks(u64);

impl Picks {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn only(index: usize) -> Self {
        Self(1 << index)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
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
    pub fn of(self, claims: &[Claim]) -> impl Iterator<Item = (usize, &Claim)> {
        self.indexes().map(|index| (index, &claims[index]))
    }
}

impl BitOr for Picks {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Picks {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
