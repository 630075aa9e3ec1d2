//! What admitted responses announce, on axum and actix-web alike.

use std::time::Duration;

use ratelimit_runtime::{ClientIp, HeaderStyle, Limiter, Quota, rate_limit};

use crate::reply::item;
use crate::site::{defaults, on_both};

#[rate_limit(per = "minute", limit = 2, key = ip, http)]
async fn search(ip: ClientIp) -> &'static str {
    "hits"
}

#[rate_limit(per = "hour", limit = 3, http)]
#[rate_limit(per = "minute", limit = 2)]
async fn stacked() -> &'static str {
    "hits"
}

#[tokio::test]
async fn an_admitted_response_counts_down_to_the_reset() {
    for site in on_both!(defaults(); search) {
        let first = site.get("/search").await;
        assert_eq!((first.status, first.body.as_str()), (200, "hits"));
        assert_eq!(first.policies(), [item("search", 2, 60)]);
        assert_eq!(first.limits(), [item("search", 1, 60)]);
        assert_eq!(first.header("retry-after"), None);
        assert_eq!(first.legacy(), [None; 3]);

        site.sandbox.advance(Duration::from_millis(20_500));
        assert_eq!(site.get("/search").await.limits(), [item("search", 0, 40)]);
    }
}

#[tokio::test]
async fn every_stacked_limit_has_a_name_of_its_own_that_a_refusal_repeats() {
    for site in on_both!(defaults(); stacked) {
        let first = site.get("/stacked").await;
        assert_eq!(
            first.policies(),
            [item("stacked", 3, 3600), item("stacked~2", 2, 60)]
        );
        assert_eq!(
            first.limits(),
            [item("stacked", 2, 3600), item("stacked~2", 1, 60)]
        );

        site.get("/stacked").await;
        let by_the_minute = site.get("/stacked").await;
        assert_eq!(by_the_minute.policies(), [item("stacked~2", 2, 60)]);
        assert_eq!(by_the_minute.problem()["violated-policies"][0], "stacked~2");

        site.sandbox.advance(Duration::from_secs(60));
        site.get("/stacked").await;
        let by_the_hour = site.get("/stacked").await;
        assert_eq!(by_the_hour.limits(), [item("stacked", 0, 3540)]);
        assert_eq!(by_the_hour.problem()["violated-policies"][0], "stacked");
    }
}

#[tokio::test]
async fn limits_that_differ_only_in_their_subject_are_told_apart() {
    #[rate_limit(per = "minute", limit = 9, key = "everyone", name = "a::twin", http)]
    #[rate_limit(per = "minute", limit = 1, key = ip, name = "b::twin")]
    async fn twins(ip: ClientIp) -> &'static str {
        ""
    }
    for site in on_both!(defaults(); twins) {
        let admitted = site.get("/twins").await;
        assert_eq!(
            admitted.policies(),
            [item("twin", 9, 60), item("twin~2", 1, 60)]
        );
        assert_eq!(site.get("/twins").await.policies(), [item("twin~2", 1, 60)]);
    }
}

#[tokio::test]
async fn neither_the_subject_nor_the_module_path_is_sent() {
    for site in on_both!(defaults(); search) {
        for status in [200, 200, 429] {
            let reply = site.get("/search").await;
            assert_eq!(reply.status, status);
            assert!(
                !reply.mentions("127.0.0.1") && !reply.mentions("::"),
                "{reply:?}"
            );
        }
    }
}

#[tokio::test]
async fn any_name_stays_text_in_headers_and_bodies() {
    static ODD: Limiter = Limiter::new("a\";q=9, \"b\\\r\nx: é%~2", Quota::per_minute(1));
    #[rate_limit(limiter = ODD, http)]
    async fn odd() -> &'static str {
        ""
    }
    let name = "a%22;q=9, %22b%5C%0D%0Ax: %C3%A9%25%7E2";
    for site in on_both!(defaults(); odd) {
        assert_eq!(site.get("/odd").await.policies(), [item(name, 1, 60)]);
        assert_eq!(
            site.get("/odd").await.problem()["violated-policies"][0],
            name
        );
    }
}

#[tokio::test]
async fn windows_round_up_and_the_largest_quota_is_a_valid_integer() {
    #[rate_limit(name = "brief", per = "250ms", limit = 5, http)]
    #[rate_limit(name = "vast", per = "366d", limit = 1_000_000_000_000_u64)]
    async fn extremes() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); extremes) {
        let policies = [
            item("brief", 5, 1),
            item("vast", 1_000_000_000_000, 366 * 86_400),
        ];
        assert_eq!(site.get("/extremes").await.policies(), policies);
    }
}

#[tokio::test]
async fn a_one_second_log_resets_in_one_second() {
    #[rate_limit(per = "second", limit = 5, http)]
    async fn log() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); log) {
        site.sandbox.advance(Duration::from_micros(300));
        assert_eq!(site.get("/log").await.limits(), [item("log", 4, 1)]);
    }
}

