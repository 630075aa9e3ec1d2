//! A time zone, in four bytes.

/// A hash of an IANA name, so that a quota stays `Copy`, borrows nothing and can be a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Zone(u32);

impl Zone {
    pub const UTC: Self = Self::named("UTC");
    pub const UNKNOWN: &str =
        "the zone is not an IANA name, such as \"America/Los_Angeles\" or \"UTC\"";

    /// FNV-1a, which is simple enough for a constant. Letter case and outer spaces do not count.
    #[inline]
    pub const fn named(name: &str) -> Self {
        let (mut rest, mut hash) = (name.as_bytes().trim_ascii(), 0x811c_9dc5_u32);
        while let [byte, tail @ ..] = rest {
            hash = (hash ^ byte.to_ascii_lowercase() as u32).wrapping_mul(0x0100_0193);
            rest = tail;
        }
        Self(hash)
    }

    #[inline]
    pub fn is_known(self) -> bool {
        self == Self::UTC || self.name().is_some()
    }

    #[cfg(not(feature = "calendar"))]
    pub fn name(self) -> Option<&'static str> {
        None
    }
}

#[cfg(feature = "calendar")]
mod database {
    use foldhash::HashMap;
    use jiff::tz::{TimeZone, TimeZoneDatabase};
    use once_cell::sync::{Lazy, OnceCell};

    use super::Zone;

    type Rules = OnceCell<Option<TimeZone>>;

    /// The bundled zones and not the machine's, so that a fleet agrees. Each is loaded on first use.
    static ZONES: Lazy<HashMap<Zone, (String, Rules)>> = Lazy::new(|| {
        (TimeZoneDatabase::bundled().available())
            .map(|name| {
                (
                    Zone::named(name.as_str()),
                    (name.to_string(), OnceCell::new()),
                )
            })
            .collect()
    });

    impl Zone {
        pub fn name(self) -> Option<&'static str> {
            ZONES.get(&self).map(|(name, _)| name.as_str())
        }

        pub fn rules(self) -> Option<&'static TimeZone> {
            let (name, rules) = ZONES.get(&self)?;
            rules
                .get_or_init(|| TimeZoneDatabase::bundled().get(name).ok())
                .as_ref()
        }
    }

    #[test]
    fn every_zone_has_a_hash_of_its_own_and_loads() {
        let database = TimeZoneDatabase::bundled();
        assert!(ZONES.len() > 500);
        for name in database.available() {
            let zone = Zone::named(&format!(" {} ", name.as_str().to_uppercase()));
            assert_eq!(zone.name(), Some(name.as_str()));
            assert!(zone.rules().is_some(), "{name}");
        }
    }
}
