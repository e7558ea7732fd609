//! Which hosts' ports work together, by what they moved in all of the time. The ranks of a
//! collective send as much as they receive, and as much as each other.

use roce_model::baseline::{Levels, Measure};
use roce_model::timeline::{NodeId, PortId, Timeline};

use super::course;
use crate::thresholds::{SAME_BYTES, SHORTEST_SLICE, STEADY};
use crate::usual;

/// So many ports that send the same bytes are looked at, for each that is asked about.
const MOST_MATES: usize = 256;

struct Rank {
    sent: f64,
    speed: Option<f64>,
    node: NodeId,
}

pub struct Ranks {
    /// By what they send.
    all: Vec<Rank>,
    /// Whether most ports that are in use are ranks.
    are_most: bool,
}

/// The part that a slow port plays among faster ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RankPart {
    /// It sends the same bytes as faster ports, so their job waits for it.
    AmongFaster,
    /// It only sends or only receives, as storage does; or it has a job with others of its speed.
    Apart,
    Alone,
}

impl Ranks {
    pub fn of(timeline: &Timeline) -> Self {
        let means = timeline
            .hosts()
            .filter_map(|host| Some((host, course::mean(&course::blocks(timeline, host))?)));
        let means: Vec<(PortId, Levels)> = means.collect();
        let rank = |(host, levels): &(PortId, Levels)| {
            let node = timeline.ports[*host].node;
            Some(Rank { sent: levels.get(Measure::Sent)?, speed: levels.get(Measure::Speed), node })
        };
        let mut all: Vec<Rank> =
            means.iter().filter(|(_, it)| usual::is_two_way(it)).filter_map(rank).collect();
        all.sort_by(|a, b| a.sent.total_cmp(&b.sent));
        Self { are_most: 2 * all.len() > means.len(), all }
    }

    /// `None` if the hosts run no collectives, or this one is idle.
    pub fn part_of(&self, timeline: &Timeline, host: PortId, speed: f64) -> Option<RankPart> {
        let blocks = course::blocks(timeline, host);
        let own = course::mean(&blocks)?;
        if !self.are_most {
            return None;
        }
        if !usual::is_two_way(&own) {
            return Some(RankPart::Apart);
        }
        // A short time holds a burst more at one port than at the next.
        let seconds: f64 = blocks.iter().map(|block| block.span.seconds()).sum();
        let factor = if seconds >= 5.0 * SHORTEST_SLICE { 1.0 + SAME_BYTES } else { STEADY };
        let sent = own.get(Measure::Sent)?;
        let at = self.all.partition_point(|rank| rank.sent < sent);
        let below = self.all[..at].iter().rev().take_while(|rank| factor * rank.sent >= sent);
        let above = self.all[at..].iter().take_while(|rank| rank.sent <= factor * sent);
        let mates = below.take(MOST_MATES).chain(above.take(MOST_MATES));
        let mates: Vec<&Rank> =
            mates.filter(|rank| rank.node != timeline.ports[host].node).collect();
        if mates.iter().any(|rank| rank.speed > Some((1.0 + SAME_BYTES) * speed)) {
            return Some(RankPart::AmongFaster);
        }
        Some(if mates.is_empty() { RankPart::Alone } else { RankPart::Apart })
    }
}
