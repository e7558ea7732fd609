//! A timeline in one slice of time. What one end of a link does not count, the other may.

mod falls;
mod pauses;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};

use roce_model::baseline::{ASSUMED_PACKET_BITS, Baseline, Levels};
use roce_model::flows::Signal;
use roce_model::policy::{Policy, Thresholds};
use roce_model::text::bit_rate;
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Finding, Kind, Metric, Place, Span, Values, stretch};

use super::course::{self, Pasts};
use super::slices::{Slice, Slices};
use super::spread::Origins;
use super::sum::Sum;
use super::symptoms::KnownSymptoms;
use super::{Topology, Transfer, windows};
use crate::detect::pause_storm::Paused;
use crate::detect::{link_errors, loss};
use crate::thresholds::{BURST, COARSER, SHORTEST_SLICE, SOUND_LOSS};

pub struct View<'a> {
    pub timeline: &'a Timeline,
    pub topology: &'a Topology<'a>,
    pub thresholds: &'a Thresholds,
    pub transfers: Vec<&'a Transfer>,
    /// What was found without slices.
    pub known: &'a KnownSymptoms,
    /// What the detectors find at each port in this slice.
    pub findings: BTreeMap<PortId, Vec<Finding>>,
    pub origins: RefCell<Origins>,
    /// The positions of the flows on each link that leaves or reaches a host.
    at_hosts: OnceCell<HashMap<PortId, Vec<usize>>>,
    /// RoCE's.
    priority: u8,
    /// The slice's.
    span: Option<Span>,
    pub sums: Vec<Sum>,
    pub levels: Vec<Levels>,
    /// The usual levels of the hosts' ports, and of the switches'.
    pub likes: [Option<Levels>; 2],
    pub pasts: &'a Pasts,
    /// Whether some host's port moves less than it used to.
    has_fall: bool,
    pauses: Vec<Option<Paused>>,
    /// For each port, the share of the time that it is paused, and whether that holds it back.
    holds: Vec<(f64, bool)>,
}

