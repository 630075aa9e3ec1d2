//! The requests of one call, and room for a value beside each.

use smallvec::SmallVec;

use crate::model::call::Request;
use crate::model::time::Micros;

pub(crate) trait AsRequest {
    fn as_request(&self) -> &Request;
}

impl AsRequest for Request {
    fn as_request(&self) -> &Request {
        self
    }
}

/// An array, whose values need no allocation, or a slice.
pub(crate) trait Stack {
    type Item: AsRequest;
    type Of<T>: AsRef<[T]> + AsMut<[T]>;

    fn items(&self) -> &[Self::Item];

    fn map<T>(&self, each: impl FnMut(usize, &Request) -> T) -> Self::Of<T>;

    #[inline(always)]
    fn max_wait(&self) -> Micros {
        let waits = self.items().iter().map(|item| item.as_request().max_wait);
        waits.max().unwrap_or_default()
    }

    #[inline(always)]
    fn has_slots(&self) -> bool {
        (self.items().iter()).any(|item| item.as_request().limit.coded.is_slots())
    }

    /// A refusal is no strike for a call that goes on waiting, so its tries need other requests.
    #[inline(always)]
    fn waits_with_lockout(&self) -> bool {
        !self.max_wait().is_zero()
            && (self.items().iter()).any(|item| item.as_request().limit.has_lockout)
    }

    fn requests(&self) -> Vec<Request> {
        self.items().iter().map(|item| *item.as_request()).collect()
    }
}

impl<R: AsRequest, const N: usize> Stack for [R; N] {
    type Item = R;
    type Of<T> = [T; N];

    #[inline(always)]
    fn items(&self) -> &[R] {
        self
    }

    #[inline(always)]
    fn map<T>(&self, mut each: impl FnMut(usize, &Request) -> T) -> [T; N] {
        std::array::from_fn(
            #[inline(always)]
            |at| each(at, self[at].as_request()),
        )
    }
}

impl<R: AsRequest> Stack for [R] {
    type Item = R;
    type Of<T> = SmallVec<[T; 2]>;

    fn items(&self) -> &[R] {
        self
    }

    fn map<T>(&self, mut each: impl FnMut(usize, &Request) -> T) -> Self::Of<T> {
        let items = self.iter().enumerate();
        items
            .map(|(at, item)| each(at, item.as_request()))
            .collect()
    }
}
