//! Choosing and ordering the flows to show.

use std::cmp::Ordering;

use ipnet::IpNet;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::Flow;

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
}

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
        let (counts, received) = (&flow.reading.counts, flow.received.unwrap_or_default());
        match self {
            Self::Trouble => flow.trouble(),
            Self::Rate => flow.rates.map_or(0, |rates| rates.bits as u64),
            Self::Bytes => counts.bytes(),
            Self::Packets => counts.packets(),
            Self::Ce => counts.ce(),
            Self::Cnp => received.cnp,
            Self::Loss => received.nak.saturating_add(flow.retransmits().unwrap_or(0)),
            Self::Mismarked => counts.mismarked(),
            Self::Address => 0,
        }
    }

    /// The first `limit` of `flows` in this order. Ties go by size, and then by address.
    pub fn top<'a>(self, flows: impl IntoIterator<Item = &'a Flow>, limit: usize) -> Vec<&'a Flow> {
        let size =
            |flow: &Flow| if self == Self::Address { 0 } else { flow.reading.counts.bytes() };
        let mut ranked: Vec<((u64, u64), &Flow)> =
            flows.into_iter().map(|flow| ((self.weight(flow), size(flow)), flow)).collect();
        let order =
            |(a_rank, a): &((u64, u64), &Flow), (b_rank, b): &((u64, u64), &Flow)| -> Ordering {
                b_rank
                    .cmp(a_rank)
                    .then_with(|| (a.hosts(), a.key.id, a.key).cmp(&(b.hosts(), b.key.id, b.key)))
            };
        if limit < ranked.len() {
            ranked.select_nth_unstable_by(limit, order);
            ranked.truncate(limit);
        }
        ranked.sort_unstable_by(order);
        ranked.into_iter().map(|(_, flow)| flow).collect()
    }
}
