//! What a worker process is asked to do, and what it answers. Both travel as JSON.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub contestant: Contestant,
    pub load: Load,
    /// Which of the load's processes this is, from 0.
    pub process: u64,
}

/// A limiter. Those that block are called from threads, the others from Tokio tasks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Contestant {
    Ours(Function),
    Bare(Command),
    BareBlocking(Command),
    BareCluster(Command),
    /// A process for each call, with our defaults or with the bare counter script.
    OneCall {
        is_ours: bool,
    },
    Trypema,
    TrypemaHybrid,
    Governor,
    GovernorBlocking,
    /// An axum server under `wrk`.
    Web(Guard),
    BareSemaphore,
    OursOn(Workload),
}

/// Our control, slots and plans.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Workload {
    /// Every key is blocked in turn.
    Obeying,
    Leased(Steering),
    Denied(Steering),
    /// Each key stands for a process.
    Syncing,
    NewSubjects,
    TakingSlots,
    /// `HELD_SLOTS`, shared out among the keys.
    HoldingSlots,
    WaitingForSlots,
    /// Each limit is called on a thousand subjects.
    ManyLimits,
    /// Two quotas, from a plan or written out.
    Stacked {
        by_plan: bool,
        in_process: bool,
    },
}

/// Whether control is on, and whom the overrides in Redis are for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Steering {
    Off,
    OthersOverridden,
    Overridden,
}

pub const MANY_LIMITS: u64 = 2_000;
pub const HELD_SLOTS: u64 = 100_000;
/// The slots of `Workload::WaitingForSlots`.
pub const CONTESTED_SLOTS: u64 = 10;

/// One of the annotated functions in `worker/ours.rs`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Function {
    Counter,
    Log,
    LeasedCounter,
    LeasedLog,
    LeasedMinuteLog,
    BlockingCounter,
    BlockingLog,
    BlockingBucket,
    /// On the in-process store, whatever the scenario's is.
    InProcessCounter,
    InProcessBucket,
    FiveASecond,
    FiveASecondUnremembered,
    MillionASecond,
    OneWindowCounter,
    OneWindowLog,
    SteadyCounter,
    SteadyLog,
    Waiting,
    WaitingBriefly,
    WaitingTogether,
    BesideAFlood,
    OnAFullLog,
    RefusedAtOnce,
    OutageShare,
    OutageLocal,
    OutageAllow,
    OutageDeny,
    DailyCounter,
    DailyFixedWindow,
    DailyLog,
    DailySlidingWindow,
    DailyBucket,
}

/// What a hand-written limiter sends to Redis for each call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Command {
    CounterScript,
    LogScript,
}

/// What stands in front of the web handler.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Guard {
    Nothing,
    Ours,
    OursLeased,
    TowerGovernor,
    TowerGovernorWithHeaders,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    pub processes: u64,
    /// In each process.
    pub callers: u64,
    pub pacing: Pacing,
    /// What a link between the callers and Redis adds. With zero there is no link.
    pub round_trip: Duration,
    pub keys: u64,
    /// What the peers are configured with. The annotated functions spell out the same.
    pub limit: Limit,
    pub length: Length,
    /// One call in this many is timed, since reading the clock can cost more than a decision.
    pub timed_every: u64,
}

/// When a task makes its next call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Pacing {
    /// As soon as the last is answered.
    BackToBack,
    /// This long after the last is answered.
    Resting(Duration),
    /// At random, this many times a second, whether or not the last has been answered.
    OpenLoop(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Length {
    /// Keys are drawn at random.
    Timed {
        warm_up: Duration,
        measure: Duration,
    },
    /// This many calls in each process, taking the keys in turn.
    Calls(u64),
}

/// Seconds since the Unix epoch, which all the processes of a trial share.
pub fn wall_clock() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limit {
    pub permits: u64,
    pub seconds: u64,
}

impl Limit {
    /// Out of every contestant's reach, and the most that governor can express.
    pub const AMPLE_SECOND: Self = Self::new(1_000_000_000, 1);
    pub const AMPLE_MINUTE: Self = Self::new(60_000_000_000, 60);
    pub const FIVE_A_SECOND: Self = Self::new(5, 1);
    pub const ONE_WINDOW: Self = Self::new(1_200, 60);
    pub const STEADY: Self = Self::new(10_000, 1);
    /// More slots than there are callers. Only the bare semaphore's slots expire.
    pub const AMPLE_SLOTS: Self = Self::new(1_000, 10);
    pub const WAITED_FOR: Self = Self::new(100, 1);

    pub const fn new(permits: u64, seconds: u64) -> Self {
        Self { permits, seconds }
    }

    pub fn per_second(self) -> f64 {
        self.permits as f64 / self.seconds as f64
    }

    /// The most that one key may be granted over `span`: the limit for each window begun.
    pub fn allows_in(self, span: Duration) -> u64 {
        self.permits * (span.as_secs() / self.seconds + 1)
    }
}

/// A line of a worker's output. It sends each once, in this order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    /// Set up, and waiting for a line on its input.
    Ready,
    WarmedUp,
    Measured,
    Finished(Tally),
}

/// What the callers of one process saw.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Calls answered each second, after the warm-up.
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    /// From first to last, the warm-up included, as is `admitted`.
    pub calls: u64,
    pub admitted: u64,
    /// Peak resident bytes above those before the first call.
    pub growth: u64,
    /// Calls that the outage policy decided, where that does not spoil the trial.
    pub by_outage_policy: u64,
    /// User and system time of the process, after the warm-up.
    pub cpu: Duration,
    /// When each call was admitted, in seconds since the Unix epoch. Only resting callers note it.
    pub admitted_at: Vec<f64>,
    /// When each key's block was asked for, on the same clock.
    pub changed_at: Vec<f64>,
    /// For each process, since when it has refused each key.
    pub obeyed_at: Vec<Vec<Option<f64>>>,
    /// For each process, when its calls got their slots and when they gave them up.
    pub holds: Vec<Vec<(f64, f64)>>,
    /// How many of the load's processes, calls or keys Redis knew of at the end.
    pub confirmed: u64,
}

impl Tally {
    /// Adds another process: counts are summed, and the rest is the worse of the two.
    pub fn merge(self, other: Self) -> Self {
        Self {
            rate: self.rate + other.rate,
            p50: self.p50.max(other.p50),
            p99: self.p99.max(other.p99),
            calls: self.calls + other.calls,
            admitted: self.admitted + other.admitted,
            growth: self.growth.max(other.growth),
            by_outage_policy: self.by_outage_policy + other.by_outage_policy,
            cpu: self.cpu + other.cpu,
            admitted_at: [self.admitted_at, other.admitted_at].concat(),
            changed_at: [self.changed_at, other.changed_at].concat(),
            obeyed_at: [self.obeyed_at, other.obeyed_at].concat(),
            holds: [self.holds, other.holds].concat(),
            confirmed: self.confirmed.max(other.confirmed),
        }
    }
}