impl<'a> View<'a> {
    pub fn new(
        topology: &'a Topology<'a>,
        known: &'a KnownSymptoms,
        policy: &'a Policy,
        (slices, pasts): (&Slices, &'a Pasts),
        (slice, transfers): (Slice, Vec<&'a Transfer>),
    ) -> Self {
        let timeline = topology.timeline;
        let seconds = slice.span.map_or(f64::INFINITY, Span::seconds);
        let ports = 0..timeline.ports.len();
        let sums: Vec<Sum> =
            ports.map(|port| Sum::of(slices.steps(slice, timeline, port), seconds)).collect();
        let levels_of = |(port, sum): (PortId, &Sum)| {
            let mut traffic =
                [Metric::TxBytes, Metric::RxBytes, Metric::TxPackets, Metric::RxPackets]
                    .into_iter();
            let seconds = traffic.find_map(|it| sum.counts.get(it).and(sum.seconds(it.into())));
            seconds.map(|it| course::levels(timeline, port, &sum.counts, it)).unwrap_or_default()
        };
        let levels: Vec<Levels> = sums.iter().enumerate().map(levels_of).collect();
        let likes = [true, false].map(|of_hosts| {
            let alike = (0..levels.len()).filter(|&port| timeline.is_host(port) == of_hosts);
            Levels::usual(alike.map(|port| &levels[port]))
        });
        let mut view = Self {
            timeline,
            topology,
            thresholds: &policy.thresholds,
            transfers,
            known,
            findings: BTreeMap::new(),
            origins: RefCell::default(),
            at_hosts: OnceCell::new(),
            priority: policy.roce.priority,
            span: slice.span,
            sums,
            levels,
            likes,
            pasts,
            has_fall: timeline.hosts().any(|host| pasts.has_fallen(host)),
            pauses: Vec::new(),
            holds: Vec::new(),
        };
        view.pauses = view.ports().map(|port| view.measure_pauses(port)).collect();
        view.holds = view.ports().map(|port| view.judge_pauses(port)).collect();
        let is_nothing_resent = view.is_nothing_resent();
        for port in view.ports() {
            let counted = (&view.sums[port], view.baseline(port));
            let mut found = windows::in_slice(timeline, port, counted, policy);
            found.retain(|finding| !view.is_refuted_by_peer(port, finding));
            if is_nothing_resent && found.iter().all(|it| it.kind != link_errors::KIND) {
                found.retain(|finding| !is_only_out_of_order(finding));
            }
            view.findings.extend((!found.is_empty()).then_some((port, found)));
        }
        view
    }

    pub fn baseline(&self, port: PortId) -> Baseline<'_> {
        let like = &self.likes[usize::from(!self.timeline.is_host(port))];
        Baseline { like: like.as_ref(), past: self.pasts.of(port) }
    }

    /// The usual load of a host's link, which is about the share of the time that jobs communicate.
    pub fn duty(&self) -> Option<f64> {
        self.likes[0]?.load()
    }

    /// Whether this slice is too short to hold a training step.
    pub fn is_a_burst(&self, port: PortId) -> bool {
        self.span(port).is_some_and(|span| span.seconds() < BURST)
    }

    /// Whether several hosts are in view, and none has sent anything again. Then what arrives out of
    /// sequence was sprayed, and not lost.
    fn is_nothing_resent(&self) -> bool {
        let signs = [Metric::NakReceived, Metric::ImpliedNaks, Metric::AckTimeouts];
        let is_sound = |host: PortId| {
            let counts = &self.sums[host].counts;
            let resent = counts.sum(&signs).unwrap_or(0) as f64;
            counts.get(Metric::NakReceived).is_some()
                && resent <= SOUND_LOSS * counts.get(Metric::TxPackets).unwrap_or(0) as f64
        };
        let mut nodes = self.timeline.hosts().map(|host| self.topology.node(host));
        let first = nodes.next();
        nodes.any(|node| Some(node) != first) && self.nics().all(is_sound)
    }

    pub fn finding(&self, port: PortId, kind: &Kind) -> Option<&Finding> {
        self.findings.get(&port)?.iter().find(|finding| finding.kind == kind)
    }

    /// The frames that arrived at `port` damaged. `None` if that is not counted.
    pub fn damaged_frames(&self, port: PortId) -> Option<u64> {
        let found =
            self.finding(port, link_errors::KIND).and_then(link_errors::damaged_on_the_link);
        // A RoCE port's other errors can stay at 0 while frames fail their checksum.
        found.or(self.sums[port].counts.max(&[Metric::CrcErrors, Metric::FecErrors]).map(|_| 0))
    }

    /// The flows that may cross any of `links`.
    pub fn transfers_over(&self, links: &[PortId]) -> Vec<&'a Transfer> {
        let is_at_host = |&link: &PortId| {
            self.timeline.is_host(link) || self.topology.host_behind(link).is_some()
        };
        if !links.iter().all(is_at_host) {
            let mut crosses = self.topology.crossing(links.iter().copied());
            return self.transfers.iter().copied().filter(|it| crosses(it.src, it.dst)).collect();
        }
        let at_hosts = self.at_hosts.get_or_init(|| {
            let mut at_hosts: HashMap<PortId, Vec<usize>> = HashMap::new();
            for (at, transfer) in self.transfers.iter().enumerate() {
                let last =
                    self.timeline.port_at(transfer.dst).and_then(|it| self.timeline.peer(it));
                for link in self.timeline.port_at(transfer.src).into_iter().chain(last) {
                    at_hosts.entry(link).or_default().push(at);
                }
            }
            at_hosts
        });
        let mut found: Vec<usize> =
            links.iter().filter_map(|link| at_hosts.get(link)).flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|at| self.transfers[at]).collect()
    }

    pub fn ports(&self) -> std::ops::Range<PortId> {
        0..self.sums.len()
    }

    /// The hosts' ports, without those that only stand for a host.
    pub fn nics(&self) -> impl Iterator<Item = PortId> {
        let is_known = |&host: &PortId| {
            let port = &self.timeline.ports[host];
            !port.name.is_empty() || !port.steps.is_empty() || !port.addresses.is_empty()
        };
        self.timeline.hosts().filter(is_known)
    }

    pub fn switch_ports(&self) -> impl Iterator<Item = PortId> {
        self.ports().filter(|&port| !self.timeline.is_host(port))
    }

    /// Of a metric with priorities, the count of RoCE's; and of CNPs, only those that a peer sent.
    pub fn count(&self, port: PortId, metric: Metric) -> Option<u64> {
        let counts = &self.sums[port].counts;
        match metric {
            Metric::CnpHandled => Some(stretch(counts, Signal::Cnp)?.marks),
            _ => counts.get(metric.for_priority(self.priority)),
        }
    }

    pub fn has(&self, port: PortId, metric: Metric) -> bool {
        self.count(port, metric) > Some(0)
    }

    /// For each second.
    pub fn rate(&self, port: PortId, metric: Metric) -> Option<f64> {
        Some(self.count(port, metric)? as f64 / self.seconds(port, metric)?)
    }

    fn seconds(&self, port: PortId, metric: Metric) -> Option<f64> {
        self.sums[port].seconds(metric.for_priority(self.priority))
    }

    /// The rate that a link's own end counts, unless its peer counts the same far more often.
    fn either(&self, port: PortId, own: Metric, of_peer: Metric) -> Option<f64> {
        self.by_finer_end(port, (own, of_peer), |end, metric| self.rate(end, metric))
    }

    fn by_finer_end(
        &self,
        port: PortId,
        (own, of_peer): (Metric, Metric),
        get: impl Fn(PortId, Metric) -> Option<f64>,
    ) -> Option<f64> {
        let (ours, peer) = (get(port, own), self.timeline.peer(port));
        let is_finer = |peer: &PortId| {
            let seconds = self.seconds(port, own).zip(self.seconds(*peer, of_peer));
            ours.is_none() || seconds.is_some_and(|(ours, theirs)| is_coarser(ours, theirs))
        };
        peer.filter(is_finer).and_then(|peer| get(peer, of_peer)).or(ours)
    }

    /// In bits a second.
    pub fn sent(&self, port: PortId) -> Option<f64> {
        Some(8.0 * self.either(port, Metric::TxBytes, Metric::RxBytes)?)
    }

    /// In bits a second. It is zero while the link is down.
    pub fn speed(&self, port: PortId) -> Option<f64> {
        let ends = || [Some(port), self.timeline.peer(port)].into_iter().flatten();
        let measured = ends().filter_map(|end| self.count(end, Metric::SpeedMbps)).min();
        let configured = || ends().find_map(|end| self.timeline.ports[end].settings.megabits);
        Some(1e6 * measured.or_else(configured)? as f64)
    }

    /// The share of the link's speed that was used.
    pub fn load(&self, port: PortId) -> Option<f64> {
        Some(self.sent(port)? / self.speed(port).filter(|speed| *speed > 0.0)?)
    }

    /// The share of what `port` sent that so many a second are.
    pub fn share_of_packets(&self, port: PortId, each_second: f64) -> Option<f64> {
        let counted = self.either(port, Metric::TxPackets, Metric::RxPackets);
        let packets = counted.or_else(|| Some(self.sent(port)? / ASSUMED_PACKET_BITS))?;
        (packets > 0.0).then(|| (each_second / packets).min(1.0))
    }

    /// The share of packets that a switch's `port` marked, or that reached a host's marked.
    pub fn marks_share(&self, port: PortId) -> Option<f64> {
        if self.timeline.is_host(port) {
            let marks = self.rate(port, Metric::CeReceived)?;
            return self.share_of_packets(self.timeline.peer(port)?, marks);
        }
        // A queue's counters are refreshed together, and perhaps not with its port's.
        match self.count(port, Metric::QueuePackets) {
            Some(packets @ 1..) => {
                Some((self.count(port, Metric::EcnMarked)? as f64 / packets as f64).min(1.0))
            }
            _ => self.share_of_packets(port, self.rate(port, Metric::EcnMarked)?),
        }
    }

    /// "82 Gb/s of 100 Gb/s".
    pub fn load_words(&self, port: PortId) -> String {
        match (self.sent(port), self.speed(port)) {
            (Some(sent), Some(speed)) => format!("{} of {}", bit_rate(sent), bit_rate(speed)),
            (Some(sent), None) => bit_rate(sent),
            (None, _) => "an unknown rate".into(),
        }
    }

    /// When `port`'s link was counted.
    pub fn span(&self, port: PortId) -> Option<Span> {
        let ends = self.topology.ends(port).filter_map(|end| self.sums[end].span);
        let counted =
            ends.reduce(
                |own, peers| if is_coarser(own.seconds(), peers.seconds()) { peers } else { own },
            );
        counted.or(self.span)
    }

    pub fn span_of(&self, place: Place) -> Option<Span> {
        match place {
            Place::Link(port) | Place::Port(port) => self.span(port),
            Place::Node(_) | Place::Unknown => self.span,
        }
    }
}

fn is_only_out_of_order(finding: &Finding) -> bool {
    let only = |signs: &Values| {
        let others = signs.iter().filter(|(series, _)| series.metric != Metric::OutOfSequence);
        let others = others.fold(0, |sum: u64, (_, count)| sum.saturating_add(count));
        signs.get(Metric::OutOfSequence) > Some(others)
    };
    finding.kind == loss::KIND && finding.evidence.as_ref().is_some_and(only)
}

/// A capture's few milliseconds are no better measure than a counter's ten seconds.
fn is_coarser(seconds: f64, than: f64) -> bool {
    seconds > COARSER * than.max(SHORTEST_SLICE)
}
