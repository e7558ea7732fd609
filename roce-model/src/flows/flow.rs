//! One direction of one connection, seen at one place.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use roce_common::key::FlowKey;
use roce_common::packet::{ROCE_PORT, opcode, tcp};
use roce_common::table::event;
use serde::{Deserialize, Serialize};

use super::kept::Kept;
use super::{Disorder, LastHop, Marks, Signal, Strays, Timing, mrc, psn};
use crate::Span;
use crate::entity::{address_text, known_address};
use crate::policy::Dscp;

/// The longest that an ACK or a CNP gets, with IPv6, VLAN tags and a tunnel around it.
const LONGEST_ACK: u64 = 200;

/// What counted a flow or a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    Bpf,
    Capture,
    Sflow,
    Nic,
}

/// Where something was seen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub source: SourceKind,
    pub file: Option<String>,
    pub interface: Option<String>,
}

/// How the two directions of a connection were joined, from the strongest evidence down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PairedBy {
    QpTable,
    Cm,
    AckPsn,
    SourcePort,
}

/// The sender's queue pair, which packets do not name, and how it was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The sender's own queue pair.
    pub qp: u32,
    pub evidence: PairedBy,
}

/// What a receiver sends back against a flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feedback {
    pub cnp: u64,
    pub nak: u64,
    pub rnr_nak: u64,
    /// There may have been more NAKs of either kind than were counted.
    pub hides_naks: bool,
}

impl Feedback {
    pub fn is_empty(self) -> bool {
        (self.cnp, self.nak, self.rnr_nak) == (0, 0, 0)
    }

    /// Sequence NAKs and RNR NAKs, if they could be seen.
    pub fn naks(self) -> Option<(u64, u64)> {
        (!self.hides_naks).then_some((self.nak, self.rnr_nak))
    }

    pub(super) fn numbers(self) -> [u64; 4] {
        [self.cnp, self.nak, self.rnr_nak, self.hides_naks.into()]
    }

    pub(super) fn from_numbers([cnp, nak, rnr_nak, hides_naks]: [u64; 4]) -> Self {
        Self { cnp, nak, rnr_nak, hides_naks: hides_naks != 0 }
    }

    pub fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cnp: each(self.cnp, other.cnp),
            nak: each(self.nak, other.nak),
            rnr_nak: each(self.rnr_nak, other.rnr_nak),
            hides_naks: self.hides_naks || other.hides_naks,
        }
    }
}

/// Per second, over the last interval or, in a capture, over the flow's life.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub packets: f64,
    pub bits: f64,
    pub ce: f64,
    /// CNPs that came back against the flow.
    pub cnp_received: Option<f64>,
}

/// A live flow's [`Rates`] to seven digits, which is more than its clock gives. NaN is unknown.
#[derive(Clone, Copy, Debug)]
struct KeptRates([f32; 4]);

impl KeptRates {
    fn of(rates: Option<Rates>) -> Self {
        let numbers = rates.map_or([f64::NAN; 4], |rates| {
            [rates.packets, rates.bits, rates.ce, rates.cnp_received.unwrap_or(f64::NAN)]
        });
        Self(numbers.map(|number| number as f32))
    }

    fn get(self) -> Option<Rates> {
        let [packets, bits, ce, cnp_received] =
            self.0.map(|number| (!number.is_nan()).then_some(number.into()));
        Some(Rates { packets: packets?, bits: bits?, ce: ce?, cnp_received })
    }
}

/// An sFlow flow's sampling rate, and the totals that are estimated from its samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampledTotals {
    /// One packet in this many, as last reported.
    pub rate: u32,
    pub packets: u64,
    pub bytes: u64,
    pub ce: u64,
}

impl SampledTotals {
    pub fn absorb(&mut self, newer: &Self) {
        self.rate = newer.rate;
        self.packets = self.packets.saturating_add(newer.packets);
        self.bytes = self.bytes.saturating_add(newer.bytes);
        self.ce = self.ce.saturating_add(newer.ce);
    }
}

/// The InfiniBand transport service of a RoCE flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Rc,
    Uc,
    Ud,
    Mrc,
    Other,
}

