//! What pairing knows of one direction of a connection.

use roce_common::packet::opcode;
use roce_common::table::PSN_MASK;

use crate::flows::psn::distance;
use crate::flows::{Connections, Flow, PairedBy, Peer, SourceKind};

/// A response is taken to answer one of this many latest requests.
const RESPONSE_WINDOW: u32 = 1 << 16;
/// How far responses may lead: a READ's use up PSNs, and live counters are not read at one instant.
const RESPONSE_LEAD: u32 = 1 << 12;
/// A capture that keeps one packet in N misses this many times N in a row once in millions.
const LONGEST_MISS: u64 = 16;

/// The flows to one queue pair from one host, wherever they were seen.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionEnd {
    pub qp: u32,
    /// Whether it runs from the lower address to the higher.
    pub is_upward: bool,
    pub port: Option<u16>,
    pub requests: Option<Requests>,
    pub last_response: Option<u32>,
    /// How far its responses may be ahead of the requests that were seen.
    pub lead: u32,
    pub peer: Option<Peer>,
    /// The packets of its fullest sighting, and the PSNs that the requests among them span.
    packets: u64,
    span: u32,
}

/// The range of PSNs that an end's requests covered.
#[derive(Clone, Copy, Debug)]
pub struct Requests {
    pub first: u32,
    /// The PSN after the highest.
    pub next: u32,
}

/// What the PSNs of two ends say about their being a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Confirmed,
    Refuted,
    Unknown,
}

impl Requests {
    fn of(flow: &Flow) -> Option<Self> {
        flow.reading().requests.map(|(first, next)| Self { first, next })
    }

    fn span(self) -> u32 {
        distance(self.first, self.next)
    }

    pub fn highest(self) -> u32 {
        self.next.wrapping_sub(1) & PSN_MASK
    }

    /// How many of the latest a response may be for.
    pub fn answerable(self) -> u32 {
        self.span().min(RESPONSE_WINDOW)
    }

    fn merge(self, other: Self) -> Self {
        let first = if is_before(self.first, other.first) { self.first } else { other.first };
        Self { first, next: later(self.next, other.next) }
    }
}

impl ConnectionEnd {
    /// `sightings` are of one flow: in the parts of a rotated capture, say, or at two points.
    pub fn of<'a>(
        sightings: impl Iterator<Item = &'a Flow> + Clone,
        connections: &Connections,
    ) -> Self {
        let fullest = sightings.clone().max_by_key(|flow| flow.packets()).expect("a sighting");
        let (src, dst) = fullest.hosts();
        // Samples say nothing about sequence.
        let followed = sightings.filter(|flow| flow.sampling().is_none());
        Self {
            qp: fullest.key.id,
            is_upward: src < dst,
            port: fullest.src_port().filter(|&port| port != 0),
            requests: followed.clone().filter_map(Requests::of).reduce(Requests::merge),
            last_response: followed.filter_map(|flow| flow.reading().last_response).reduce(later),
            lead: if may_lead(fullest) { RESPONSE_LEAD } else { 0 },
            peer: connections.sender((src, dst, fullest.key.id)),
            packets: fullest.packets(),
            span: Requests::of(fullest).map_or(0, Requests::span),
        }
    }

    /// Whether this end's last response can answer a request of `requester`. `None` without both.
    pub fn answers(&self, requester: &Self) -> Option<bool> {
        let requests = requester.requests?;
        // A sequence NAK names the PSN that is expected, which may be the very next.
        let furthest = requests.next.wrapping_add(self.lead);
        Some(distance(self.last_response?, furthest) <= requests.answerable() + 2 * self.lead)
    }

    pub fn fit(&self, other: &Self) -> Fit {
        match (self.answers(other), other.answers(self)) {
            (Some(true), _) | (_, Some(true)) => Fit::Confirmed,
            (Some(false), _) | (_, Some(false)) => Fit::Refuted,
            (None, None) => Fit::Unknown,
        }
    }
}

fn may_lead(flow: &Flow) -> bool {
    let answers_reads =
        flow.opcode().is_some_and(|code| opcode::is_response(code) && code < opcode::ACK);
    answers_reads || flow.origin.source == SourceKind::Bpf
}

fn is_before(a: u32, b: u32) -> bool {
    distance(a, b) <= PSN_MASK / 2
}

fn later(a: u32, b: u32) -> u32 {
    if is_before(a, b) { b } else { a }
}

/// How many requests the PSNs say were sent, and how many of them were seen at most.
fn sent_and_seen(ends: &[ConnectionEnd]) -> (u64, u64) {
    let requesters = ends.iter().filter(|end| end.requests.is_some());
    let sent: u64 = requesters.clone().map(|end| u64::from(end.span)).sum();
    let seen: u64 = requesters.map(|end| end.packets.min(end.span.into())).sum();
    (sent, seen)
}

pub fn were_requests_missed(ends: &[ConnectionEnd]) -> bool {
    let (sent, seen) = sent_and_seen(ends);
    sent > seen
}

/// In a capture that missed packets, the last response may be for a request that was not seen.
pub fn allow_for_missed_requests(ends: &mut [ConnectionEnd]) {
    let (sent, seen) = sent_and_seen(ends);
    if sent <= seen {
        return;
    }
    let lead = (LONGEST_MISS * sent / seen.max(1)).min(RESPONSE_WINDOW.into()) as u32;
    for end in ends {
        end.lead = end.lead.max(lead);
    }
}

/// How many of the ends at these positions run upward, and how many downward.
pub fn count_directions(ends: &[ConnectionEnd], among: &[usize]) -> [usize; 2] {
    let upward = among.iter().filter(|&&at| ends[at].is_upward).count();
    [upward, among.len() - upward]
}

pub fn run_both_ways(ends: &[ConnectionEnd], among: &[usize]) -> bool {
    !count_directions(ends, among).contains(&0)
}

pub fn join(ends: &mut [ConnectionEnd], [a, b]: [usize; 2], evidence: PairedBy) {
    ends[a].peer = Some(Peer { qp: ends[b].qp, evidence });
    ends[b].peer = Some(Peer { qp: ends[a].qp, evidence });
}
