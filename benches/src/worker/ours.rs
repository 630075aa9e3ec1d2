//! Our side: annotated functions with empty bodies, called as a user calls them.

use std::time::Duration;

use anyhow::Result;
use ratelimit_runtime::{Config, ErrorKind, OnOutage, RateLimitError, rate_limit};

use super::pressure;
use super::stage::Stage;
use crate::job::{Function, Limit, Tally};

pub type Answer = Result<(), RateLimitError>;

/// Short enough for the breaker to open during the warm-up.
const OUTAGE_TIMEOUT: Duration = Duration::from_millis(50);

/// A call that Redis did not decide must spoil the trial, and not pass for a quick one.
pub fn config(stage: &Stage) -> Config {
    Config::new(&stage.url)
        .on_outage(OnOutage::Deny)
        .timeout(Duration::from_secs(10))
}

pub fn run(stage: &Stage, config: Config, function: Function) -> Result<Tally> {
    use Function::*;

    let in_outage = matches!(
        function,
        OutageShare | OutageLocal | OutageAllow | OutageDeny
    );
    ratelimit_runtime::configure(match function {
        _ if in_outage => config.timeout(OUTAGE_TIMEOUT),
        // These ask whether the default deadline and outage policy come into play.
        BesideAFlood | OnAFullLog => Config::new(&stage.url),
        InProcessCounter | InProcessBucket => Config::new("memory://"),
        FiveASecondUnremembered => config.remember_denials(false),
        _ => config,
    })?;
    if !in_outage {
        ratelimit_runtime::ping_blocking()?;
    }
    match function {
        Counter => tasks(stage, counter),
        Log => tasks(stage, log),
        LeasedCounter => tasks(stage, leased_counter),
        LeasedLog => tasks(stage, leased_log),
        LeasedMinuteLog => tasks(stage, leased_minute_log),
        BlockingCounter | InProcessCounter => threads(stage, blocking_counter),
        BlockingLog => threads(stage, blocking_log),
        BlockingBucket | InProcessBucket => threads(stage, blocking_bucket),
        FiveASecond | FiveASecondUnremembered => tasks(stage, five_a_second),
        MillionASecond => tasks(stage, million_a_second),
        OneWindowCounter => tasks(stage, one_window_counter),
        OneWindowLog => tasks(stage, one_window_log),
        SteadyCounter => tasks(stage, steady_counter),
        SteadyLog => tasks(stage, steady_log),
        Waiting => tasks(stage, waiting),
        WaitingBriefly => tasks(stage, waiting_briefly),
        WaitingTogether => {
            stage.tokio.block_on(waiting_together(CROWD))?;
            tasks(stage, |_| waiting_together(1))
        }
        BesideAFlood => pressure::beside_a_flood(stage),
        OnAFullLog => pressure::on_a_full_log(stage),
        RefusedAtOnce => tasks(stage, refused_at_once),
        OutageShare => threads(stage, outage_share),
        OutageLocal => threads(stage, outage_local),
        OutageAllow => threads(stage, outage_allow),
        OutageDeny => stage.threads(|| Ok(|key| Ok(outage_deny(key).is_ok()))),
        DailyCounter => tasks(stage, daily_counter),
        DailyFixedWindow => tasks(stage, daily_fixed_window),
        DailyLog => tasks(stage, daily_log),
        DailySlidingWindow => tasks(stage, daily_sliding_window),
        DailyBucket => tasks(stage, daily_bucket),
    }
}

pub fn tasks<F, Call>(stage: &Stage, function: F) -> Result<Tally>
where
    F: Fn(u64) -> Call + Copy + Send + Sync + 'static,
    Call: Future<Output = Answer> + Send,
{
    stage.tasks(move |key| async move { admitted(function(key).await) })
}

pub fn threads(
    stage: &Stage,
    function: impl Fn(u64) -> Answer + Copy + Send + 'static,
) -> Result<Tally> {
    stage.threads(|| Ok(move |key| admitted(function(key))))
}

