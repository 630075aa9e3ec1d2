//! The response to each kind of refusal, on axum and actix-web alike.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ratelimit_runtime::{Limiter, Quota, RateLimitError, rate_limit};
use serde_json::json;

use crate::reply::item;
use crate::site::{defaults, on_both};

#[tokio::test]
async fn an_exceeded_limit_is_a_429_problem_and_the_body_does_not_run() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    #[rate_limit(per = "minute", limit = 1, http)]
    async fn once() -> String {
        RUNS.fetch_add(1, Ordering::Relaxed).to_string()
    }
    for site in on_both!(defaults(); once) {
        assert_eq!(site.get("/once").await.status, 200);
        let refused = site.get("/once").await;
        assert_eq!(
            refused.problem(),
            json!({
                "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
                "title": "Quota exceeded",
                "status": 429,
                "detail": "rate limit exceeded",
                "violated-policies": ["once"],
            })
        );
        assert_eq!(refused.header("retry-after"), Some("60"));
        assert_eq!(refused.policies(), [item("once", 1, 60)]);
        assert_eq!(refused.limits(), [item("once", 0, 60)]);
    }
    assert_eq!(RUNS.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn a_wait_of_200_ms_is_one_second() {
    #[rate_limit(per = "200ms", limit = 1, http)]
    async fn brief() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); brief) {
        site.get("/brief").await;
        assert_eq!(site.get("/brief").await.header("retry-after"), Some("1"));
    }
}

#[tokio::test]
async fn retry_after_is_true_and_never_earlier_than_the_reset() {
    #[rate_limit(per = "minute", limit = 2, algorithm = "sliding_log", http)]
    async fn sliding() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); sliding) {
        site.get("/sliding").await;
        site.sandbox.advance(Duration::from_millis(50_500));
        site.get("/sliding").await;

        let refused = site.get("/sliding").await;
        assert_eq!(refused.header("retry-after"), Some("10"));
        assert_eq!(refused.limits(), [item("sliding", 0, 10)]);

        site.sandbox.advance(Duration::from_secs(9));
        assert_eq!(site.get("/sliding").await.status, 429);
        site.sandbox.advance(Duration::from_secs(1));
        assert_eq!(site.get("/sliding").await.status, 200);
    }
}

#[tokio::test]
async fn a_pause_is_a_429_until_its_end() {
    static ACCOUNT: Limiter = Limiter::new("account", Quota::per_minute(10));
    #[rate_limit(limiter = ACCOUNT, http)]
    async fn paused() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); paused) {
        let pause = ACCOUNT.pause((), Duration::from_secs(900));
        site.sandbox.scope(pause).await.unwrap();
        let refused = site.get("/paused").await;
        assert_eq!(
            (refused.status, refused.header("retry-after")),
            (429, Some("900"))
        );
        assert_eq!(refused.limits(), [item("account", 0, 900)]);
    }
}

#[tokio::test]
async fn a_cost_that_can_never_pass_has_no_retry_after() {
    #[rate_limit(per = "minute", limit = 10, cost = "eleven long".len(), http)]
    async fn costly() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); costly) {
        let refused = site.get("/costly").await;
        assert_eq!((refused.status, refused.header("retry-after")), (429, None));
        assert!(
            refused.problem()["detail"]
                .as_str()
                .unwrap()
                .contains("ever")
        );
    }
}

#[tokio::test]
async fn an_outage_is_a_503_only_under_deny() {
    #[rate_limit(per = "minute", limit = 1, on_outage = "deny", http)]
    async fn deny() -> &'static str {
        ""
    }
    #[rate_limit(per = "minute", limit = 1, on_outage = "allow", http)]
    async fn allow() -> &'static str {
        ""
    }
    #[rate_limit(per = "minute", limit = 1, http)]
    async fn local() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); deny, allow, local) {
        site.sandbox.set_outage(true);
        let refused = site.get("/deny").await;
        assert_eq!(
            refused.problem(),
            json!({
                "type": "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
                "title": "Temporary reduced capacity",
                "status": 503,
                "detail": "the rate limit cannot be checked right now",
                "violated-policies": ["deny"],
            })
        );
        assert_eq!(
            (refused.header("retry-after"), refused.limits()),
            (None, vec![])
        );

        for statuses in [[200, 200], [200, 429]] {
            assert_eq!(
                [
                    site.get("/allow").await.status,
                    site.get("/local").await.status
                ],
                statuses
            );
        }
        assert_eq!(
            site.get("/allow").await.limits(),
            [],
            "nobody knows what remains"
        );
    }
}

