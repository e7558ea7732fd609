//! The RoCE that one host sends to another, and what comes back for it.

use std::net::IpAddr;

use roce_common::key::FlowKey;
use roce_model::flows::{Feedback, Flow, Positions, SourceKind};
use roce_model::{Entity, Metric};

use crate::lists::{sum, those};
use crate::oversize;

pub struct HostPair<'a> {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub flows: &'a [&'a Flow],
    /// All that came back; `None` if the way back was not seen.
    pub feedback: Option<Feedback>,
    /// The CNPs in it that could not be traced to a flow that was seen.
    pub stray_cnps: u64,
    /// Whether the way back was only sampled.
    pub is_sampled: bool,
    /// When a capture last saw anything come back, in nanoseconds; 0 if none did.
    pub last_back_ns: u64,
    hides_cnps: bool,
    /// The flows that a small MTU blocks, in order.
    blocked: Box<[FlowKey]>,
}

/// The RoCE flows, with those from one host to another together and in the order that they had.
pub fn by_hosts<'a>(flows: &[&'a Flow]) -> Vec<&'a Flow> {
    let hosts = |at: usize| flows[at].hosts();
    let mut firsts = Positions::default();
    let mut with_first = |at: usize| {
        let first = firsts.find(&hosts(at), hosts).unwrap_or_else(|| {
            firsts.insert(at, hosts);
            at
        });
        (first as u32, at as u32)
    };
    let mut order: Vec<_> =
        (0..flows.len()).filter(|&at| flows[at].is_roce()).map(&mut with_first).collect();
    order.sort_unstable();
    order.into_iter().map(|(_, at)| flows[at as usize]).collect()
}

/// `flows` are from [`by_hosts`]. Each path has its way back, though that may have no flows.
pub fn between_hosts<'a>(flows: &'a [&'a Flow]) -> Vec<HostPair<'a>> {
    let alike = flows.chunk_by(|a, b| a.hosts() == b.hosts());
    let mut paths: Vec<_> = alike.map(|flows| HostPair::new(flows[0].hosts(), flows)).collect();
    paths.sort_unstable_by_key(HostPair::hosts);
    let seen = paths.len();
    for at in 0..seen {
        let HostPair { src, dst, flows, .. } = paths[at];
        let found = paths[..seen].binary_search_by_key(&(dst, src), HostPair::hosts);
        let back = found.unwrap_or_else(|_| {
            paths.push(HostPair::new((dst, src), &[]));
            paths.len() - 1
        });
        flows.iter().for_each(|flow| paths[back].note_back(flow));
        let blocked = oversize::blocked(flows, paths[back].flows);
        paths[at].blocked = blocked.iter().map(|flow| flow.key).collect();
        paths[at].blocked.sort_unstable();
    }
    paths.sort_unstable_by_key(HostPair::hosts);
    paths
}

impl<'a> HostPair<'a> {
    fn new((src, dst): (IpAddr, IpAddr), flows: &'a [&'a Flow]) -> Self {
        Self {
            src,
            dst,
            flows,
            feedback: None,
            stray_cnps: 0,
            is_sampled: false,
            last_back_ns: 0,
            hides_cnps: false,
            blocked: Box::default(),
        }
    }

    /// Notes a flow that goes the other way.
    fn note_back(&mut self, flow: &Flow) {
        let carried = flow.carried().unwrap_or_default();
        self.feedback =
            Some(self.feedback.unwrap_or_default().combine(carried, u64::saturating_add));
        if flow.received().is_none() {
            self.stray_cnps += carried.cnp;
        }
        self.is_sampled |= flow.sampling().is_some();
        self.hides_cnps |= flow.uncounted().cnps;
        let last_ns = flow.timing.as_ref().map_or(0, |timing| timing.last_ns);
        self.last_back_ns = self.last_back_ns.max(last_ns);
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
            Metric::RxPackets | Metric::TxPackets => Some(sum(self.flows, Flow::packets)),
            Metric::CeReceived if self.flows.iter().any(|flow| flow.uncounted().ce) => None,
            Metric::CeReceived => Some(sum(&self.data_flows(), |flow| flow.counts().ce())),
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
        self.is_sampled || self.flows.iter().any(|flow| flow.sampling().is_some())
    }

    pub fn has_nic_counts(&self) -> bool {
        self.flows.iter().any(|flow| flow.origin.source == SourceKind::Nic)
    }

    /// Whether a small MTU is why the flow resends.
    pub fn is_blocked(&self, flow: &Flow) -> bool {
        self.blocked.binary_search(&flow.key).is_ok()
    }

    pub fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// The sequence NAKs against blocked flows.
    pub fn naks_of_blocked(&self) -> u64 {
        let blocked = those(self.flows, |flow| self.is_blocked(flow));
        sum(&blocked, |flow| flow.received().map_or(0, |received| received.nak))
    }

    pub fn got_nak(&self, flow: &Flow) -> bool {
        flow.received().or(self.feedback).is_some_and(|feedback| feedback.nak > 0)
    }

    /// As [`Flow::reordered`], with the NAKs that could not be traced to a flow.
    pub fn reordered(&self, flow: &Flow) -> u64 {
        if self.got_nak(flow) { 0 } else { flow.reordered() }
    }

    /// How many of the flow's packets were sent again because something was lost.
    pub fn resent(&self, flow: &Flow) -> u64 {
        let is_excused = match flow.received() {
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