/// The kind of ECN that a TCP connection negotiated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TcpEcn {
    None,
    Classic,
    AccEcn,
}

/// One direction of one connection, as it was seen at one place.
#[derive(Clone, Debug)]
pub struct Flow {
    pub key: FlowKey,
    pub origin: Arc<Origin>,
    pub(super) kept: Kept,
    rates: KeptRates,
    pub peer: Option<Peer>,
    pub tcp_ecn: Option<TcpEcn>,
    pub timing: Option<Box<Timing>>,
    pub last_hop: Option<LastHop>,
    /// Nothing more will be counted in this flow.
    pub is_final: bool,
}

// A million of them have to fit: see docs/internals/performance.md.
const _: () = assert!(size_of::<Flow>() <= 192);

impl Flow {
    pub fn new(key: FlowKey, origin: Arc<Origin>) -> Self {
        Self {
            key,
            origin,
            kept: Kept::default(),
            rates: KeptRates::of(None),
            peer: None,
            tcp_ecn: None,
            timing: None,
            last_hop: None,
            is_final: false,
        }
    }

    /// Ends a flow from a capture.
    pub fn close(&mut self) {
        self.is_final = true;
        // A flow that is shorter than the peak's window does not fill it.
        if let Some((rates, timing)) = self.rates().zip(self.timing.as_mut()) {
            timing.peak_rate = timing.peak_rate.map(|peak| peak.max(rates.bits));
        }
    }

    pub fn rates(&self) -> Option<Rates> {
        self.rates.get().or_else(|| self.mean_rates())
    }

    pub(super) fn set_rates(&mut self, rates: Option<Rates>) {
        self.rates = KeptRates::of(rates);
    }

    /// Those of a captured flow that lasted for any time.
    fn mean_rates(&self) -> Option<Rates> {
        let timing = self.timing.as_ref().filter(|timing| !timing.incidents().has_clock_step)?;
        let lasted = timing.last_ns.checked_sub(timing.first_ns).filter(|lasted| *lasted > 0)?;
        let rate = |count: u64| count as f64 * 1e9 / lasted as f64;
        let counts = self.counts();
        Some(Rates {
            packets: rate(counts.packets()),
            bits: 8.0 * rate(counts.bytes()),
            ce: rate(counts.ce()),
            cnp_received: self.received().map(|received| rate(received.cnp)),
        })
    }

    /// When the flow got the signal, if it did and a capture tells.
    pub fn marks(&self, signal: Signal) -> Option<&Marks> {
        let timing = self.timing.as_ref()?;
        match signal {
            Signal::Ce => timing.incidents().ce_marks.as_deref(),
            Signal::Cnp => timing.incidents().cnps.as_deref(),
        }
    }

    /// The PSNs that a capture saw of it: those of its requests, or if it has none of its responses.
    pub fn psns(&self) -> Option<psn::Range> {
        let of_responses = || {
            let after_last = (self.reading().last_response? + 1) & roce_common::table::PSN_MASK;
            Some((self.timing.as_ref()?.first_response_psn?, after_last))
        };
        let (start, end) = self.reading().requests.or_else(of_responses)?;
        // Beyond half of all PSNs, they may have gone round.
        let is_whole = self.packets() < 1 << 23 && self.disorder().restarts == 0;
        let range = psn::Range { start, end };
        (is_whole && range.count() > 0).then_some(range)
    }

    pub fn shares_most_psns(&self, other: &Self) -> bool {
        self.psns().zip(other.psns()).is_some_and(|(own, others)| own.is_mostly(others))
    }

    /// Only a capture tells of missing requests.
    pub fn disorder(&self) -> Disorder {
        match (&self.timing, self.strays()) {
            (Some(timing), _) => timing.incidents().disorder,
            (None, Some(Strays { late, restarts, missing })) => {
                Disorder { late, restarts, missing }
            }
            (None, None) => Disorder::default(),
        }
    }

    /// Whether late requests were told from resent ones.
    pub fn knows_disorder(&self) -> bool {
        self.timing.is_some() || self.strays().is_some()
    }