#[tokio::test]
async fn overload_is_a_503_even_under_allow() {
    #[rate_limit(per = "minute", limit = 1, name = "shared", key = 1, http)]
    async fn first() -> &'static str {
        ""
    }
    #[rate_limit(
        per = "minute",
        limit = 1,
        name = "shared",
        key = 2,
        on_outage = "allow",
        http
    )]
    async fn second() -> &'static str {
        ""
    }
    for site in on_both!(defaults().max_local_keys(1); first, second) {
        assert_eq!(site.get("/first").await.status, 200);
        let refused = site.get("/second").await;
        assert_eq!((refused.status, refused.header("retry-after")), (503, None));
        assert_eq!(refused.problem()["violated-policies"], json!(["shared"]));
    }
}

#[tokio::test]
async fn an_invalid_limit_is_a_500_that_keeps_its_cause_from_the_client() {
    #[rate_limit(name = "invalid", quota = Quota::new(1, Duration::ZERO), http)]
    async fn broken() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); broken) {
        let reply = site.get("/broken").await;
        assert_eq!(reply.problem()["status"], 500);
        assert!(
            !reply.mentions("broken") && !reply.mentions("retry-after"),
            "{reply:?}"
        );
    }
}

#[tokio::test]
async fn without_the_flag_the_error_is_the_same_response() {
    #[rate_limit(name = "shared", per = "minute", limit = 1)]
    async fn plain() -> Result<&'static str, RateLimitError> {
        Ok("")
    }
    #[rate_limit(name = "shared", per = "minute", limit = 1, http)]
    async fn flagged() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); plain, flagged) {
        let admitted = site.get("/plain").await;
        assert_eq!((admitted.status, admitted.limits()), (200, vec![]));

        let (plain, flagged) = (site.get("/plain").await, site.get("/flagged").await);
        assert_eq!(
            (plain.status, plain.header("retry-after")),
            (429, Some("60"))
        );
        assert_eq!(plain.problem(), flagged.problem());
        assert_eq!(
            (plain.policies(), plain.limits()),
            (flagged.policies(), flagged.limits())
        );
    }
}

#[tokio::test]
async fn a_waiting_request_is_answered_once_there_is_room() {
    #[rate_limit(per = "second", limit = 1, wait = "5s", http)]
    async fn patient() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); patient) {
        site.get("/patient").await;
        let (reply, ()) = tokio::join!(site.get("/patient"), async {
            while site.sandbox.waiting() == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            site.sandbox.advance(Duration::from_secs(2));
        });
        assert_eq!(
            (reply.status, reply.policies()),
            (200, vec![item("patient", 1, 1)])
        );
    }
}

#[tokio::test]
async fn a_blocked_call_says_so_and_blames_no_limit() {
    use ratelimit_runtime::control::{Control, Override, Subject};
    #[rate_limit(per = "second", limit = 5, key = 7, http)]
    #[rate_limit(per = "hour", limit = 50, key = 7)]
    async fn stacked() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); stacked) {
        let inside = site.sandbox.enter();
        let block = Override::block(Subject::of(7));
        (Control::new().set_blocking(block, Duration::from_secs(90))).unwrap();
        drop(inside);
        let refused = site.get("/stacked").await;
        let problem = refused.problem();
        assert_eq!(problem["detail"], "this caller is blocked");
        assert_eq!(problem["violated-policies"], json!([]));
        assert_eq!(refused.header("retry-after"), Some("90"));
        assert_eq!(refused.header("ratelimit-policy"), None);
    }
}
