//! Counters, copied out of the structures that the kernel and `read` count in.

use std::ops::{AddAssign, Sub};

use roce_common::count::Tally;
use roce_common::order::Order;
use roce_common::packet::ecn;
use roce_common::table::{
    Cached, FATAL_NAK, FATAL_NAK_SHIFT, KNOWN, NAKS_HIDDEN, PSN_MASK, Slot, event,
};

use crate::policy::Dscp;

/// Packets by ECN codepoint, their bytes, and how many were mismarked, rewritten or dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub(super) [u64; 8]);

impl Counts {
    // The words of a `Tally` that follow those of the four ECN codepoints.
    pub(super) const BYTES: usize = 4;
    pub(super) const MISMARKED: usize = 5;
    pub(super) const REWRITTEN: usize = 6;
    const DROPPED: usize = 7;

    pub fn of(tally: &Tally) -> Self {
        Self(tally.words().map(|word| word.get()))
    }

    /// What a NIC tells of a queue pair: ECN-capable packets, some of them marked.
    pub fn of_nic(packets: u64, bytes: u64, ce: u64) -> Self {
        let mut counts = Self::default();
        counts.0[usize::from(ecn::ECT0)] = packets.saturating_sub(ce);
        counts.0[usize::from(ecn::CE)] = ce;
        counts.0[Self::BYTES] = bytes;
        counts
    }

    pub fn add_to(self, tally: &Tally) {
        tally.words().into_iter().zip(self.0).for_each(|(word, count)| word.add_exclusive(count));
    }

    #[inline]
    pub fn packets(&self) -> u64 {
        self.by_ecn().into_iter().fold(0, u64::wrapping_add)
    }

    /// Not-ECT, ECT(1), ECT(0) and CE.
    #[inline]
    pub fn by_ecn(&self) -> [u64; 4] {
        [self.0[0], self.0[1], self.0[2], self.0[3]]
    }

    #[inline]
    pub fn not_ect(&self) -> u64 {
        self.0[usize::from(ecn::NOT_ECT)]
    }

    #[inline]
    pub fn ce(&self) -> u64 {
        self.0[usize::from(ecn::CE)]
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.0[Self::BYTES]
    }

    #[inline]
    pub fn mismarked(&self) -> u64 {
        self.0[Self::MISMARKED]
    }

    pub fn rewritten(&self) -> u64 {
        self.0[Self::REWRITTEN]
    }

    pub fn dropped(&self) -> u64 {
        self.0[Self::DROPPED]
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|at| self.0[at].wrapping_add(other.0[at]));
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].saturating_sub(earlier.0[at])))
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|counts| sum += counts);
        sum
    }
}

/// Requests of a live flow that were out of PSN order, but were not retransmissions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Strays {
    pub late: u64,
    /// Each opened a new connection with the same queue pair number.
    pub restarts: u32,
    /// Passed over, and not seen yet. Only a capture counts these, as only it can miss packets.
    pub missing: u64,
}

impl Strays {
    pub fn of(order: &Order) -> Self {
        Self { late: order.late.get(), restarts: order.restarts.get(), missing: 0 }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            late: self.late.saturating_sub(earlier.late),
            restarts: self.restarts.saturating_sub(earlier.restarts),
            missing: self.missing.saturating_sub(earlier.missing),
        }
    }

    pub fn absorb(&mut self, newer: Self) {
        self.late = self.late.wrapping_add(newer.late);
        self.restarts = self.restarts.wrapping_add(newer.restarts);
    }
}

/// All the cumulative counters of a live flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowCounters {
    pub counts: Counts,
    pub events: [u64; 4],
    pub strays: Strays,
}

impl FlowCounters {
    pub fn numbers(self) -> [u64; 15] {
        let mut numbers = [0; 15];
        numbers[..8].copy_from_slice(&self.counts.0);
        numbers[8..12].copy_from_slice(&self.events);
        let Strays { late, restarts, missing } = self.strays;
        numbers[12..].copy_from_slice(&[late, restarts.into(), missing]);
        numbers
    }

    pub fn from_numbers(numbers: [u64; 15]) -> Self {
        let [counts @ .., a, b, c, d, late, restarts, missing] = numbers;
        let strays = Strays { late, restarts: restarts as u32, missing };
        Self { counts: Counts(counts), events: [a, b, c, d], strays }
    }
}

