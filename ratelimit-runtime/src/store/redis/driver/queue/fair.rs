//! Jobs in one line for each limit. The lines take turns, and the longest gives way when room ends.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::store::redis::driver::job::{Job, LineId};

/// Emptied lines are kept for their memory, up to this many.
const SPARE_LINES: usize = 4;

#[derive(Default)]
pub(super) struct Fair {
    /// Each is in the order of arrival. An empty one is removed when its turn comes.
    lines: HashMap<LineId, VecDeque<Job>>,
    turns: VecDeque<LineId>,
    spare: Vec<VecDeque<Job>>,
    len: usize,
}

impl Fair {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn len_of(&self, id: LineId) -> usize {
        self.lines.get(&id).map_or(0, VecDeque::len)
    }

    /// Returns the job for which there is no room: this one, or the newest of a longer line. A
    /// limit with nothing waiting always has room for one.
    pub fn push(&mut self, job: Job, capacity: usize) -> Option<Job> {
        let mut displaced = None;
        if self.len >= capacity {
            let own = self.len_of(job.line);
            if own > self.len / 2 {
                return Some(job);
            }
            let longest = self.lines.values_mut().max_by_key(|line| line.len());
            displaced = (longest.filter(|line| line.len() > own + 1)).and_then(VecDeque::pop_back);
            match displaced {
                Some(_) => self.len -= 1,
                None if own > 0 => return Some(job),
                None => {}
            }
        }
        self.insert(job);
        displaced
    }

    /// Puts a job in its place by the order of arrival, whether or not there is room.
    pub fn insert(&mut self, job: Job) {
        let line = self.lines.entry(job.line).or_insert_with(|| {
            self.turns.push_back(job.line);
            self.spare.pop().unwrap_or_default()
        });
        self.len += 1;
        if line.back().is_none_or(|last| last.number <= job.number) {
            line.push_back(job);
        } else {
            line.insert(line.partition_point(|other| other.number < job.number), job);
        }
    }

    /// Gives the next line its turn, and shows its first job.
    pub fn next_turn(&mut self) -> Option<&Job> {
        loop {
            let id = self.turns.pop_front()?;
            if self.len_of(id) > 0 {
                self.turns.push_back(id);
                return self.lines.get(&id)?.front();
            }
            self.spare.extend(self.lines.remove(&id));
            self.spare.truncate(SPARE_LINES);
        }
    }

    pub fn pop(&mut self, id: LineId) -> Option<Job> {
        let job = self.lines.get_mut(&id)?.pop_front()?;
        self.len -= 1;
        Some(job)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Job> + use<> {
        std::mem::take(self).lines.into_values().flatten()
    }

    /// Shows every job to `visit`, and removes those that it answers.
    pub fn sweep(&mut self, mut visit: impl FnMut(&mut Job)) {
        for line in self.lines.values_mut() {
            let mut answered = 0;
            for job in &mut *line {
                visit(job);
                answered += usize::from(job.is_answered());
            }
            self.len -= answered;
            // They are nearly always the oldest, and then no other job has to move.
            while line.front().is_some_and(Job::is_answered) {
                line.pop_front();
                answered -= 1;
            }
            if answered > 0 {
                line.retain(|job| !job.is_answered());
            }
        }
    }
}
