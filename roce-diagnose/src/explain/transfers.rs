//! One flow of data, joined from all the places where it was seen.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use roce_common::key::FlowKey;
use roce_model::flows::{Flow, Origin};
use roce_model::timeline::{RecordedFlow, SeenTraffic};
use roce_model::{Entity, Metric, Span};

use crate::path::{self, HostPair};
use crate::thresholds::{SAME_FLOW, UNANSWERED_SECONDS};

#[derive(Clone, Debug)]
pub struct Transfer {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub dest_qp: Option<u32>,
    pub span: Span,
    pub packets: u64,
    /// CE marks, or the CNPs for them where only those were seen.
    pub marks: u64,
    pub naks: u64,
    /// The packets that were sent again for loss, as the `loss` rule counts them.
    pub resent: u64,
    /// Its packets overtake each other, so they take several paths.
    pub is_sprayed: bool,
    /// In bits a second: over its life, and at most, where it ran slowest.
    pub rate: Option<f64>,
    pub peak_rate: Option<f64>,
    /// The most at any place.
    pub top_rate: Option<f64>,
    /// In seconds: the usual and the longest wait for an ACK at its sender.
    pub delays: Option<(f64, f64)>,
    /// It was resent, and nothing more came back from its receiver.
    pub is_unanswered: bool,
    /// When it left its sender and reached its receiver, each by that host's own clock.
    pub sent: Vec<Span>,
    pub received: Vec<Span>,
}

impl Transfer {
    fn new(src: IpAddr, dst: IpAddr, dest_qp: Option<u32>, span: Span) -> Self {
        Self {
            src,
            dst,
            dest_qp,
            span,
            packets: 0,
            marks: 0,
            naks: 0,
            resent: 0,
            is_sprayed: false,
            rate: None,
            peak_rate: None,
            top_rate: None,
            delays: None,
            is_unanswered: false,
            sent: Vec::new(),
            received: Vec::new(),
        }
    }

    pub fn entity(&self) -> Entity {
        Entity::Flow { src: Some(self.src), dst: Some(self.dst), dest_qp: self.dest_qp }
    }

    pub fn key(&self) -> (IpAddr, IpAddr, Option<u32>) {
        (self.src, self.dst, self.dest_qp)
    }

    /// Whether a view of the same flow at that time is joined with this one.
    fn is_near(&self, other: Span) -> bool {
        self.span.widened(SAME_FLOW).overlaps(other)
    }

    pub fn has_loss(&self) -> bool {
        self.naks > 0 || self.resent > 0
    }

    /// Adds what was seen of the same packets at another place. The receiver's clock gives the time.
    fn absorb(&mut self, other: Self) {
        let either = |a: Option<f64>, b: Option<f64>, pick: fn(f64, f64) -> f64| {
            a.into_iter().chain(b).reduce(pick)
        };
        if !other.received.is_empty() {
            self.span = other.span;
            self.received = other.received;
        }
        if !other.sent.is_empty() {
            self.sent = other.sent;
        }
        self.packets = self.packets.max(other.packets);
        self.marks = self.marks.max(other.marks);
        self.naks = self.naks.max(other.naks);
        self.resent = self.resent.max(other.resent);
        self.rate = either(self.rate, other.rate, f64::min);
        self.peak_rate = either(self.peak_rate, other.peak_rate, f64::min);
        self.top_rate = either(self.top_rate, other.top_rate, f64::max);
        self.delays = self.delays.or(other.delays);
        self.is_sprayed |= other.is_sprayed;
        self.is_unanswered |= other.is_unanswered;
    }
}

/// By their hosts and queue pair.
pub(super) fn of(traffic: &SeenTraffic) -> Vec<Transfer> {
    let mut transfers = captured(traffic);
    transfers.extend(traffic.recorded.iter().map(recorded));
    transfers.sort_by(|a, b| a.key().cmp(&b.key()).then(a.span.start.total_cmp(&b.span.start)));
    let mut all: Vec<Transfer> = Vec::new();
    for transfer in transfers {
        match all.last_mut() {
            Some(last) if last.key() == transfer.key() && last.is_near(transfer.span) => {
                last.absorb(transfer);
            }
            _ => all.push(transfer),
        }
    }
    all
}

