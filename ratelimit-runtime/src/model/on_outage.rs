//! The outage policies that a user chooses from.

/// What decides a call while Redis does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnOutage {
    /// Each process enforces the quota alone, divided by
    /// [`Config::instances`](crate::Config::instances).
    #[default]
    Local,
    /// Each process admits its part of what it last knew to be left, and charges that to Redis when
    /// Redis returns. It is for quotas that cost money.
    ///
    /// The part is what was left, or the whole limit if the process has not seen the budget, divided
    /// by the number of processes and rounded up. That number is of those that were live when Redis
    /// was last heard, and at least [`Config::instances`](crate::Config::instances). A call beyond
    /// the part is [`Unavailable`](crate::ErrorKind::Unavailable), and one beyond all that was left
    /// is [`Exceeded`](crate::ErrorKind::Exceeded).
    Share,
    /// Every call passes.
    Allow,
    /// Every call is refused with [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable).
    Deny,
}
