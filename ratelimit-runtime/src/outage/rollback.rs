//! Sliding budgets, when the store goes back to an older copy.
//!
//! Their usage falls by itself, so once anything has written to the copy, its key cannot show that it
//! lacks calls. The sync can. But answers may come sooner than that, so after a break in the way to
//! the store, each record keeps what it had heard until the next sync.

use std::sync::atomic::Ordering;

use super::Outage;
use super::fall::Fall;
use super::heard::Heard;
use super::record::Record;
use crate::model::operation::Answer;
use crate::model::time::Micros;
use crate::store::bounded::Entry;

impl Outage {
    pub fn note_break(&self, now: Micros) {
        self.broken_at.fetch_max(now.0, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_after_break(&self) -> bool {
        self.broken_at.load(Ordering::Relaxed) > 0
    }

    /// The store has gone back to a copy from its time `moment`, or from up to a second later.
    pub fn note_rollback(&self, moment: Micros, now: Micros) {
        let mut behind = Vec::new();
        self.each_sliding(|record| {
            if self.restoring.trusts(record.heard.received, now) {
                record.note_rollback(moment);
                behind.extend(record.claim_place_in_queue().then_some(record.budget().id));
            }
        });
        behind.into_iter().for_each(|id| self.enqueue(id));
    }

    /// A sync that was `sent` then has been answered, and has told of any rollback before it.
    pub fn note_synced(&self, sent: Micros) {
        let mend = |broken_at: u64| (1..sent.0).contains(&broken_at).then_some(0);
        let order = Ordering::Relaxed;
        if self.broken_at.fetch_update(order, order, mend).is_ok() {
            self.each_sliding(|record| record.before_break = None);
        }
    }

    fn each_sliding(&self, mut visit: impl FnMut(&mut Record)) {
        for mut shard in self.records.each_shard() {
            let records = shard.entries.iter_mut();
            (records.filter(|record| record.charge.rule.is_sliding())).for_each(|one| visit(one));
        }
    }
}

impl Record {
    /// It keeps the highest usage, since one break may follow another.
    #[cold]
    pub(super) fn keep_what_was_heard(&mut self) {
        let kept = self.before_break.as_ref().map_or(0, |before| before.used);
        if self.heard.used > kept && self.charge.rule.is_long() {
            self.before_break = Some(Box::new(self.heard.clone()));
        }
    }

    /// Puts what this process has spent since on top, as the store cannot tell that from what it lost.
    #[inline]
    pub(super) fn add_to_what_was_heard(&mut self, answer: &Answer, spent: u64) {
        if let Some(before) = &mut self.before_break
            && before.at < answer.at
        {
            before.used = before.used.saturating_add(spent);
        }
    }

    fn note_rollback(&mut self, moment: Micros) {
        // The copy lacks nothing unless the newest call came after it.
        let per = self.charge.rule.per;
        let is_newer = |heard: &Heard| heard.at.min(heard.ends - per) > moment;
        // A copy of another generation shows by itself that it is one.
        if let Some(before) = self.before_break.take()
            && is_newer(&before)
            && before.generation == self.heard.generation
            && (self.fall.as_ref()).is_none_or(|fall| fall.before.at > before.at)
        {
            self.fall = Some(Fall::since(*before));
        }
        let before = self.fall.as_mut().map(|fall| &mut fall.before);
        for heard in before.into_iter().chain([&mut self.heard]) {
            heard.is_rolled_back |= is_newer(heard);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::key::{Budget, Subject};
    use crate::model::operation::{Action, Charge};
    use crate::{Algorithm, Quota};

    #[test]
    fn a_check_that_was_sent_before_the_rollback_was_known_settles_nothing() {
        let quota = Quota::per_hour(1_000).algorithm(Algorithm::SlidingLog);
        let rule = quota.rule().unwrap().unwrap();
        let charge = Charge::new(Budget::new("test", &Subject::of(0), &rule, false), rule, 0);
        let second = |number: u64| Micros::from_millis(number * 1_000);
        let hear = |record: &mut Record, action, used, at| {
            let answer = Answer {
                used,
                at,
                reset_after: rule.per,
                ..Answer::default()
            };
            record.hear(action, &charge, &answer, at, at, true);
        };

        let mut record = Record::new(&charge);
        hear(&mut record, Action::Peek, 510, second(10));
        let (check, _) = record.check(true, second(11))[0];
        record.keep_what_was_heard();
        hear(&mut record, Action::Peek, 120, second(12));
        record.note_rollback(second(5));
        hear(&mut record, check, 120, second(13));

        let (restore, usage) = record.next_to_send(true, second(14))[0];
        assert_eq!(usage.cost, 510);
        hear(&mut record, restore, 510, second(15));
        assert!(!record.is_behind());
    }
}
