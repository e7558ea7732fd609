//! Choosing and ordering the flows to show.

use std::cmp::{Ordering, Reverse};

use ipnet::IpNet;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::Flow;
use crate::Metric;
use crate::host::QueuePair;

/// The protocols that flows can be filtered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, IntoStaticStr, EnumMessage)]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Roce,
    Tcp,
}

/// A flow must pass each part; an empty list passes all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub addresses: Vec<IpNet>,
    pub queue_pairs: Vec<u32>,
    pub protocol: Option<Protocol>,
    pub only_problems: bool,
}

impl Filter {
    pub fn admits(&self, flow: &Flow) -> bool {
        let has_address = |net: &IpNet| {
            let (src, dst) = flow.hosts();
            net.contains(&src) || net.contains(&dst)
        };
        let has_qp =
            |&qp: &u32| flow.dest_qp() == Some(qp) || flow.peer.is_some_and(|peer| peer.qp == qp);
        (self.addresses.is_empty() || self.addresses.iter().any(has_address))
            && (self.queue_pairs.is_empty() || self.queue_pairs.iter().any(has_qp))
            && self.protocol.is_none_or(|protocol| (protocol == Protocol::Roce) == flow.is_roce())
            && (!self.only_problems || flow.trouble() > 0)
    }

    /// The same for a queue pair as one flow. `is_mismarked` is the policy's word on it.
    pub fn admits_queue_pair(&self, qp: &QueuePair, is_mismarked: bool) -> bool {
        let has_address = |net: &IpNet| qp.peer.is_some_and(|peer| net.contains(&peer));
        let has_qp = |&number: &u32| qp.qp == number || qp.peer_qp == Some(number);
        (self.addresses.is_empty() || self.addresses.iter().any(has_address))
            && (self.queue_pairs.is_empty() || self.queue_pairs.iter().any(has_qp))
            && self.protocol != Some(Protocol::Tcp)
            && (!self.only_problems || SortKey::Trouble.weight_of_queue_pair(qp, is_mismarked) > 0)
    }
}

/// What flows can be sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, VariantArray, IntoStaticStr, EnumMessage)]
#[strum(serialize_all = "lowercase")]
pub enum SortKey {
    /// Loss first, then congestion, then wrong marking
    #[default]
    Trouble,
    Rate,
    Bytes,
    Packets,
    Ce,
    /// CNPs that came back against the flow
    Cnp,
    /// NAKs and retransmissions
    Loss,
    Mismarked,
    Address,
}

impl SortKey {
    fn weight(self, flow: &Flow) -> u64 {
        let (counts, received) = (flow.counts(), flow.received().unwrap_or_default());
        match self {
            Self::Trouble => flow.trouble(),
            Self::Rate => flow.rates().map_or(0, |rates| rates.bits as u64),
            Self::Bytes => counts.bytes(),
            Self::Packets => counts.packets(),
            Self::Ce => counts.ce(),
            Self::Cnp => received.cnp,
            Self::Loss => received.nak.saturating_add(flow.resent().unwrap_or(0)),
            Self::Mismarked => flow.mismarked().unwrap_or(0),
            Self::Address => 0,
        }
    }

    /// Signs of trouble weigh as in [`Flow::trouble`], and a queue pair that is stuck goes first.
    fn weight_of_queue_pair(self, qp: &QueuePair, is_mismarked: bool) -> u64 {
        let lost = qp.estimate(&[Metric::NakReceived, Metric::AckTimeouts, Metric::OutOfSequence]);
        let slowed = qp.estimate(&[Metric::CeReceived, Metric::CnpHandled]);
        match self {
            Self::Trouble if qp.activity.is_stuck == Some(true) => u64::MAX,
            Self::Trouble => {
                let weighted = lost.saturating_mul(100).saturating_add(slowed.saturating_mul(10));
                weighted.saturating_add(is_mismarked.into())
            }
            Self::Ce => qp.estimate(&[Metric::CeReceived]),
            Self::Cnp => qp.estimate(&[Metric::CnpHandled]),
            Self::Loss => lost,
            Self::Mismarked => is_mismarked.into(),
            Self::Rate | Self::Bytes | Self::Packets | Self::Address => 0,
        }
    }

    /// Puts queue pairs in this order, each with whether it is mismarked. Ties go by rate.
    pub fn sort_queue_pairs(self, queue_pairs: &mut [(&QueuePair, bool)]) {
        if self == Self::Address {
            return queue_pairs.sort_by_key(|(qp, _)| (qp.peer, qp.peer_qp));
        }
        queue_pairs.sort_by_cached_key(|&(qp, is_mismarked)| {
            Reverse((self.weight_of_queue_pair(qp, is_mismarked), qp.busyness()))
        });
    }

    /// The first `limit` of `flows` in this order. Ties go by size, and then by address.
    pub fn top<'a>(self, flows: impl IntoIterator<Item = &'a Flow>, limit: usize) -> Vec<&'a Flow> {
        let size = |flow: &Flow| if self == Self::Address { 0 } else { flow.counts().bytes() };
        let order =
            |(a_rank, a): &((u64, u64), &Flow), (b_rank, b): &((u64, u64), &Flow)| -> Ordering {
                b_rank
                    .cmp(a_rank)
                    .then_with(|| (a.hosts(), a.key.id, a.key).cmp(&(b.hosts(), b.key.id, b.key)))
            };
        let cut = |ranked: &mut Vec<_>| {
            if limit < ranked.len() {
                ranked.select_nth_unstable_by(limit, order);
                ranked.truncate(limit);
            }
        };
        let mut ranked = Vec::new();
        for flow in flows {
            ranked.push(((self.weight(flow), size(flow)), flow));
            // So that a few of a million take no room for all.
            if ranked.len() / 2 > limit {
                cut(&mut ranked);
            }
        }
        cut(&mut ranked);
        ranked.sort_unstable_by(order);
        ranked.into_iter().map(|(_, flow)| flow).collect()
    }
}
