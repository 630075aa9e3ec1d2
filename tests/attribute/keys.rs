//! `key`.

use std::sync::Mutex;

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Hashed, Limiter, Quota, rate_limit};

use crate::{Outcome, admitted};

struct User {
    id: u32,
    email: String,
}

fn user(id: u32) -> User {
    User {
        id,
        email: format!("{id}@example.com"),
    }
}

#[test]
fn each_key_has_a_budget_and_no_key_means_one_for_all() {
    #[rate_limit(per = "day", limit = 2, key = user.id)]
    fn keyed(user: &User) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 2)]
    fn keyless(_: &User) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!([1, 2, 1].map(|id| admitted(|| keyed(&user(id)))), [2, 2, 0]);
    assert_eq!([1, 2].map(|id| admitted(|| keyless(&user(id)))), [2, 0]);
}

#[test]
fn keys_are_only_borrowed() {
    #[rate_limit(per = "day", limit = 1, key = user.email)]
    #[rate_limit(per = "day", limit = 1, key = (token, user.email))]
    #[rate_limit(per = "day", limit = 1, key = Hashed(token))]
    #[rate_limit(per = "day", limit = 1, key = Hashed((token, user.email)))]
    #[rate_limit(per = "day", limit = 1, key = (user.id, Hashed(token)))]
    #[rate_limit(per = "day", limit = 1, key = "{token}/{user.email}")]
    fn call(user: User, token: String) -> Outcome<(User, String)> {
        Ok((user, token))
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(|| call(user(1), "secret".to_owned())), 1);
}

#[test]
fn the_parts_of_a_tuple_never_run_together() {
    #[rate_limit(per = "day", limit = 1, key = (left, right))]
    fn call(left: &str, right: &str) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    for (left, right) in [
        ("a:b", "c"),
        ("a", "b:c"),
        ("", "a:b:c"),
        ("", ""),
        ("}x", ""),
    ] {
        assert_eq!(admitted(|| call(left, right)), 1, "{left:?}, {right:?}");
    }
}

#[test]
fn a_key_names_the_same_subject_as_it_does_on_a_limiter() {
    static LIMITER: Limiter = Limiter::new("twin", Quota::per_day(1));

    macro_rules! assert_same_subject {
        (|$user:ident| $key:expr, $twin:expr) => {{
            #[rate_limit(limiter = LIMITER, key = $key)]
            fn call($user: &User) -> Outcome<u32> {
                Ok($user.id)
            }
            let _entered = Sandbox::new().enter();
            assert!(call(&user(7)).is_ok());
            assert!(
                LIMITER.acquire_blocking($twin).is_err(),
                "{}",
                stringify!($key)
            );
        }};
    }

    assert_same_subject!(|user| user.id, "7");
    assert_same_subject!(|user| *user.email, "7@example.com");
    assert_same_subject!(|user| user.email.to_uppercase(), "7@EXAMPLE.COM");
    assert_same_subject!(|user| "user:{user.id}", "user:7");
    assert_same_subject!(
        |user| "{{é{user.id:03}}} {user.email:?}",
        "{é007} \"7@example.com\""
    );
    assert_same_subject!(|user| "{{text}}", "{text}");
    assert_same_subject!(|user| ("user", user.id), ("user", 7));
    assert_same_subject!(|user| ("#{user.id}", 1), ("#7", 1));
    assert_same_subject!(|user| Hashed(user.email), Hashed("7@example.com"));
    assert_same_subject!(|user| Hashed("{user.id}!"), Hashed("7!"));
}

#[test]
fn a_key_may_use_a_destructured_parameter() {
    #[rate_limit(per = "day", limit = 1, key = "{id}")]
    fn call(User { id, .. }: User) -> Outcome {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(
        [1, 2, 1].map(|id| call(user(id)).is_ok()),
        [true, true, false]
    );
}

#[test]
fn an_expression_may_return_early_and_nothing_is_charged() {
    #[rate_limit(per = "day", limit = 1)]
    #[rate_limit(per = "day", limit = 1, key = id.parse::<u32>()?)]
    fn call(id: &str) -> anyhow::Result<()> {
        Ok(())
    }

    let _entered = Sandbox::new().enter();
    assert!(call("seven").unwrap_err().is::<std::num::ParseIntError>());
    assert!(call("7").is_ok());
}

#[test]
fn each_expression_releases_its_lock_before_the_next() {
    #[rate_limit(
        skip_if = user.try_lock().unwrap().id == 0,
        per = "day",
        limit = user.try_lock().unwrap().id * 2,
        key = user.try_lock().unwrap().email,
        cost = user.try_lock().unwrap().id
    )]
    fn call(user: &Mutex<User>) -> Outcome<u32> {
        Ok(user.try_lock().unwrap().id)
    }

    let _entered = Sandbox::new().enter();
    assert_eq!(admitted(|| call(&Mutex::new(user(3)))), 2);
}