fn recorded(flow: &RecordedFlow) -> Transfer {
    let count = |metric: Metric| flow.counts.get(metric).unwrap_or(0);
    let naks = count(Metric::NakReceived);
    let is_excused = path::is_only_not_ready(count(Metric::RnrNakReceived), naks);
    Transfer {
        packets: count(Metric::RxPackets),
        marks: count(Metric::CeReceived).max(count(Metric::CnpHandled)),
        naks,
        resent: if is_excused { 0 } else { count(Metric::Retransmits) },
        rate: flow.counts.get(Metric::RxBytes).map(|bytes| 8.0 * bytes as f64 / flow.seconds),
        ..Transfer::new(flow.src, flow.dst, flow.dest_qp, flow.span)
    }
}

/// One for each flow and place at which it was captured.
fn captured(traffic: &SeenTraffic) -> Vec<Transfer> {
    let captured = &traffic.captures.captured;
    let Some(whole) = captured.span else { return Vec::new() };
    let flows = &captured.flows;
    let repeats = captured.repeats.iter();
    let originals: HashMap<FlowKey, &Flow> =
        repeats.filter_map(|it| Some((flows[it.at].key, &flows[it.packets?.original]))).collect();
    let mut points: BTreeMap<&Origin, Vec<&Flow>> = BTreeMap::new();
    for flow in flows.iter().filter(|flow| flow.is_roce()) {
        points.entry(&flow.origin).or_default().push(flow);
    }
    let mut transfers = Vec::new();
    for (origin, flows) in points {
        let host = traffic.capture_hosts.get(origin).copied();
        for path in path::between_hosts(&path::by_hosts(&flows)) {
            let last_back_ns = path.last_back_ns();
            for flow in path.data_flows() {
                let mut transfer = sighted(flow, (&path, last_back_ns), host, whole);
                // They are the same packets, however far the two clocks are apart.
                let original = originals.get(&flow.key).and_then(|original| original.span());
                transfer.span =
                    original.filter(|it| !transfer.is_near(*it)).unwrap_or(transfer.span);
                transfers.push(transfer);
            }
        }
    }
    transfers
}

/// `host` is where it was captured, if that was a host.
fn sighted(
    flow: &Flow,
    (path, last_back_ns): (&HostPair<'_>, u64),
    host: Option<IpAddr>,
    whole: Span,
) -> Transfer {
    let (src, dst) = flow.hosts();
    let feedback = flow.received().unwrap_or_default();
    let mut transfer = Transfer::new(src, dst, flow.dest_qp(), flow.span().unwrap_or(whole));
    (transfer.packets, transfer.marks) = match flow.sampling() {
        Some(estimate) => (estimate.packets, estimate.ce),
        None => (flow.packets(), flow.counts().ce().max(feedback.cnp)),
    };
    transfer.naks = if path.is_blocked(flow) { 0 } else { feedback.nak };
    transfer.resent = path.resent(flow);
    transfer.is_sprayed = path.reordered(flow) > 0;
    let Some(timing) = &flow.timing else { return transfer };
    transfer.rate = flow.rates().map(|rates| rates.bits);
    transfer.peak_rate = timing.peak_rate;
    transfer.top_rate = timing.peak_rate;
    let has_fallen_silent =
        last_back_ns > 0 && last_back_ns as f64 / 1e9 + UNANSWERED_SECONDS < transfer.span.end;
    transfer.is_unanswered = transfer.resent > 0 && feedback.nak == 0 && has_fallen_silent;
    if host == Some(dst) {
        transfer.received = timing.bursts();
    } else {
        let delays = timing.request_to_ack.percentiles();
        transfer.delays = delays.map(|delays| (delays.p50.as_secs_f64(), delays.max.as_secs_f64()));
    }
    if host == Some(src) {
        transfer.sent = timing.bursts();
    }
    transfer
}
