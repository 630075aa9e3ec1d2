//! Jobs in one line for each limit. The lines take turns, and the longest gives way when room ends.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::store::redis::job::{Job, LineId};

/// Emptied lines are kept for their memory, up to this many.
const SPARE_LINES: usize = 4;

/// Its lengths are in calls, so a group counts for as many as have joined it.
#[derive(Default)]
pub(super) struct Fair {
    /// An empty one is removed when its turn comes.
    lines: HashMap<LineId, Line>,
    turns: VecDeque<LineId>,
    spare: Vec<Line>,
    len: usize,
}

#[derive(Default)]
struct Line {
    /// In the order of arrival.
    jobs: VecDeque<Job>,
    len: usize,
}

impl Fair {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn len_of(&self, id: LineId) -> usize {
        self.lines.get(&id).map_or(0, |line| line.len)
    }

    /// Returns the jobs for which there is no room: the newest of longer lines, or this one. A limit
    /// with nothing waiting always has room for one.
    pub fn push(&mut self, job: Job, capacity: usize) -> Vec<Job> {
        let (mut refused, target) = (Vec::new(), capacity.max(self.len));
        while self.len + job.size > target {
            let own = self.len_of(job.line);
            let longest = (own <= self.len / 2)
                .then(|| self.lines.values_mut().max_by_key(|line| line.len))
                .flatten()
                .filter(|line| line.len > own + job.size);
            match longest.and_then(|line| Some((line.jobs.pop_back()?, line))) {
                Some((newest, line)) => {
                    line.len -= newest.size;
                    self.len -= newest.size;
                    refused.push(newest);
                }
                None if own == 0 => break,
                None => {
                    refused.push(job);
                    return refused;
                }
            }
        }
        self.insert(job);
        refused
    }

    /// Puts a job in its place by the order of arrival, whether or not there is room.
    pub fn insert(&mut self, job: Job) {
        let Line { jobs, len } = self.lines.entry(job.line).or_insert_with(|| {
            self.turns.push_back(job.line);
            self.spare.pop().unwrap_or_default()
        });
        *len += job.size;
        self.len += job.size;
        if jobs.back().is_none_or(|last| last.number <= job.number) {
            jobs.push_back(job);
        } else {
            jobs.insert(jobs.partition_point(|other| other.number < job.number), job);
        }
    }

    /// Gives the next line its turn, and shows its first job.
    pub fn next_turn(&mut self) -> Option<&Job> {
        loop {
            let id = self.turns.pop_front()?;
            if self.len_of(id) > 0 {
                self.turns.push_back(id);
                return self.lines.get(&id)?.jobs.front();
            }
            self.spare.extend(self.lines.remove(&id));
            self.spare.truncate(SPARE_LINES);
        }
    }

    pub fn pop(&mut self, id: LineId) -> Option<Job> {
        let line = self.lines.get_mut(&id)?;
        let job = line.jobs.pop_front()?;
        line.len -= job.size;
        self.len -= job.size;
        Some(job)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Job> + use<> {
        std::mem::take(self)
            .lines
            .into_values()
            .flat_map(|line| line.jobs)
    }

    /// Shows every job to `visit`, and removes those that it answers.
    pub fn sweep(&mut self, mut visit: impl FnMut(&mut Job)) {
        for Line { jobs, len } in self.lines.values_mut() {
            let mut answered = 0;
            for job in &mut *jobs {
                visit(job);
                answered += if job.is_answered() { job.size } else { 0 };
            }
            *len -= answered;
            self.len -= answered;
            // They are nearly always the oldest, and then no other job has to move.
            while jobs.front().is_some_and(Job::is_answered) {
                answered -= jobs.pop_front().map_or(0, |job| job.size);
            }
            if answered > 0 {
                jobs.retain(|job| !job.is_answered());
            }
        }
    }
}
