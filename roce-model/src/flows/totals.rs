//! Totals by interface, direction, class and DSCP, and their sum.

use std::sync::Arc;

use roce_common::key::Direction;
use roce_common::packet::Class;
use serde::Serialize;

use super::sflow::SflowReport;
use super::{Counts, Flow, Origin, SourceKind, psn};
use crate::policy::Dscp;

/// The counts of one combination of interface, direction, protocol and DSCP.
#[derive(Clone, Debug)]
pub struct Total {
    pub origin: Arc<Origin>,
    pub direction: Option<Direction>,
    pub class: Class,
    pub dscp: Option<Dscp>,
    pub counts: Counts,
}

impl Total {
    pub fn protocol(&self) -> &'static str {
        match self.class {
            Class::Roce => "roce",
            Class::Cnp => "cnp",
            Class::Tcp => "tcp",
            Class::RoceV1 => "rocev1",
            Class::Malformed => "malformed",
            Class::TooDeep | Class::Cut => "unparsed",
            Class::Other => "other",
        }
    }
}

/// A sighting of a flow, and which of its counts are taken from another place that saw it too.
#[derive(Clone, Copy, Debug)]
pub struct Repeat {
    /// Its position among the flows.
    pub at: usize,
    pub packets: Option<Overlap>,
    pub ce: Option<Overlap>,
    pub mismarked: Option<Overlap>,
}

/// The part of a sighting that is counted elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    /// The position of the sighting that has most of it.
    pub original: usize,
    /// From 0 to 1.
    pub share: f64,
    /// Its PSNs, unless it is the whole.
    pub psns: Option<psn::Range>,
}

impl Overlap {
    pub fn whole(original: usize) -> Self {
        Self { original, share: 1.0, psns: None }
    }

    /// Its part of the sighting's `count`, which is taken to be spread evenly.
    pub fn of(overlap: Option<Self>, count: u64) -> u64 {
        overlap.map_or(0, |overlap| (count as f64 * overlap.share).round() as u64)
    }
}

/// Packets whose payload a switch has cut off, in place of dropping them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trimmed {
    /// They count in their flows.
    pub mrc: u64,
    /// Other RoCE that looks so. Its receiver discards it, and it counts as malformed.
    pub other: u64,
}

impl Trimmed {
    pub fn absorb(&mut self, more: Self) {
        self.mrc += more.mrc;
        self.other += more.other;
    }
}

/// Everything that a source counted, including packets that are in no flow.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub cells: Vec<Total>,
    /// What the cells of several places have in common.
    pub repeated: Summary,
    /// RoCE and TCP packets that found no room in the flow table.
    pub untracked: u64,
    /// sFlow datagrams that could not be read to their end.
    pub bad_datagrams: u64,
    pub sflow: SflowReport,
    /// Packets whose slot the index had no room to list. They are counted all the same.
    pub unindexed: u64,
    pub rewrite_failures: u64,
    /// Those of the other packets that are a tunnel's, and were not looked into.
    pub unread_tunnels: u64,
    /// The BPF programs do not tell these from other malformed packets.
    pub trimmed: Trimmed,
    /// The packets of every flow that a live source has reported.
    pub listed: u64,
    /// `None` where sFlow is not being received.
    pub received_datagrams: Option<u64>,
}

/// `packets` is the sum of RoCE, TCP, other and malformed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub packets: u64,
    pub bytes: u64,
    pub roce_packets: u64,
    pub tcp_packets: u64,
    pub other_packets: u64,
    pub malformed: u64,
    pub ce: u64,
    pub cnp: u64,
    pub mismarked: u64,
    pub rewritten: u64,
    pub dropped: u64,
    pub untracked_packets: u64,
    /// The next three are part of `other_packets`.
    pub rocev1_packets: u64,
    pub too_deep_packets: u64,
    pub cut_packets: u64,
    /// How many of `packets` are sFlow samples, each of which stands for many.
    pub sampled_packets: u64,
    /// Further sightings of packets, which are in none of the other counts.
    pub repeated_packets: u64,
    /// MRC's, at all places. Only [`Totals::summary_of_traffic`] has them, where they can be told.
    pub trimmed_packets: Option<u64>,
}

