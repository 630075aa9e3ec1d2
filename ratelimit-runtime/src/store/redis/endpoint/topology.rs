//! What can be behind one address, and what a script may hold there.

use std::fmt;

use crate::model::key::Budget;
use crate::model::operation::Charge;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    /// The address is that of one node, which names the others.
    Cluster,
    Slots,
    Tags,
    Keys,
}

impl Topology {
    pub fn shares_script(self, first: &Budget, second: &Budget) -> bool {
        match self {
            Self::Single => true,
            Self::Cluster | Self::Slots | Self::Tags => first.shares_hash_tag(second),
            Self::Keys => first == second,
        }
    }

    pub fn fits_one_script<'a>(self, mut charges: impl Iterator<Item = &'a Charge>) -> bool {
        (charges.next()).is_none_or(|first| {
            charges.all(|other| self.shares_script(&first.budget, &other.budget))
        })
    }

    /// Whether one connection leads to several servers, which can fail apart.
    pub fn has_shards(self) -> bool {
        self == Self::Slots || self.is_proxy()
    }

    /// A proxy may hang up on a command that has no key.
    pub fn is_proxy(self) -> bool {
        matches!(self, Self::Tags | Self::Keys)
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Single => "one server",
            Self::Cluster => "a Cluster",
            Self::Slots => "an endpoint that keeps a script to one slot",
            Self::Tags => "a proxy that shards by hash tag",
            Self::Keys => "a proxy that shards by the whole key",
        })
    }
}
