//! `fallback`.

use std::fmt::Display;
use std::rc::Rc;

use futures::executor::block_on;
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{RateLimitError, rate_limit};

use crate::assert_send;

/// What a function limited to one call gives when it is called again.
fn second<T>(mut call: impl FnMut() -> T) -> T {
    let _entered = Sandbox::new().enter();
    call();
    call()
}

fn busy(error: RateLimitError) -> String {
    format!("back in {:?}", error.retry_after().unwrap())
}

#[test]
fn a_function_makes_the_return_value() {
    async fn busy_later(error: RateLimitError) -> String {
        busy(error)
    }

    #[rate_limit(per = "minute", limit = 1, fallback = busy)]
    fn blocking() -> String {
        String::new()
    }
    #[rate_limit(per = "minute", limit = 1, fallback = busy)]
    async fn plain() -> String {
        String::new()
    }
    #[rate_limit(per = "minute", limit = 1, fallback = busy_later)]
    async fn awaited() -> impl Display {
        String::new()
    }

    assert_eq!(second(blocking), "back in 60s");
    assert_eq!(second(|| block_on(assert_send(plain()))), "back in 60s");
    assert_eq!(
        second(|| block_on(assert_send(awaited()))).to_string(),
        "back in 60s"
    );
}

#[test]
fn a_conversion_is_a_function_too() {
    #[rate_limit(per = "minute", limit = 1, fallback = Into::into)]
    async fn call() -> Option<RateLimitError> {
        None
    }

    assert!(second(|| block_on(call())).is_some());
}

#[test]
fn a_closure_may_take_the_arguments_and_coerce() {
    #[rate_limit(per = "minute", limit = 1, key = text, fallback = |_| Box::new(text))]
    fn call(text: String) -> Box<dyn Display> {
        Box::new(text.into_bytes().len())
    }
    #[rate_limit(per = "minute", limit = 1, fallback = |_| refused.push(id))]
    fn returns_nothing(id: u8, refused: &mut Vec<u8>) {}

    assert_eq!(second(|| call("stale".to_owned())).to_string(), "stale");
    let mut refused = Vec::new();
    second(|| returns_nothing(7, &mut refused));
    assert_eq!(refused, [7]);
}

#[test]
fn a_closure_may_be_async_in_either_spelling() {
    async fn cached(id: &str) -> Option<String> {
        Some(format!("cached {id}"))
    }

    #[rate_limit(per = "minute", limit = 1, fallback = async |_| Some(cached(id).await? + "!"))]
    async fn closure(id: &str) -> Option<String> {
        Some(id.to_owned())
    }
    #[rate_limit(per = "minute", limit = 1, fallback = |error| async move { id + error.name() }, name = "!")]
    async fn block(id: String) -> String {
        id
    }
    #[rate_limit(per = "minute", limit = 1, fallback = async |_: RateLimitError| -> u8 { 0 })]
    async fn annotated() -> u8 {
        1
    }

    assert_eq!(
        second(|| block_on(assert_send(closure("a")))).unwrap(),
        "cached a!"
    );
    assert_eq!(
        second(|| block_on(assert_send(block("a".to_owned())))),
        "a!"
    );
    assert_eq!(second(|| block_on(annotated())), 0);
}

#[test]
fn the_future_is_send_even_if_its_value_is_not() {
    fn zero(_: RateLimitError) -> Rc<u8> {
        Rc::new(0)
    }

    #[rate_limit(per = "minute", limit = 1, fallback = zero)]
    async fn call() -> Rc<u8> {
        Rc::new(1)
    }

    assert_eq!(*second(|| block_on(assert_send(call()))), 0);
}

#[test]
fn one_fallback_answers_for_the_whole_stack_and_is_never_refunded() {
    #[rate_limit(per = "day", limit = 9, fallback = |error| error.name().to_owned(), refund_if = |_| true)]
    #[rate_limit(per = "day", limit = 1, name = "inner")]
    fn call() -> String {
        String::new()
    }

    assert_eq!(second(call), "inner");
}
