//! The RoCE that one host sends to another, and what comes back for it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use roce_common::key::FlowKey;
use roce_model::flows::{Feedback, Flow, Positions, SourceKind};
use roce_model::{Entity, Metric};

use crate::lists::{sum, those};
use crate::oversize;

/// At least one of its two directions has a flow.
pub struct HostPair<'a> {
    pub flows: &'a [&'a Flow],
    back: &'a [&'a Flow],
    /// `None` for the default, which is the usual. There can be a million pairs.
    noted: Option<Box<Noted>>,
}

#[derive(Default, PartialEq)]
struct Noted {
    /// All that came back.
    feedback: Feedback,
    stray_cnps: u64,
    is_sampled: bool,
    hides_cnps: bool,
    /// The flows that a small MTU blocks.
    blocked: BTreeSet<FlowKey>,
}

/// The RoCE flows, with those from one host to another together and in the order that they had.
pub struct ByHosts<'a>(Vec<&'a Flow>);

pub fn by_hosts<'a>(flows: &[&'a Flow]) -> ByHosts<'a> {
    let roce = (0..flows.len()).filter(|&at| flows[at].is_roce());
    let order = Positions::grouped(roce, |at| flows[at].hosts());
    ByHosts(order.into_iter().map(|(_, at)| flows[at as usize]).collect())
}

/// Each path has its way back, though that may have no flows.
pub fn between_hosts<'a>(ByHosts(flows): &'a ByHosts<'a>) -> Vec<HostPair<'a>> {
    let mut ways: Vec<&[&Flow]> = flows.chunk_by(|a, b| a.hosts() == b.hosts()).collect();
    // Where every pair has both ways, the paths then come in order and cost nothing to sort.
    ways.sort_by_cached_key(|flows| flows[0].hosts());
    let hosts = |at: usize| ways[at][0].hosts();
    let mut positions = Positions::default();
    positions.rebuild(ways.len(), hosts);
    let mut paths = Vec::new();
    for &flows in &ways {
        let (src, dst) = flows[0].hosts();
        let back = positions.find(&(dst, src), hosts).map_or(&[][..], |at| ways[at]);
        paths.push(HostPair::new(flows, back));
        if back.is_empty() {
            paths.push(HostPair::new(back, flows));
        }
    }
    paths.sort_unstable_by_key(HostPair::hosts);
    paths
}

