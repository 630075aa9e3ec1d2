//! How a fleet comes to one version of the plans, and what an operator can change of them.

use std::thread;

use ratelimit_runtime::control::{Control, ControlErrorKind, Effect, NewPlans, Override, Subject};
use ratelimit_runtime::testing::Sandbox;
use ratelimit_runtime::{Config, Plans, Quota, Runtime};
use test_servers::{Proxy, Server, wait_until};

use crate::plans::{REQUESTS, admitted, claim, on_both_stores, plans, process, sandbox, usage};
use crate::stores::{HOUR, SECOND, patient, scripts_run};

fn yearly_limit(runtime: &Runtime) -> u64 {
    claim(runtime, &REQUESTS, "free", "nobody")
        .peek_blocking()
        .unwrap()[1]
        .limit()
}

/// A process publishes its plans in the background, after its first call.
#[track_caller]
fn wait_until_published_by(runtime: &Runtime) {
    let control = Control::new().with_runtime(runtime);
    wait_until("its plans are published", || {
        control.plans_blocking().unwrap().is_some()
    });
}

#[test]
fn the_highest_version_is_in_force_whoever_brings_it() {
    let server = Server::start();
    let old = process(&server.url(), plans(1, 5));
    assert_eq!(yearly_limit(&old), 5);
    wait_until_published_by(&old);
    let new = process(&server.url(), plans(2, 7));
    new.ping_blocking().unwrap();
    wait_until("the older process follows", || yearly_limit(&old) == 7);

    // The very first call of a process goes by the fleet's plans, whatever it brings.
    for late in [
        process(&server.url(), plans(1, 5)),
        Runtime::new(patient(&server.url())).unwrap(),
    ] {
        assert_eq!(
            claim(&late, &REQUESTS, "free", "ann")
                .acquire_blocking()
                .unwrap()
                .limit(),
            7
        );
    }
    let apart = Runtime::new(patient(&server.url()).plans(plans(1, 5)).control(false)).unwrap();
    assert_eq!(yearly_limit(&apart), 5);
    let pages = server
        .keys()
        .into_iter()
        .filter(|key| key.contains(":plans:"));
    assert_eq!(pages.count(), 1, "the old version's pages are gone");
}

#[test]
fn one_version_with_two_contents_is_an_error() {
    let server = Server::start();
    let first = process(&server.url(), plans(1, 5));
    let control = Control::new().with_runtime(&first);
    first.ping_blocking().unwrap();
    wait_until_published_by(&first);

    let second = process(&server.url(), plans(1, 6));
    let error = second.ping_blocking().unwrap_err();
    assert!(
        error.to_string().contains("other plans under version 1"),
        "{error}"
    );
    assert_eq!(yearly_limit(&second), 5);
    let error = control
        .apply_plans_blocking(NewPlans::new(plans(1, 6)))
        .unwrap_err();
    assert!(error.to_string().contains("with other contents"), "{error}");

    control
        .apply_plans_blocking(NewPlans::new(plans(2, 6)))
        .unwrap();
    wait_until("a higher version settles it", || {
        second.ping_blocking().is_ok()
    });
}

#[test]
fn applying_shows_the_differences_is_logged_and_guards_what_is_in_use() {
    on_both_stores(|runtime| {
        let control = Control::new().with_runtime(runtime).author("ann");
        assert_eq!(admitted(runtime, "free", "ann", 9), 5);
        wait_until_published_by(runtime);
        let outcome = control
            .apply_plans_blocking(NewPlans::new(plans(3, 8)).reason("spring"))
            .unwrap();
        let [difference] = &outcome.differences[..] else {
            panic!("{outcome:?}")
        };
        assert_eq!(
            (&*difference.plan, &*difference.limit),
            ("free", "requests")
        );
        assert_eq!(
            (difference.before[1], difference.after[1]),
            (Quota::per_year(5), Quota::per_year(8))
        );
        if outcome.applied.lagging.is_empty() {
            assert_eq!((outcome.applied.obeying, yearly_limit(runtime)), (1, 8));
        }
        wait_until("it is obeyed", || yearly_limit(runtime) == 8);
        assert_eq!(admitted(runtime, "free", "ann", 9), 3);

        assert!(
            control
                .apply_plans_blocking(NewPlans::new(plans(3, 8)))
                .unwrap()
                .differences
                .is_empty()
        );
        let error = control
            .apply_plans_blocking(NewPlans::new(plans(2, 9)))
            .unwrap_err();
        assert!(
            error.to_string().contains("version 3 is in force"),
            "{error}"
        );
        let last = control.log_blocking().unwrap().pop().unwrap();
        assert_eq!(
            (last.effect, &*last.author, &*last.reason),
            (Effect::Plans(3), "ann", "spring")
        );

        (0..6).for_each(|_| runtime.flush_blocking().unwrap());
        let only = |version, plan| {
            NewPlans::new(
                format!("version = {version}\n[{plan}]\nrequests = '1/s'")
                    .parse()
                    .unwrap(),
            )
        };
        let error = control.apply_plans_blocking(only(4, "pro")).unwrap_err();
        assert!(
            error
                .to_string()
                .contains(r#""requests" of the plan "free", which is in use;"#),
            "{error}"
        );
        assert_eq!(control.plans_blocking().unwrap(), Some(plans(3, 8)));
        control.apply_plans_blocking(only(4, "free")).unwrap();
        control
            .apply_plans_blocking(only(5, "pro").force(true))
            .unwrap();
    });
}

#[test]
fn plans_that_a_deploy_brings_during_an_apply_are_what_it_is_checked_against() {
    let apply_version_3_during = |deployed| {
        let server = Server::start();
        let proxy = Proxy::start(&server);
        let operator = Runtime::new(patient(&proxy.url()).for_operator()).unwrap();
        let [control, slow] = [(); 2].map(|()| Control::new().with_runtime(&operator));
        assert_eq!(control.plans_blocking().unwrap(), None);

        let scripts = scripts_run(&server);
        proxy.hold_replies();
        let apply = thread::spawn(move || slow.apply_plans_blocking(NewPlans::new(plans(3, 8))));
        wait_until("it has found no plans", || scripts_run(&server) > scripts);
        let deploy = process(&server.url(), deployed);
        deploy.ping_blocking().unwrap();
        wait_until_published_by(&deploy);
        proxy.heal();
        (apply.join().unwrap(), control.plans_blocking().unwrap())
    };

    let (outcome, in_force) = apply_version_3_during(plans(1, 5));
    let outcome = outcome.unwrap();
    assert_eq!(outcome.previous_version, Some(1));
    assert_eq!(outcome.differences.len(), 1);
    assert_eq!(in_force, Some(plans(3, 8)));

    let (outcome, in_force) = apply_version_3_during(plans(4, 5));
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains("version 4 is in force"), "{error}");
    assert_eq!(in_force, Some(plans(4, 5)));
}

