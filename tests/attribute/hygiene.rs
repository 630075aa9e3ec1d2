//! Generated code depends on nothing in the scope around it.

use futures::executor::block_on;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::{Outcome, admitted};

#[no_implicit_prelude]
#[expect(dead_code, non_camel_case_types, unused_macros)]
mod hostile {
    struct Ok;
    struct Err;
    struct Some;
    struct None;
    struct Result;
    struct Limiter;
    struct bool;
    mod core {}
    mod std {}
    mod ratelimit_runtime {}
    macro_rules! format_args {
        () => {};
    }

    const NAME: u8 = 2;

    #[::ratelimit_runtime::rate_limit(per = "day", limit = NAME, key = "id:{claims}", wait = "1s")]
    #[::ratelimit_runtime::rate_limit(per = "day", limit = 9, skip_if = false, refund_if = |_| true)]
    #[::ratelimit_runtime::rate_limit(per = "day", limit = 9, fallback = crate::Outcome::Err)]
    pub async fn call(claims: u8, error: u8) -> crate::Outcome<u8> {
        crate::Outcome::Ok(claims + error)
    }
}

#[test]
fn a_module_may_have_its_own_ok_result_and_std() {
    let _entered = Sandbox::new().enter();
    assert_eq!(block_on(hostile::call(1, 2)).unwrap(), 3);
    assert_eq!(admitted(|| block_on(hostile::call(1, 2))), 1);
}

#[test]
fn the_items_of_the_body_do_not_reach_the_arguments() {
    const LIMIT: u8 = 2;

    #[rate_limit(per = "day", limit = LIMIT)]
    fn call() -> Outcome<u8> {
        #![expect(unused_variables)]
        const LIMIT: u8 = 50;
        let unused = 0;
        Ok(LIMIT)
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(call().unwrap(), 50);
    assert_eq!(admitted(call), 1);
}

#[test]
fn a_macro_may_write_the_function_or_only_the_attribute() {
    macro_rules! endpoint {
        ($visibility:vis $name:ident($id:ident), $per:literal, $limit:expr, $key:expr, $body:block) => {
            #[rate_limit(per = $per, limit = $limit * 2, key = $key, refund_if = Result::is_err)]
            $visibility fn $name($id: u8) -> Outcome<u8> $body
        };
    }
    macro_rules! limited {
        ($function:item) => {
            #[rate_limit(per = "day", limit = 3, refund_if = Result::is_err)]
            $function
        };
    }

    endpoint!(pub written(id), "day", 1 + 1, "user:{id}", { Ok(id) });
    limited!(
        fn passed(id: u8, _guard: u8) -> Outcome<u8> {
            Ok(id)
        }
    );

    let _entered = Sandbox::new().enter();
    assert_eq!([1, 2].map(|id| admitted(|| written(id))), [4, 4]);
    assert_eq!(admitted(|| passed(1, 1)), 3);
}

#[test]
fn a_fragment_in_the_body_keeps_its_precedence() {
    macro_rules! doubling {
        ($number:expr) => {
            #[rate_limit(per = "day", limit = 1, fallback = |_| 0)]
            fn plain() -> u8 {
                $number * 2
            }
            #[rate_limit(per = "day", limit = 1, fallback = |_| 0, refund_if = |_| true)]
            fn wrapped() -> u8 {
                ($number * 2).max(0)
            }
            #[rate_limit(per = "day", limit = 1, fallback = |_| 0)]
            fn future() -> impl Future<Output = u8> {
                async { $number * 2 }
            }
        };
    }

    doubling!(1 + 1);
    let _entered = Sandbox::new().enter();
    assert_eq!([plain(), wrapped(), block_on(future())], [4; 3]);
}

#[test]
fn the_runtime_may_go_by_another_path() {
    mod facade {
        pub use ratelimit_runtime as limits;
    }

    #[facade::limits::rate_limit(per = "day", limit = 2, crate = facade::limits)]
    fn by_path() -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 2, crate = "facade::limits")]
    fn by_string() -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!((admitted(by_path), admitted(by_string)), (2, 2));
}
