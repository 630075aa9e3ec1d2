//! The outage policies that a user chooses from.

/// What decides a call while Redis does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnOutage {
    /// Each process enforces the whole quota alone, divided by
    /// [`Config::instances`](crate::Config::instances), and charges nothing afterwards.
    Local,
    /// Each process admits its part of what it last knew to be left, and charges that to Redis when
    /// Redis returns.
    ///
    /// The part is divided by the number of processes that call the limit, and rounded up. On a window
    /// longer than an hour, a process that has not heard of the budget for a minute gets a tenth of
    /// its share of the limit at once, and the rest evenly over the window.
    ///
    /// A call beyond the part is [`Exceeded`](crate::ErrorKind::Exceeded) if it has room again within
    /// a minute, or if nothing was left. Otherwise it is
    /// [`Unavailable`](crate::ErrorKind::Unavailable), and a call that may wait tries again.
    #[default]
    Share,
    /// Every call passes.
    Allow,
    /// Every call is refused with [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable).
    Deny,
}