impl<'a> HostPair<'a> {
    fn new(flows: &'a [&'a Flow], back: &'a [&'a Flow]) -> Self {
        let blocked = oversize::blocked(flows, back).iter().map(|flow| flow.key).collect();
        let mut noted = Noted { blocked, ..Noted::default() };
        for flow in back {
            let carried = flow.carried().unwrap_or_default();
            noted.feedback = noted.feedback.combine(carried, u64::saturating_add);
            if flow.received().is_none() {
                noted.stray_cnps += carried.cnp;
            }
            noted.is_sampled |= flow.sampling().is_some();
            noted.hides_cnps |= flow.uncounted().cnps;
        }
        Self { flows, back, noted: (noted != Noted::default()).then(|| Box::new(noted)) }
    }

    /// Source and destination.
    pub fn hosts(&self) -> (IpAddr, IpAddr) {
        self.flows.first().map(|flow| flow.hosts()).unwrap_or_else(|| {
            let (dst, src) = self.back[0].hosts();
            (src, dst)
        })
    }

    fn noted<T: Default>(&self, part: impl FnOnce(&Noted) -> T) -> T {
        self.noted.as_deref().map(part).unwrap_or_default()
    }

    /// All that came back; `None` if the way back was not seen.
    pub fn feedback(&self) -> Option<Feedback> {
        (!self.back.is_empty()).then(|| self.noted(|noted| noted.feedback))
    }

    /// The CNPs in it that could not be traced to a flow that was seen.
    pub fn stray_cnps(&self) -> u64 {
        self.noted(|noted| noted.stray_cnps)
    }

    /// Whether the way back was only sampled.
    pub fn is_sampled(&self) -> bool {
        self.noted(|noted| noted.is_sampled)
    }

    /// When a capture last saw anything come back, in nanoseconds; 0 if none did.
    pub fn last_back_ns(&self) -> u64 {
        self.back.iter().filter_map(|flow| Some(flow.timing.as_ref()?.last_ns)).max().unwrap_or(0)
    }

    pub fn entity(&self) -> Entity {
        let (src, dst) = self.hosts();
        Entity::path(src, dst)
    }

    /// What the ports at its ends would count for it. `None` where that is not in view.
    pub fn get(&self, metric: Metric) -> Option<u64> {
        let naks = || self.feedback()?.naks();
        match metric {
            Metric::RxPackets | Metric::TxPackets => Some(sum(self.flows, Flow::packets)),
            Metric::CeReceived if self.flows.iter().any(|flow| flow.uncounted().ce) => None,
            Metric::CeReceived => Some(sum(&self.data_flows(), |flow| flow.counts().ce())),
            Metric::CnpSent | Metric::CnpHandled if self.noted(|noted| noted.hides_cnps) => None,
            Metric::CnpSent | Metric::CnpHandled => Some(self.feedback()?.cnp),
            // Those that were seen are real, even where others may be hidden.
            Metric::NakReceived => {
                self.feedback().map(|back| back.nak).filter(|seen| *seen > 0 || naks().is_some())
            }
            Metric::RnrNakReceived => self
                .feedback()
                .map(|back| back.rnr_nak)
                .filter(|seen| *seen > 0 || naks().is_some()),
            Metric::Retransmits if self.flows.iter().all(|flow| flow.retransmits().is_none()) => {
                None
            }
            Metric::Retransmits => Some(sum(self.flows, |flow| self.resent(flow))),
            _ => None,
        }
    }

    /// Marks on a flow of ACKs alone slow no data.
    pub fn data_flows(&self) -> Vec<&'a Flow> {
        those(self.flows, |flow| !flow.is_feedback_only())
    }

    /// Samples miss most packets, so they cannot show that something is absent.
    pub fn has_samples(&self) -> bool {
        self.is_sampled() || self.flows.iter().any(|flow| flow.sampling().is_some())
    }

    pub fn has_nic_counts(&self) -> bool {
        self.flows.iter().any(|flow| flow.origin.source == SourceKind::Nic)
    }

    /// Whether a small MTU is why the flow resends.
    pub fn is_blocked(&self, flow: &Flow) -> bool {
        self.noted(|noted| noted.blocked.contains(&flow.key))
    }

    pub fn has_blocked(&self) -> bool {
        self.noted(|noted| !noted.blocked.is_empty())
    }

    /// The sequence NAKs against blocked flows.
    pub fn naks_of_blocked(&self) -> u64 {
        let blocked = those(self.flows, |flow| self.is_blocked(flow));
        sum(&blocked, |flow| flow.received().map_or(0, |received| received.nak))
    }

    pub fn got_nak(&self, flow: &Flow) -> bool {
        flow.received().or(self.feedback()).is_some_and(|feedback| feedback.nak > 0)
    }

    /// As [`Flow::reordered`], with the NAKs that could not be traced to a flow.
    pub fn reordered(&self, flow: &Flow) -> u64 {
        if self.got_nak(flow) { 0 } else { flow.reordered() }
    }

    /// How many of the flow's packets were sent again because something was lost.
    pub fn resent(&self, flow: &Flow) -> u64 {
        let is_excused = match flow.received() {
            Some(received) => is_only_not_ready(received.rnr_nak, received.nak),
            None => self.feedback().is_some_and(|feedback| feedback.rnr_nak > 0),
        };
        if is_excused || self.is_blocked(flow) {
            0
        } else {
            flow.retransmits().unwrap_or(0) - self.reordered(flow)
        }
    }
}

/// A sender also resends after an RNR NAK, and nothing was lost then.
pub fn is_only_not_ready(rnr_naks: u64, naks: u64) -> bool {
    rnr_naks > 0 && naks == 0
}
