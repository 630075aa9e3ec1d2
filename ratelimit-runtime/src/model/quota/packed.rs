//! What callers can see of a rule, in two words.

use std::time::Duration;

use super::Rule;

/// A count needs 40 bits and a sign, which keeps the `u64::MAX` of an unlimited quota.
const SPARE_BITS: u32 = 23;
const SPARE: u64 = (1 << SPARE_BITS) - 1;

const _: () = assert!(ratelimit_quota::MAX_LIMIT < 1 << (63 - SPARE_BITS));

/// The limit and the capacity. Their spare bits hold the window, and whether it is a calendar's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PackedRule([u64; 2]);

impl PackedRule {
    #[inline(always)]
    pub fn new(rule: &Rule) -> Self {
        let millis = if rule.is_slots() {
            0
        } else {
            rule.per.millis()
        };
        let window = millis << 1 | u64::from(rule.is_calendar());
        Self([
            rule.limit << SPARE_BITS | window & SPARE,
            rule.capacity << SPARE_BITS | window >> SPARE_BITS,
        ])
    }

    pub fn limit(self) -> u64 {
        (self.0[0] as i64 >> SPARE_BITS) as u64
    }

    pub fn capacity(self) -> u64 {
        (self.0[1] as i64 >> SPARE_BITS) as u64
    }

    pub fn window(self) -> Duration {
        let [low, high] = self.0.map(|word| word & SPARE);
        Duration::from_millis((high << SPARE_BITS | low) >> 1)
    }

    #[cfg(any(test, feature = "_web", feature = "serde"))]
    pub fn is_calendar(self) -> bool {
        self.0[0] & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_of_a_rule_survive_packing() {
        let largest = Rule::parse("1000000000000/366 days").unwrap();
        let smallest = Rule::parse("0/1ms").unwrap();
        let bucket = Rule {
            capacity: 7,
            ..largest
        };
        for rule in [largest, smallest, bucket, Rule::NONE] {
            let packed = PackedRule::new(&rule);
            assert_eq!(
                (packed.limit(), packed.capacity()),
                (rule.limit, rule.capacity)
            );
            assert_eq!(
                (packed.window(), packed.is_calendar()),
                (rule.per.duration(), false)
            );
        }
    }
}
