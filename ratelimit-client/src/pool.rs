//! Several credentials for one provider.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use http::{HeaderName, HeaderValue};

#[derive(Clone)]
pub(crate) struct Pool {
    pub header: HeaderName,
    /// There is at least one.
    pub values: Arc<[HeaderValue]>,
    /// The one that is asked first: usually the one that served last.
    pub latest: Arc<AtomicUsize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BadPool {
    Header,
    Empty,
    /// Its place among them, from 1.
    Value(usize),
}

impl Pool {
    pub fn new(
        header: &[u8],
        values: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Self, BadPool> {
        let header = HeaderName::from_bytes(header).map_err(|_| BadPool::Header)?;
        let mut distinct = Vec::new();
        for (text, place) in values.into_iter().zip(1..) {
            let value = HeaderValue::from_bytes(text.as_ref().trim_ascii()).ok();
            let mut value = value
                .filter(|one| !one.is_empty())
                .ok_or(BadPool::Value(place))?;
            value.set_sensitive(true);
            if !distinct.contains(&value) {
                distinct.push(value);
            }
        }
        let pool = (!distinct.is_empty()).then(|| Self {
            header,
            values: distinct.into(),
            latest: Arc::default(),
        });
        pool.ok_or(BadPool::Empty)
    }
}

impl fmt::Display for BadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`Provider::credentials`: ")?;
        match self {
            Self::Header => f.write_str("the first argument is not a header's name"),
            Self::Empty => f.write_str("there are no credentials"),
            Self::Value(place) => {
                write!(f, "credential {place} is empty or has a control character")
            }
        }
    }
}

impl std::error::Error for BadPool {}
