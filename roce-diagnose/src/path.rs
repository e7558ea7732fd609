//! The RoCE that one host sends to another, and what comes back for it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use roce_common::key::FlowKey;
use roce_model::flows::{Feedback, Flow, Positions, SourceKind};
use roce_model::{Entity, Metric};

use crate::lists::{sum, those};
use crate::oversize;

pub struct HostPair<'a> {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub flows: Vec<&'a Flow>,
    /// All that came back; `None` if the way back was not seen.
    pub feedback: Option<Feedback>,
    /// The CNPs in it that could not be traced to a flow that was seen.
    pub stray_cnps: u64,
    /// Whether the way back was only sampled.
    pub is_sampled: bool,
    /// When a capture last saw anything come back, in nanoseconds; 0 if none did.
    pub last_back_ns: u64,
    hides_cnps: bool,
    /// The flows that a small MTU blocks.
    blocked: BTreeSet<FlowKey>,
}

pub fn between_hosts<'a>(flows: &[&'a Flow]) -> Vec<HostPair<'a>> {
    let mut paths: Vec<HostPair<'a>> = Vec::new();
    let mut positions = Positions::default();
    for &flow in flows {
        let Some(carried) = flow.carried() else { continue };
        let (src, dst) = flow.hosts();
        // A path and its way back are made together, and lie side by side.
        let at = positions.find(&(src, dst), |at| paths[at].hosts()).unwrap_or_else(|| {
            let first = paths.len();
            paths.extend([HostPair::new(src, dst), HostPair::new(dst, src)]);
            for new in [first + 1, first] {
                positions.insert(new, |at| paths[at].hosts());
            }
            first
        });
        paths[at].flows.push(flow);
        let back = &mut paths[if src == dst { at } else { at ^ 1 }];
        back.feedback =
            Some(back.feedback.unwrap_or_default().combine(carried, u64::saturating_add));
        if flow.received.is_none() {
            back.stray_cnps += carried.cnp;
        }
        back.is_sampled |= flow.sampling.is_some();
        back.hides_cnps |= flow.uncounted.cnps;
        let last_ns = flow.timing.as_ref().map_or(0, |timing| timing.last_ns);
        back.last_back_ns = back.last_back_ns.max(last_ns);
    }
    for at in 0..paths.len() {
        let back = if paths[at].src == paths[at].dst { at } else { at ^ 1 };
        let blocked = oversize::blocked(&paths[at].flows, &paths[back].flows);
        paths[at].blocked = blocked.iter().map(|flow| flow.key).collect();
    }
    // From a host to itself there is only one.
    paths.retain(|path| path.src != path.dst || !path.flows.is_empty());
    paths.sort_unstable_by_key(HostPair::hosts);
    paths
}

impl<'a> HostPair<'a> {
    fn new(src: IpAddr, dst: IpAddr) -> Self {
        Self {
            src,
            dst,
            flows: Vec::new(),
            feedback: None,
            stray_cnps: 0,
            is_sampled: false,
            last_back_ns: 0,
            hides_cnps: false,
            blocked: BTreeSet::new(),
        }
    }

    fn hosts(&self) -> (IpAddr, IpAddr) {
        (self.src, self.dst)
    }

    pub fn entity(&self) -> Entity {
        Entity::path(self.src, self.dst)
    }

    /// What the ports at its ends would count for it. `None` where that is not in view.
    pub fn get(&self, metric: Metric) -> Option<u64> {
        let naks = || self.feedback?.naks();
        match metric {
            Metric::RxPackets | Metric::TxPackets => Some(sum(&self.flows, Flow::packets)),
            Metric::CeReceived if self.flows.iter().any(|flow| flow.uncounted.ce) => None,
            Metric::CeReceived => Some(sum(&self.data_flows(), |flow| flow.reading.counts.ce())),
            Metric::CnpSent | Metric::CnpHandled if self.hides_cnps => None,
            Metric::CnpSent | Metric::CnpHandled => Some(self.feedback?.cnp),
            // Those that were seen are real, even where others may be hidden.
            Metric::NakReceived => {
                self.feedback.map(|back| back.nak).filter(|seen| *seen > 0 || naks().is_some())
            }
            Metric::RnrNakReceived => {
                self.feedback.map(|back| back.rnr_nak).filter(|seen| *seen > 0 || naks().is_some())
            }
            Metric::Retransmits if self.flows.iter().all(|flow| flow.retransmits().is_none()) => {
                None
            }
            Metric::Retransmits => Some(sum(&self.flows, |flow| self.resent(flow))),
            _ => None,
        }
    }

    /// Marks on a flow of ACKs alone slow no data.
    pub fn data_flows(&self) -> Vec<&'a Flow> {
        those(&self.flows, |flow| !flow.is_feedback_only())
    }

    /// Samples miss most packets, so they cannot show that something is absent.
    pub fn has_samples(&self) -> bool {
        self.is_sampled || self.flows.iter().any(|flow| flow.sampling.is_some())
    }

    pub fn has_nic_counts(&self) -> bool {
        self.flows.iter().any(|flow| flow.origin.source == SourceKind::Nic)
    }

    /// Whether a small MTU is why the flow resends.
    pub fn is_blocked(&self, flow: &Flow) -> bool {
        self.blocked.contains(&flow.key)
    }

    pub fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// The sequence NAKs against blocked flows.
    pub fn naks_of_blocked(&self) -> u64 {
        let blocked = those(&self.flows, |flow| self.is_blocked(flow));
        sum(&blocked, |flow| flow.received.map_or(0, |received| received.nak))
    }

    pub fn got_nak(&self, flow: &Flow) -> bool {
        flow.received.or(self.feedback).is_some_and(|feedback| feedback.nak > 0)
    }

    /// As [`Flow::reordered`], with the NAKs that could not be traced to a flow.
    pub fn reordered(&self, flow: &Flow) -> u64 {
        if self.got_nak(flow) { 0 } else { flow.reordered() }
    }

    /// How many of the flow's packets were sent again because something was lost.
    pub fn resent(&self, flow: &Flow) -> u64 {
        let is_excused = match flow.received {
            Some(received) => is_only_not_ready(received.rnr_nak, received.nak),
            None => self.feedback.is_some_and(|feedback| feedback.rnr_nak > 0),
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