    /// Whether it only acknowledges the opposite direction. Marks on it slow no data.
    pub fn is_feedback_only(&self) -> bool {
        let is_feedback = |opcode| {
            matches!(opcode, opcode::ACK | opcode::ATOMIC_ACK | opcode::CNP)
                || mrc::is_control(opcode)
        };
        self.opcode().is_some_and(is_feedback)
            && self.reading().requests.is_none()
            && self.counts().bytes() <= self.packets().saturating_mul(LONGEST_ACK)
    }

    pub fn is_roce(&self) -> bool {
        !self.key.is_tcp()
    }

    pub fn hosts(&self) -> (IpAddr, IpAddr) {
        self.key.hosts()
    }

    /// The same, with `None` for an end that a NIC's counters do not tell.
    pub fn known_hosts(&self) -> (Option<IpAddr>, Option<IpAddr>) {
        let (src, dst) = self.hosts();
        if self.origin.source == SourceKind::Nic {
            return (known_address(src), known_address(dst));
        }
        (Some(src), Some(dst))
    }

    /// From its first packet to its last, if a capture tells.
    pub fn span(&self) -> Option<Span> {
        let timing = self.timing.as_ref()?;
        Some(Span::of_nanoseconds(timing.first_ns, timing.last_ns))
    }

    pub fn packets(&self) -> u64 {
        self.counts().packets()
    }

    pub fn dest_qp(&self) -> Option<u32> {
        (self.is_roce() && self.merged() == 0).then_some(self.key.id)
    }

    pub fn src_port(&self) -> Option<u16> {
        if self.is_roce() {
            self.reading().notes.map(|notes| notes as u16)
        } else {
            Some((self.key.id >> 16) as u16)
        }
    }

    pub fn dst_port(&self) -> u16 {
        if self.is_roce() { ROCE_PORT } else { self.key.id as u16 }
    }

    /// The latest DSCP and PCP; those of CNPs only if the flow has nothing else.
    pub fn marking(&self) -> Option<(Dscp, u8)> {
        self.reading().marking.or(self.reading().cnp_marking)
    }

    /// The opcode of an early packet.
    pub fn opcode(&self) -> Option<u8> {
        self.is_roce().then_some((self.reading().notes? >> 16) as u8)
    }

    pub fn transport(&self) -> Option<Transport> {
        match self.opcode()? {
            opcode::CNP => None,
            0x00..=0x1f => Some(Transport::Rc),
            0x20..=0x3f => Some(Transport::Uc),
            0x60..=0x7f => Some(Transport::Ud),
            opcode if mrc::has_opcode(opcode) => Some(Transport::Mrc),
            _ => Some(Transport::Other),
        }
    }

    pub fn is_mrc(&self) -> bool {
        self.transport() == Some(Transport::Mrc)
    }

    /// Whether its transport has a sequence and NAKs of its own, which are not read.
    fn has_foreign_transport(&self) -> bool {
        matches!(self.transport(), Some(Transport::Mrc | Transport::Other))
    }

    /// Its packets in another class than the policy's. The policy has no classes for MRC.
    pub fn mismarked(&self) -> Option<u64> {
        (!self.uncounted().marking && !self.is_mrc()).then(|| self.counts().mismarked())
    }

    /// Whether a queue pair at the other end belongs to this flow alone.
    pub fn is_connected(&self) -> bool {
        self.is_roce() && self.transport() != Some(Transport::Ud)
    }

    /// The CNPs and NAKs among this flow's own packets. They concern the opposite direction.
    pub fn carried(&self) -> Option<Feedback> {
        let events = self.events();
        self.is_roce().then(|| Feedback {
            cnp: events[event::CNP],
            nak: events[event::NAK],
            rnr_nak: events[event::RNR_NAK],
            hides_naks: self.reading().hides_naks
                || self.uncounted().naks
                || self.has_foreign_transport(),
        })
    }

    /// Samples and a NIC's counters say nothing about sequence,
    /// and that of MRC and of vendors' transports is not followed.
    pub fn retransmits(&self) -> Option<u64> {
        let is_followed = self.is_roce()
            && self.sampling().is_none()
            && self.origin.source != SourceKind::Nic
            && !self.has_foreign_transport();
        is_followed.then_some(self.events()[event::RETRANSMIT])
    }

