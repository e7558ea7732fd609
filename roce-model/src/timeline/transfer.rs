//! One flow of data, joined from all the places where it was seen.

use std::net::IpAddr;

use crate::{Entity, Span};

/// Two views of a flow that are this many seconds apart can be one, by clocks that differ.
const CLOCK_SLACK: f64 = 5.0;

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
    pub resent: u64,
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
    pub fn new(src: IpAddr, dst: IpAddr, dest_qp: Option<u32>, span: Span) -> Self {
        Self {
            src,
            dst,
            dest_qp,
            span,
            packets: 0,
            marks: 0,
            naks: 0,
            resent: 0,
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
    pub fn is_near(&self, other: Span) -> bool {
        other.start <= self.span.end + CLOCK_SLACK && self.span.start <= other.end + CLOCK_SLACK
    }

    pub fn has_loss(&self) -> bool {
        self.naks > 0 || self.resent > 0
    }

    /// Adds what was seen of the same packets at another place. The receiver's clock gives the time.
    pub(super) fn absorb(&mut self, other: Self) {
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
        self.is_unanswered |= other.is_unanswered;
    }
}
