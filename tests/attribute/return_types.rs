//! What a function may return without a `fallback`.

use std::error::Error;
use std::fmt::Display;
use std::io;

use futures::executor::block_on;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{RateLimitError, rate_limit};

use crate::{Outcome, admitted};

#[test]
fn any_error_that_converts_from_a_refusal_will_do() {
    #[derive(Debug, PartialEq)]
    struct Busy;

    impl From<RateLimitError> for Busy {
        fn from(_: RateLimitError) -> Self {
            Self
        }
    }

    #[rate_limit(per = "day", limit = 1)]
    fn call<E: From<RateLimitError>>() -> Result<(), E> {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 1)]
    fn alias() -> io::Result<()> {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!([call::<Busy>(), call()], [Ok(()), Err(Busy)]);
    assert!(call::<anyhow::Error>().unwrap_err().is::<RateLimitError>());
    assert!(call::<Box<dyn Error>>().unwrap_err().is::<RateLimitError>());
    assert_eq!(admitted(alias), 1);
}

#[test]
fn opaque_and_coerced_values_compile_as_they_did() {
    #[rate_limit(per = "day", limit = 1)]
    fn evens(numbers: &[u8]) -> Result<impl Iterator<Item = &u8>, impl Error> {
        Outcome::Ok(numbers.iter().filter(|number| *number % 2 == 0))
    }
    #[rate_limit(per = "day", limit = 2)]
    async fn shown(number: Option<u8>) -> Outcome<Box<dyn Display>> {
        match number {
            Some(number) => Ok(Box::new(number)),
            None => Ok(Box::new("none")),
        }
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(evens(&[1, 2, 4]).unwrap().count(), 2);
    assert!(evens(&[]).is_err());
    let shown = [Some(1), None, None].map(|number| Some(block_on(shown(number)).ok()?.to_string()));
    assert_eq!(shown, [Some("1".to_owned()), Some("none".to_owned()), None]);
}

#[test]
fn the_body_still_knows_its_caller() {
    #[rate_limit(per = "day", limit = 1)]
    #[track_caller]
    fn line() -> Outcome<u32> {
        Ok(std::panic::Location::caller().line())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(line().unwrap(), line!());
}
