//! Which record the site's program gets next.
//!
//! Starts are paced, as each may page someone. An end undoes its start, so it never waits for the
//! pace, and is never dropped once its start was delivered.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use roce_model::{Episode, Kind};

const STARTS_A_MINUTE: usize = 12;
const MINUTE: Duration = Duration::from_secs(60);
/// As many as can be open at once.
const MOST_WAITING: usize = 1024;

/// An episode's kind, subject and start.
type EpisodeId = (&'static Kind, String, u64);

pub struct EpisodeMessage {
    key: EpisodeId,
    pub is_end: bool,
    pub record: Vec<u8>,
}

impl EpisodeMessage {
    pub fn new(episode: &Episode, record: Vec<u8>) -> Self {
        let key = (episode.peak.kind, episode.peak.subject.clone(), episode.start.to_bits());
        Self { key, is_end: episode.end.is_some(), record }
    }
}

#[derive(Default)]
pub struct EpisodeQueue {
    waiting: VecDeque<EpisodeMessage>,
    /// The episodes whose starts are among `waiting`.
    unstarted: BTreeSet<EpisodeId>,
    /// Those whose starts were delivered, and whose ends are owed.
    started: BTreeSet<EpisodeId>,
    /// When starts were delivered, within the last minute.
    recent: VecDeque<Instant>,
    refused: usize,
}

impl EpisodeQueue {
    pub fn push(&mut self, notice: EpisodeMessage) {
        let is_taken = if notice.is_end {
            self.started.contains(&notice.key) || self.unstarted.contains(&notice.key)
        } else if self.unstarted.len() < MOST_WAITING {
            self.unstarted.insert(notice.key.clone())
        } else {
            self.refused += 1;
            if self.refused.is_power_of_two() {
                log::warn!(
                    "{MOST_WAITING} episodes wait for --on-episode, so it has missed {}",
                    self.refused
                );
            }
            false
        };
        if is_taken {
            self.waiting.push_back(notice);
        }
    }

    /// The oldest record that may be delivered at `now`.
    pub fn pop(&mut self, now: Instant, takes_starts: bool) -> Option<EpisodeMessage> {
        self.recent.retain(|&time| now - time < MINUTE);
        let may_start = takes_starts && self.recent.len() < STARTS_A_MINUTE;
        let is_due = |notice: &EpisodeMessage| {
            if notice.is_end { self.started.contains(&notice.key) } else { may_start }
        };
        let notice = self.waiting.remove(self.waiting.iter().position(is_due)?)?;
        if notice.is_end {
            self.started.remove(&notice.key);
        } else {
            self.unstarted.remove(&notice.key);
            self.started.insert(notice.key.clone());
            self.recent.push_back(now);
        }
        Some(notice)
    }

    /// How many episodes the program has heard nothing of.
    pub fn untold(&self) -> usize {
        self.unstarted.len() + self.refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(number: usize, is_end: bool) -> EpisodeMessage {
        let key = (roce_audit::kinds::UNCONFIRMED, number.to_string(), 0);
        EpisodeMessage { key, is_end, record: Vec::new() }
    }

    #[test]
    fn starts_wait_for_their_turn_and_each_gets_its_end() {
        let (mut queue, first) = (EpisodeQueue::default(), Instant::now());
        for is_end in [false, true] {
            (0..MOST_WAITING + 5).for_each(|number| queue.push(notice(number, is_end)));
        }
        let mut delivered = 0;
        for minute in 0..100 {
            let (mut open, mut starts) = (BTreeSet::new(), 0);
            while let Some(notice) = queue.pop(first + minute * MINUTE, true) {
                starts += usize::from(!notice.is_end);
                assert!(if notice.is_end {
                    open.remove(&notice.key)
                } else {
                    open.insert(notice.key)
                });
            }
            assert!(open.is_empty());
            assert_eq!(starts, STARTS_A_MINUTE.min(MOST_WAITING - delivered));
            delivered += starts;
        }
        assert_eq!((delivered, queue.untold()), (MOST_WAITING, 5));
    }
}