#[inline]
pub fn admitted(answer: Answer) -> Result<bool> {
    match answer {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::Exceeded => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Two calls together on a key that allows one, so that the key is new and yet refused.
async fn refused_at_once(user: u64) -> Answer {
    let (first, second) = tokio::join!(one_a_second(user), one_a_second(user));
    first.and(second)
}

/// One window's permits. Once they are spent, the next window lets every waiter in at once.
const CROWD: u64 = 100_000;

#[rate_limit(name = "api", per = "second", limit = CROWD, algorithm = "counter", cost = cost, wait = "5 min")]
async fn waiting_together(cost: u64) -> Answer {
    Ok(())
}

/// Gives each function its empty body, and its limit a name as short as the peers' prefixes.
macro_rules! limited {
    ($([$($signature:tt)+]($($arguments:tt)+);)+) => {$(
        #[rate_limit(name = "api", key = user, $($arguments)+)]
        $($signature)+(user: u64) -> Answer {
            Ok(())
        }
    )+};
}

const AMPLE_SECOND: u64 = Limit::AMPLE_SECOND.permits;
const AMPLE_MINUTE: u64 = Limit::AMPLE_MINUTE.permits;
const ONE_WINDOW: u64 = Limit::ONE_WINDOW.permits;
const STEADY: u64 = Limit::STEADY.permits;

limited! {
    [async fn counter](per = "minute", limit = AMPLE_MINUTE);
    [async fn log](per = "second", limit = AMPLE_SECOND);
    [async fn leased_counter](per = "minute", limit = AMPLE_MINUTE, lease = true);
    [async fn leased_log](per = "second", limit = AMPLE_SECOND, lease = true);
    [async fn leased_minute_log](
        per = "minute", limit = AMPLE_MINUTE, lease = true, algorithm = "sliding_log"
    );

    [fn blocking_counter](per = "minute", limit = AMPLE_MINUTE);
    [fn blocking_log](per = "second", limit = AMPLE_SECOND);
    [fn blocking_bucket](per = "second", limit = AMPLE_SECOND, algorithm = "token_bucket");

    [async fn one_a_second](per = "second", limit = 1, algorithm = "counter");
    [async fn five_a_second](per = "second", limit = Limit::FIVE_A_SECOND.permits);
    [async fn million_a_second](per = "second", limit = 1_000_000);
    [async fn waiting](per = "second", limit = Limit::WAITED_FOR.permits, wait = "1 min");
    [async fn waiting_briefly](per = "20ms", limit = 1_000, wait = "5 min");

    [async fn one_window_counter](per = "minute", limit = ONE_WINDOW, lease = true);
    [async fn one_window_log](
        per = "minute", limit = ONE_WINDOW, lease = true, algorithm = "sliding_log"
    );
    [async fn steady_counter](per = "second", limit = STEADY, lease = true, algorithm = "counter");
    [async fn steady_log](per = "second", limit = STEADY, lease = true);

    [fn outage_share](per = "minute", limit = AMPLE_MINUTE, on_outage = "share");
    [fn outage_local](per = "minute", limit = AMPLE_MINUTE, on_outage = "local");
    [fn outage_allow](per = "minute", limit = AMPLE_MINUTE, on_outage = "allow");
    [fn outage_deny](per = "minute", limit = AMPLE_MINUTE, on_outage = "deny");

    [async fn daily_counter](per = "day", limit = 5, algorithm = "counter");
    [async fn daily_fixed_window](per = "day", limit = 5, algorithm = "fixed_window");
    [async fn daily_log](per = "day", limit = 5, algorithm = "sliding_log");
    [async fn daily_sliding_window](per = "day", limit = 5, algorithm = "sliding_window");
    [async fn daily_bucket](per = "day", limit = 5, algorithm = "token_bucket");
}