#[tokio::test]
async fn limits_that_do_not_bind_the_client_are_not_announced() {
    #[rate_limit(name = "trial", per = "minute", limit = 1, shadow = true, http)]
    #[rate_limit(name = "skipped", per = "minute", limit = 1, skip_if = true)]
    #[rate_limit(name = "free", quota = Quota::unlimited())]
    async fn unbound() -> &'static str {
        ""
    }
    for site in on_both!(defaults().headers(HeaderStyle::Both); unbound) {
        for _ in 0..2 {
            let reply = site.get("/unbound").await;
            assert_eq!(reply.status, 200);
            assert!(!reply.mentions("ratelimit"), "{reply:?}");
        }
    }
}

#[tokio::test]
async fn a_lease_and_a_refund_keep_the_headers() {
    #[rate_limit(per = "minute", limit = 1_000, lease = true, http)]
    async fn leased() -> &'static str {
        ""
    }
    #[rate_limit(per = "minute", limit = 1, refund_if = |body| body.is_empty(), http)]
    async fn refunded() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); leased, refunded) {
        for _ in 0..3 {
            assert_eq!(
                site.get("/leased").await.policies(),
                [item("leased", 1_000, 60)]
            );
            let reply = site.get("/refunded").await;
            assert_eq!(
                (reply.status, reply.policies()),
                (200, vec![item("refunded", 1, 60)])
            );
        }
    }
}

#[tokio::test]
async fn the_legacy_style_reports_the_limit_nearest_to_refusing() {
    for site in on_both!(defaults().headers(HeaderStyle::Legacy); stacked) {
        let first = site.get("/stacked").await;
        assert_eq!(first.legacy(), [Some("2"), Some("1"), Some("60")]);
        assert_eq!((first.policies(), first.limits()), (vec![], vec![]));

        site.get("/stacked").await;
        site.sandbox.advance(Duration::from_secs(60));
        assert_eq!(
            site.get("/stacked").await.legacy(),
            [Some("3"), Some("0"), Some("3540")]
        );

        let refused = site.get("/stacked").await;
        assert_eq!(refused.legacy(), [Some("3"), Some("0"), Some("3540")]);
        assert_eq!(refused.header("retry-after"), Some("3540"));
    }
}

#[tokio::test]
async fn both_styles_can_be_sent_at_once() {
    for site in on_both!(defaults().headers(HeaderStyle::Both); search) {
        let reply = site.get("/search").await;
        assert_eq!(reply.limits(), [item("search", 1, 60)]);
        assert_eq!(reply.legacy(), [Some("2"), Some("1"), Some("60")]);
    }
}

#[tokio::test]
async fn with_headers_off_a_refusal_still_says_when_to_retry() {
    for site in on_both!(defaults().headers(HeaderStyle::Off); search) {
        for retry_after in [None, None, Some("60")] {
            let reply = site.get("/search").await;
            assert_eq!(reply.header("retry-after"), retry_after);
            assert!(!reply.mentions("ratelimit"), "{reply:?}");
        }
    }
}

#[tokio::test]
async fn with_nothing_left_the_reset_is_the_time_to_the_next_permit() {
    #[rate_limit(
        per = "second",
        limit = 10,
        algorithm = "token_bucket",
        burst = 600,
        http
    )]
    async fn bucket() -> &'static str {
        ""
    }
    #[rate_limit(per = "minute", limit = 2, algorithm = "sliding_log", http)]
    async fn log() -> &'static str {
        ""
    }
    for site in on_both!(defaults(); bucket, log) {
        for _ in 0..599 {
            site.get("/bucket").await;
        }
        let last = site.get("/bucket").await;
        assert_eq!(
            (last.status, last.limits()),
            (200, vec![item("bucket", 0, 1)])
        );

        site.get("/log").await;
        site.sandbox.advance(Duration::from_secs(45));
        assert_eq!(site.get("/log").await.limits(), [item("log", 0, 15)]);
    }
}

#[tokio::test]
async fn the_legacy_limit_of_a_bucket_is_its_burst() {
    #[rate_limit(per = "second", limit = 1, algorithm = "token_bucket", burst = 5, http)]
    async fn bucket() -> &'static str {
        ""
    }
    for site in on_both!(defaults().headers(HeaderStyle::Legacy); bucket) {
        assert_eq!(
            site.get("/bucket").await.legacy(),
            ["5", "4", "1"].map(Some)
        );
    }
}

#[tokio::test]
async fn a_cost_that_can_never_pass_is_told_the_quota_and_no_balance() {
    #[rate_limit(per = "minute", limit = 10, cost = "eleven long".len(), http)]
    async fn costly() -> &'static str {
        ""
    }
    for site in on_both!(defaults().headers(HeaderStyle::Both); costly) {
        let refused = site.get("/costly").await;
        assert_eq!(refused.policies(), [item("costly", 10, 60)]);
        assert_eq!(
            (refused.header("ratelimit"), refused.legacy()),
            (None, [None; 3])
        );
    }
}