#[test]
fn a_thousand_plans_of_twenty_limits_reach_another_process() {
    let mut text = "version = 2\n".to_owned();
    for plan in 0..1_000 {
        text += &format!("[plan{plan}]\n");
        text.extend((0..20).map(|limit| format!("limit{limit} = ['{}/year']\n", plan + limit)));
    }
    let (server, big) = (Server::start(), text.parse::<Plans>().unwrap());
    let operator = Runtime::new(patient(&server.url()).for_operator()).unwrap();
    Control::new()
        .with_runtime(&operator)
        .apply_plans_blocking(NewPlans::new(big))
        .unwrap();
    assert!(
        server
            .keys()
            .iter()
            .filter(|key| key.contains(":plans:"))
            .count()
            > 2
    );

    let page = usage(&process(&server.url(), plans(1, 5)), "plan999", "ann");
    assert_eq!(
        (page.len(), &page[19]),
        (20, &("limit9".to_owned(), 0, 1_008))
    );
}

#[test]
fn an_override_can_be_for_one_plan_though_another_has_its_number() {
    let plans = "version = 1\n[a]\nrequests = '5/day'\n[b]\nrequests = '5/day'"
        .parse()
        .unwrap();
    let sandbox = Sandbox::with_config(Config::new("memory://").plans(plans));
    let (_entered, control) = (sandbox.enter(), Control::new());
    let limit = |plan: &str| {
        REQUESTS
            .claim(plan)
            .on_plan(plan)
            .acquire_blocking()
            .unwrap()
            .limit()
    };
    control
        .set_blocking(Override::limit("requests", 9).plan("a"), 60 * SECOND)
        .unwrap();
    assert_eq!((limit("a"), limit("b")), (9, 5));

    for (subject, number) in [("a", 9), ("b", 5)] {
        let rows = control.usage_blocking(&Subject::of(subject)).unwrap();
        assert_eq!(
            (rows[0].plan.as_deref(), rows[0].status.limit()),
            (Some(subject), number)
        );
    }
    let rows = control
        .usage_on_plan_blocking(&Subject::of("b"), "a")
        .unwrap();
    assert_eq!(
        (
            rows[0].status.used(),
            rows[0].status.limit(),
            rows[0].is_limit_known
        ),
        (1, 9, true)
    );
    let error = control
        .set_blocking(Override::limit("requests", 9).plan("c"), HOUR)
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.candidates()),
        (ControlErrorKind::NotFound, &["a".into(), "b".into()][..])
    );

    sandbox.advance(61 * SECOND);
    assert_eq!(limit("a"), 5);
}

#[test]
fn a_sandbox_keeps_applied_plans_through_an_outage_and_a_loss() {
    let sandbox = sandbox("'1/day'");
    let (_entered, control) = (sandbox.enter(), Control::new());
    let limit = || {
        REQUESTS
            .claim("ann")
            .on_plan("free")
            .acquire_blocking()
            .unwrap()
            .limit()
    };
    control
        .apply_plans_blocking(NewPlans::new(plans(2, 50)))
        .unwrap();
    assert_eq!(limit(), 50);
    sandbox.set_outage(true);
    assert_eq!(limit(), 50);
    sandbox.set_outage(false);
    sandbox.forget();
    assert_eq!(
        (limit(), control.plans_blocking().unwrap()),
        (50, Some(plans(2, 50)))
    );
}