impl Totals {
    /// Adds those of another source.
    pub fn absorb(&mut self, other: Self) {
        self.cells.extend(other.cells);
        self.untracked += other.untracked;
        // No command has two sources of captures.
        if other.repeated != Summary::default() {
            self.repeated = other.repeated;
        }
        self.unread_tunnels += other.unread_tunnels;
        self.trimmed.absorb(other.trimmed);
        self.bad_datagrams += other.bad_datagrams;
        self.unindexed += other.unindexed;
        self.rewrite_failures += other.rewrite_failures;
        self.listed += other.listed;
        self.received_datagrams = self.received_datagrams.or(other.received_datagrams);
        // No command has two sources of sFlow.
        if !other.sflow.deliveries.is_empty() {
            self.sflow = other.sflow;
        }
    }

    /// The packets of flows that had expired before this process looked.
    pub fn expired_packets(&self) -> u64 {
        let summary = self.summary();
        (summary.roce_packets + summary.tcp_packets).saturating_sub(self.listed + self.untracked)
    }

    pub fn sum(&self, keep: impl Fn(&Total) -> bool) -> Counts {
        self.cells.iter().filter(|total| keep(total)).map(|total| total.counts).sum()
    }

    pub fn note_repeat(&mut self, flow: &Flow, repeat: Repeat) {
        let (counts, sum) = (flow.counts(), &mut self.repeated);
        let repeated = |count| Overlap::of(repeat.packets, count);
        *if flow.is_roce() { &mut sum.roce_packets } else { &mut sum.tcp_packets } +=
            repeated(counts.packets());
        sum.packets += repeated(counts.packets());
        sum.bytes += repeated(counts.bytes());
        sum.cnp += repeated(flow.carried().map_or(0, |carried| carried.cnp));
        sum.ce += Overlap::of(repeat.ce, counts.ce());
        sum.mismarked += Overlap::of(repeat.mismarked, counts.mismarked());
    }

    /// With each packet once, however many places saw it.
    pub fn summary_of_traffic(&self) -> Summary {
        let (all, repeated) = (self.summary(), &self.repeated);
        let once = |count: fn(&Summary) -> u64| count(&all).saturating_sub(count(repeated));
        let may_be_trimmed = |total: &Total| {
            total.origin.source == SourceKind::Bpf && total.class == Class::Malformed
        };
        let hides_trimmed = self.sum(may_be_trimmed).packets() > 0;
        Summary {
            packets: once(|it| it.packets),
            bytes: once(|it| it.bytes),
            roce_packets: once(|it| it.roce_packets),
            tcp_packets: once(|it| it.tcp_packets),
            ce: once(|it| it.ce),
            cnp: once(|it| it.cnp),
            mismarked: once(|it| it.mismarked),
            repeated_packets: repeated.packets,
            trimmed_packets: (!hides_trimmed).then_some(self.trimmed.mrc),
            ..all
        }
    }

    /// The sum of all places.
    pub fn summary(&self) -> Summary {
        let all = self.sum(|_| true);
        let of = |classes: &[Class]| self.sum(|total| classes.contains(&total.class)).packets();
        Summary {
            packets: all.packets(),
            bytes: all.bytes(),
            roce_packets: of(&[Class::Roce, Class::Cnp]),
            tcp_packets: of(&[Class::Tcp]),
            other_packets: of(&[Class::Other, Class::RoceV1, Class::TooDeep, Class::Cut]),
            malformed: of(&[Class::Malformed]),
            ce: self.sum(|total| total.class != Class::Malformed).ce(),
            cnp: of(&[Class::Cnp]),
            mismarked: all.mismarked(),
            rewritten: all.rewritten(),
            dropped: all.dropped(),
            untracked_packets: self.untracked,
            rocev1_packets: of(&[Class::RoceV1]),
            too_deep_packets: of(&[Class::TooDeep]),
            cut_packets: of(&[Class::Cut]),
            sampled_packets: self.sum(|total| total.origin.source == SourceKind::Sflow).packets(),
            repeated_packets: 0,
            trimmed_packets: None,
        }
    }

    /// Sorts the cells and merges those that are shown alike.
    pub fn tidy(&mut self) {
        let place =
            |total: &Total| (total.origin.clone(), total.direction, total.class, total.dscp);
        self.cells.retain(|total| total.counts.packets() > 0);
        self.cells.sort_by_key(place);
        self.cells.dedup_by(|next, kept| {
            let is_same = place(next) == place(kept);
            if is_same {
                kept.counts += next.counts;
            }
            is_same
        });
    }
}
