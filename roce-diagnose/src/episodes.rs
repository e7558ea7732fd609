//! Turns each interval's findings into episodes: trouble that starts, lasts and ends.

use std::collections::BTreeMap;
use std::time::Duration;

use roce_model::{Course, Episode, Finding, Kind, Moment, Span, Status};

use crate::detect::incast;

/// Trouble that comes back doubles the calm that it takes to end it, so many times at most.
const MAX_DOUBLINGS: u32 = 5;
/// So many episodes are open at once, and as many ended ones remembered.
const MAX_EPISODES: usize = 1024;

type Key = (&'static Kind, String);

struct Tracked {
    episode: Episode,
    /// The start of the first episode of this kind and subject.
    first_start: f64,
    last_seen: Moment,
    doublings: u32,
}

pub struct Episodes {
    hold: Duration,
    open: BTreeMap<Key, Tracked>,
    /// The latest episode of each kind and subject.
    ended: BTreeMap<Key, Tracked>,
    started: BTreeMap<&'static Kind, u64>,
    /// Findings for which there was no room.
    pub untracked: u64,
}

impl Episodes {
    /// An episode ends after `hold` without its symptom.
    pub fn new(hold: Duration) -> Self {
        Self {
            hold,
            open: BTreeMap::new(),
            ended: BTreeMap::new(),
            started: BTreeMap::new(),
            untracked: 0,
        }
    }

    /// Takes the findings of an interval, and returns the episodes that have started or ended.
    pub fn observe(&mut self, findings: Vec<Finding>, now: Moment) -> Vec<Episode> {
        let mut news = Vec::new();
        for finding in findings {
            if finding.status > Status::Warn {
                continue;
            }
            let key = (finding.kind, finding.subject.clone());
            if let Some(tracked) = self.open.get_mut(&key) {
                tracked.last_seen = now;
                if is_worse(&finding, &tracked.episode.peak) {
                    tracked.episode.peak = finding;
                }
            } else if self.open.len() < MAX_EPISODES {
                let start = finding.start.unwrap_or(now.wall);
                let episode = Episode { peak: finding, start, end: None };
                news.push(episode.clone());
                self.start(key, episode, now);
            } else {
                self.untracked += 1;
            }
        }
        news.extend(self.end_calm_ones(now));
        news
    }

    fn start(&mut self, key: Key, episode: Episode, now: Moment) {
        let longest_hold = self.hold * (1 << MAX_DOUBLINGS);
        let earlier = self.ended.remove(&key);
        let first_start = earlier.as_ref().map_or(episode.start, |earlier| earlier.first_start);
        let doublings = match earlier {
            Some(earlier) if now.monotonic - earlier.last_seen.monotonic <= longest_hold => {
                MAX_DOUBLINGS.min(earlier.doublings + 1)
            }
            _ => 0,
        };
        *self.started.entry(key.0).or_default() += 1;
        self.open.insert(key, Tracked { episode, first_start, last_seen: now, doublings });
    }

    fn end_calm_ones(&mut self, now: Moment) -> Vec<Episode> {
        let is_calm = |_: &Key, tracked: &mut Tracked| {
            now.monotonic - tracked.last_seen.monotonic >= self.hold * (1 << tracked.doublings)
        };
        let mut ended = Vec::new();
        for (key, mut tracked) in self.open.extract_if(.., is_calm) {
            tracked.episode.end = Some(tracked.last_seen.wall.max(tracked.episode.start));
            ended.push(tracked.episode.clone());
            self.ended.insert(key, tracked);
        }
        if self.ended.len() > MAX_EPISODES {
            let mut by_age: Vec<_> = std::mem::take(&mut self.ended).into_iter().collect();
            by_age.sort_by_key(|(_, tracked)| tracked.last_seen.monotonic);
            self.ended = by_age.into_iter().rev().take(MAX_EPISODES).collect();
        }
        ended
    }

    pub fn open(&self) -> impl Iterator<Item = &Episode> {
        self.open.values().map(|tracked| &tracked.episode)
    }

    /// The open episodes, and the latest ended one of each other kind and subject.
    pub fn latest(&self) -> impl Iterator<Item = &Episode> {
        self.open().chain(self.ended.values().map(|tracked| &tracked.episode))
    }

    /// Completes the findings of a whole run with what its intervals have shown.
    pub fn complete(&self, findings: &mut Vec<Finding>) {
        // Totals cannot tell that senders sent at the same time.
        findings.retain(|finding| finding.kind != incast::KIND);
        let mut unlisted: BTreeMap<&Key, &Tracked> = self.open.iter().chain(&self.ended).collect();
        for finding in findings.iter_mut() {
            if let Some(tracked) = unlisted.remove(&(finding.kind, finding.subject.clone())) {
                finding.start = Some(tracked.first_start);
                finding.end = Some(tracked.last_seen.wall);
            }
        }
        // Totals average a burst away, so one that they missed is reported from its worst interval.
        for tracked in unlisted.into_values() {
            let peak = &tracked.episode.peak;
            if peak.kind.course == Course::Bursts {
                let message = format!("in its worst interval, {}", peak.message);
                let span = Span { start: tracked.first_start, end: tracked.last_seen.wall };
                findings.push(Finding { message, ..peak.clone() }.during(Some(span)));
            }
        }
    }

    /// How many of each kind have started.
    pub fn started(&self) -> &BTreeMap<&'static Kind, u64> {
        &self.started
    }
}

fn is_worse(finding: &Finding, peak: &Finding) -> bool {
    finding.status < peak.status
        || (finding.status == peak.status && finding.strength > peak.strength)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::{congestion, loss};

    const SECOND: Duration = Duration::from_secs(1);

    /// The news of `seconds` intervals, in each of which congestion has the given strength.
    fn news(seconds: u64, strength: impl Fn(u64) -> u64) -> Vec<Episode> {
        let mut episodes = Episodes::new(10 * SECOND);
        let mut news = Vec::new();
        for second in 1..=seconds {
            let finding = Finding::new(congestion::KIND, Status::Warn, "10.0.0.9", "");
            let now = Moment { monotonic: Duration::from_secs(second), wall: second as f64 };
            let mut findings =
                vec![finding.strength(strength(second)).during(Some(now.back(SECOND)))];
            findings.retain(|finding| finding.strength > 0);
            news.extend(episodes.observe(findings, now));
        }
        news
    }

    #[test]
    fn an_episode_spans_its_intervals_and_keeps_its_peak() {
        let news = news(60, |second| match second {
            5 | 12 => 3,
            7 => 90,
            _ => 0,
        });
        let told: Vec<_> = news.iter().map(|one| (one.start, one.end, one.peak.strength)).collect();
        assert_eq!(told, [(4.0, None, 3), (4.0, Some(12.0), 90)]);
    }

    #[test]
    fn periodic_trouble_does_not_flap() {
        for period in 1..=320 {
            let news = news(20 * period, |second| u64::from(second % period == 0));
            let starts = news.iter().filter(|episode| episode.end.is_none()).count();
            assert!((1..=6).contains(&starts), "{starts} episodes with a period of {period} s");
        }
    }

    #[test]
    fn any_number_of_subjects_takes_bounded_room() {
        let mut episodes = Episodes::new(SECOND);
        for round in 0..6 {
            let finding = |at| Finding::new(loss::KIND, Status::Fail, format!("{round} {at}"), "");
            let now = Moment { monotonic: round * 2 * SECOND, wall: 0.0 };
            episodes.observe((0..2000).map(finding).collect(), now);
            assert!(episodes.latest().count() <= 2 * MAX_EPISODES);
        }
        assert!(episodes.untracked > 0);
    }
}