/// A NAK that puts its queue pair into the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FatalNak {
    InvalidRequest,
    RemoteAccess,
    RemoteOperational,
}

impl FatalNak {
    fn in_notes(notes: u32) -> Option<Self> {
        match (notes & FATAL_NAK) >> FATAL_NAK_SHIFT {
            1 => Some(Self::InvalidRequest),
            2 => Some(Self::RemoteAccess),
            3 => Some(Self::RemoteOperational),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidRequest => "invalid request",
            Self::RemoteAccess => "remote access error",
            Self::RemoteOperational => "remote operational error",
        }
    }
}

/// What a slot of the flow table says about its flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub counts: Counts,
    /// By [`roce_common::table::event`].
    pub events: [u64; 4],
    /// The DSCP and PCP of the latest packet that was not a CNP.
    pub marking: Option<(Dscp, u8)>,
    pub cnp_marking: Option<(Dscp, u8)>,
    /// What the policy wanted instead of the latest marking.
    pub wanted_dscp: Option<Dscp>,
    /// The first request's PSN, and the one after the highest.
    pub requests: Option<(u32, u32)>,
    pub last_response: Option<u32>,
    /// See [`Slot::notes`].
    pub notes: Option<u32>,
    /// Its ACKs were cut too short to tell them from NAKs.
    pub hides_naks: bool,
    /// It carried a NAK that ended the opposite direction's queue pair.
    pub fatal_nak: Option<FatalNak>,
}

impl Reading {
    pub fn of(slot: &Slot) -> Self {
        let known = |word: u32| (word & KNOWN != 0).then_some(word & PSN_MASK);
        let marking =
            |cached: Cached| cached.marking().map(|(dscp, pcp)| (Dscp::from_bits(dscp), pcp));
        let (cached, cnp_cached) = (Cached(slot.cached.get()), Cached(slot.cnp_cached.get()));
        let mut counts = Counts::of(&slot.own);
        counts += Counts::of(&slot.visiting);
        Self {
            counts,
            events: slot.events.each_ref().map(|event| event.get()),
            marking: marking(cached),
            cnp_marking: marking(cnp_cached),
            wanted_dscp: cached
                .verdict()
                .wanted_dscp()
                .or(cnp_cached.verdict().wanted_dscp())
                .map(Dscp::from_bits),
            requests: known(slot.first_request.get()).zip(known(slot.expected.get())),
            last_response: known(slot.last_response.get()),
            notes: known(slot.notes.get()),
            hides_naks: slot.notes.get() & NAKS_HIDDEN != 0,
            fatal_nak: FatalNak::in_notes(slot.notes.get()),
        }
    }

    /// Whether this direction's last response is an ACK for all requests before `next_psn`. A NAK
    /// has a PSN too, so after any there is no telling.
    pub fn acknowledges_all(&self, next_psn: u32) -> bool {
        let has_naks = self.events[event::NAK] > 0 || self.events[event::RNR_NAK] > 0;
        let is_last = self.last_response == Some(next_psn.wrapping_sub(1) & PSN_MASK);
        is_last && !has_naks && !self.hides_naks
    }

    /// This reading, with only what was counted after an earlier one of the same slot.
    pub fn since(self, counts: Counts, events: [u64; 4]) -> Self {
        let events = std::array::from_fn(|at| self.events[at].saturating_sub(events[at]));
        Self { counts: self.counts - counts, events, ..self }
    }

    /// Adds the counters of `newer`, and takes over whatever else it knows.
    pub fn absorb(&mut self, newer: &Self) {
        self.counts += newer.counts;
        self.events = std::array::from_fn(|at| self.events[at].wrapping_add(newer.events[at]));
        self.marking = newer.marking.or(self.marking);
        self.cnp_marking = newer.cnp_marking.or(self.cnp_marking);
        self.wanted_dscp = newer.wanted_dscp.or(self.wanted_dscp);
        self.requests = newer.requests.or(self.requests);
        self.last_response = newer.last_response.or(self.last_response);
        self.notes = newer.notes.or(self.notes);
        self.hides_naks |= newer.hides_naks;
        self.fatal_nak = newer.fatal_nak.or(self.fatal_nak);
    }
}