    /// How many of its packets only came late. A receiver that minds sends a NAK, and a sender that
    /// goes back repeats others too; then they were lost.
    pub fn reordered(&self) -> u64 {
        let late = self.disorder().late;
        let got_nak = self.received().is_some_and(|received| received.nak > 0);
        if !got_nak && self.retransmits() == Some(late) { late } else { 0 }
    }

    /// Its retransmits, less the packets that only came late.
    pub fn resent(&self) -> Option<u64> {
        Some(self.retransmits()? - self.reordered())
    }

    /// Segments with ECE and with CWR. Under AccECN these bits are part of a counter instead.
    pub fn ece_and_cwr(&self) -> Option<(u64, u64)> {
        let events = self.events();
        (!self.is_roce() && self.tcp_ecn != Some(TcpEcn::AccEcn))
            .then_some((events[event::ECE], events[event::CWR]))
    }

    /// The CE marks on the opposite direction that AccECN's counter in this one reported.
    pub fn ce_echoed(&self) -> Option<u64> {
        let is_counted = self.tcp_ecn == Some(TcpEcn::AccEcn)
            && self.reading().notes.is_some()
            && self.sampling().is_none();
        is_counted.then_some(self.events()[event::ACE])
    }

    /// What this direction's part of the handshake says about ECN, if it decides the matter.
    pub(super) fn negotiation(&self) -> Option<TcpEcn> {
        if self.is_roce() {
            return None;
        }
        let flags = self.reading().notes? as u16;
        match (flags & tcp::ACK != 0, tcp::ace(flags)) {
            (true, 0b001) => Some(TcpEcn::Classic),
            (true, 0b010 | 0b011 | 0b100 | 0b110) => Some(TcpEcn::AccEcn),
            (true, _) | (false, 0) => Some(TcpEcn::None),
            (false, _) => None,
        }
    }

    /// Signs that the flow is being slowed or is in the wrong class, weighted for sorting.
    pub fn trouble(&self) -> u64 {
        let counts = self.counts();
        let feedback = self.received().unwrap_or_default();
        // Feedback that could not be traced to its flow must still show up somewhere.
        let stray = if self.peer.is_none() { self.carried() } else { None };
        let stray = stray.unwrap_or_default();
        let slowed =
            [counts.ce(), feedback.cnp, stray.cnp, self.ece_and_cwr().map_or(0, |(_, cwr)| cwr)];
        let lost = [
            feedback.nak,
            feedback.rnr_nak,
            stray.nak,
            stray.rnr_nak,
            self.resent().unwrap_or(0),
            self.reading().fatal_nak.is_some().into(),
        ];
        let sum =
            |counts: &[u64]| counts.iter().fold(0u64, |sum, count| sum.saturating_add(*count));
        // Any amount of reordering weighs less than one mark.
        let odd = [self.mismarked().unwrap_or(0), self.reordered().min(1)];
        sum(&[sum(&lost).saturating_mul(100), sum(&slowed).saturating_mul(10), sum(&odd)])
    }

    /// Source and destination as people write them: with TCP's ports or RoCE's queue pairs.
    pub fn ends(&self) -> (String, String) {
        if self.is_roce() {
            let (src, dst) = self.known_hosts();
            let (src, dst) = (address_text(src), address_text(dst));
            let sender = match self.peer {
                Some(peer) => format!("{src}#{:#x}", peer.qp),
                None => src,
            };
            (sender, format!("{dst}#{:#x}", self.key.id))
        } else {
            let (src, dst) = self.hosts();
            let src = SocketAddr::new(src, self.src_port().unwrap_or_default());
            (src.to_string(), SocketAddr::new(dst, self.dst_port()).to_string())
        }
    }

    pub fn protocol(&self) -> &'static str {
        if self.is_roce() { "roce" } else { "tcp" }
    }

    pub fn name(&self) -> String {
        let (src, dst) = self.ends();
        format!("{src} > {dst}")
    }
}
