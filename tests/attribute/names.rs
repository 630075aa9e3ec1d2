//! The names of budgets. They are part of Redis keys: a failure here means that an upgrade, of
//! this crate or of the compiler, would reset users' limits.

use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Quota, rate_limit};

use crate::{Outcome, admitted, refusal};

struct Sms;
struct Email;
struct Client<'a, T>(std::marker::PhantomData<&'a T>);

trait Notify {
    fn required() -> Outcome;

    #[rate_limit(per = "day", limit = 1)]
    fn provided() -> Outcome {
        Ok(())
    }
}

#[rate_limit(per = "day", limit = 1)]
fn free() -> Outcome {
    Ok(())
}

#[rate_limit(per = "day", limit = 1)]
fn generic<T>(_: impl Sized) -> Outcome<Option<T>> {
    Ok(None)
}

#[tracing::instrument]
#[rate_limit(per = "day", limit = 1)]
async fn traced() -> Outcome {
    Ok(())
}

impl Sms {
    #[rate_limit(per = "day", limit = 1)]
    fn get() -> Outcome {
        Ok(())
    }
}

impl Notify for Sms {
    #[rate_limit(per = "day", limit = 1)]
    fn required() -> Outcome {
        Ok(())
    }
}

impl<T> Client<'_, T> {
    #[rate_limit(per = "day", limit = 1)]
    fn get() -> Outcome {
        Ok(())
    }
}

mod elsewhere {
    use super::{Email, Notify, Outcome, rate_limit};

    impl Email {
        #[rate_limit(per = "day", limit = 1)]
        pub fn get() -> Outcome {
            Ok(())
        }
    }

    impl Notify for Email {
        #[rate_limit(per = "day", limit = 1)]
        fn required() -> Outcome {
            Ok(())
        }
    }
}

/// The name of the limit that refuses, with this module's path written as `~`.
fn name<T>(call: impl FnMut() -> Outcome<T>) -> String {
    let _entered = Sandbox::new().enter();
    refusal(call).name().replace("attribute::names", "~")
}

#[test]
fn the_default_is_the_path_of_the_function() {
    assert_eq!(name(free), "~::free");
    assert_eq!(name(|| futures::executor::block_on(traced())), "~::traced");
    assert_eq!(name(Sms::get), "~::Sms::get");
    assert_eq!(name(Email::get), "~::Email::get");
    assert_eq!(name(Sms::required), "<~::Sms as ~::Notify>::required");
    assert_eq!(name(Email::required), "<~::Email as ~::Notify>::required");
}

#[test]
fn each_self_type_has_its_own_name() {
    for _ in 0..2 {
        assert_eq!(name(Client::<Sms>::get), "~::Client<~::Sms>::get");
        assert_eq!(name(Client::<Vec<&str>>::get), "~::Client<Vec<&str>>::get");
        assert_eq!(name(Sms::provided), "<~::Sms as ~::Notify>::provided");
        assert_eq!(name(Email::provided), "<~::Email as ~::Notify>::provided");
    }
}

#[test]
fn the_type_arguments_of_a_function_share_its_budget() {
    assert_eq!(name(|| generic::<u8>("text")), "~::generic");
    let _entered = Sandbox::new().enter();
    assert!(generic::<u8>("text").is_ok());
    assert!(generic::<Sms>(1.5).is_err());
}

#[test]
fn functions_share_a_name_or_the_fixed_text_of_a_key() {
    const SMS: &str = "sms";

    #[rate_limit(per = "day", limit = 3, key = "sms")]
    fn by_key() -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 3, name = SMS, key = channel)]
    fn by_name(channel: &str) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 3, key = "user:{id}")]
    fn read(id: u32) -> Outcome {
        Ok(())
    }
    #[rate_limit(per = "day", limit = 3, key = "user:{user_id}")]
    fn write(user_id: u64) -> Outcome {
        Ok(())
    }

    assert_eq!(name(by_key), "sms");
    assert_eq!(name(|| read(1)), "user:");
    let _entered = Sandbox::new().enter();
    by_key().unwrap();
    assert_eq!(admitted(|| by_name("sms")), 2);
    read(1).unwrap();
    assert_eq!((admitted(|| write(1)), admitted(|| write(2))), (2, 3));
}

#[rate_limit(per = "day", limit = 1, key = "{tenant}:{user}")]
fn separated(tenant: u32, user: u32) -> Outcome {
    Ok(())
}

#[test]
fn punctuation_between_placeholders_is_no_name() {
    assert_eq!(name(|| separated(1, 2)), "~::separated");
}

#[rate_limit(per = "day", limit = 1, shadow = true)]
#[rate_limit(per = "day", limit = 1, skip_if = only != 0)]
#[rate_limit(per = "hour", limit = 1, skip_if = only != 1)]
#[rate_limit(per = "day", limit = 1, algorithm = "sliding_log", skip_if = only != 2)]
#[rate_limit(per = "24h", limit = 1, algorithm = "counter", skip_if = only != 3)]
#[rate_limit(name = "attribute::names::stack#3", quota = Quota::per_second(1), skip_if = only != 4)]
#[rate_limit(per = "hour", limit = 1, skip_if = only != 5)]
#[rate_limit(per = "day", limit = 1, key = "sms", skip_if = only != 6)]
#[rate_limit(per = "day", limit = 1, name = "sms", skip_if = only != 7)]
fn stack(only: usize) -> Outcome {
    Ok(())
}

#[test]
fn only_limits_that_could_share_a_budget_get_an_ordinal() {
    let names: Vec<_> = (0..8).map(|only| name(|| stack(only))).collect();
    let function = [
        "~::stack",
        "~::stack",
        "~::stack",
        "~::stack#2",
        "~::stack#3",
        "~::stack#2",
    ];
    assert_eq!(names[..6], function);
    assert_eq!(names[6..], ["sms#2", "sms"]);
}

#[rate_limit(name = "attribute::names::upgraded", quota = Quota::per_hour(1), skip_if = only != 0)]
#[rate_limit(per = "hour", limit = 1, skip_if = only != 1)]
fn upgraded(only: usize) -> Outcome {
    Ok(())
}

#[test]
fn naming_a_computed_quota_renames_no_other_limit() {
    assert_eq!(
        [0, 1].map(|only| name(|| upgraded(only))),
        ["~::upgraded", "~::upgraded#2"]
    );
}

#[test]
fn every_default_name_gives_the_same_budget_as_an_explicit_one() {
    macro_rules! assert_same {
        ($default:expr, $name:literal) => {{
            #[rate_limit(name = $name, per = "day", limit = 1)]
            fn named() -> Outcome {
                Ok(())
            }
            let _entered = Sandbox::new().enter();
            named().unwrap();
            assert_eq!($default.unwrap_err().name(), $name);
        }};
    }
    assert_same!(free(), "attribute::names::free");
    assert_same!(stack(3), "attribute::names::stack#2");
    assert_same!(
        Client::<Vec<&str>>::get(),
        "attribute::names::Client<Vec<&str>>::get"
    );
    assert_same!(
        Sms::required(),
        "<attribute::names::Sms as attribute::names::Notify>::required"
    );
}
