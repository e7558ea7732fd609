//! Follows the gaps in a flow's request PSNs, to tell late packets from resent ones.

use std::collections::VecDeque;

use roce_common::packet::{Packet, opcode};
use roce_common::table::{KNOWN, PSN_MASK, RETRANSMIT_WINDOW};
use roce_model::flows::Disorder;
use roce_model::flows::psn::distance;

/// Beyond so many open gaps the oldest is forgotten, and what fills it counts as resent.
const MAX_GAPS: usize = 256;
/// Another path delays a packet by less than this, and a sender's timeout takes longer.
const LATEST_NS: u64 = 1_000_000;
/// A jump after such a silence is a new connection with the same queue pair number.
const SILENCE_NS: u64 = 1_000_000_000;
/// So many PSNs before a capture's first may still be on their way.
const UNDER_WAY: u32 = 256;

/// PSNs in a row that have not been seen.
#[derive(Clone, Copy, Default)]
struct Gap {
    first: u32,
    len: u32,
    /// Whether requests with these PSNs must have been sent. A READ uses up a PSN for each packet
    /// of its response.
    is_certain: bool,
    opened_ns: u64,
}

#[derive(Default)]
struct Gaps {
    open: VecDeque<Gap>,
    disorder: Disorder,
}

#[derive(Default)]
pub struct Sequence {
    /// The PSN after the highest, with [`KNOWN`].
    expected: u32,
    follows_read: bool,
    highest_ns: u64,
    before_first: Gap,
    /// Flows in order need none.
    gaps: Option<Box<Gaps>>,
}

impl Sequence {
    #[inline(always)]
    pub fn note(&mut self, request: &Packet, now: u64) {
        let is_read = request.opcode == opcode::READ_REQUEST;
        if self.expected == KNOWN | request.psn || self.is_highest(request.psn, is_read, now) {
            self.expected = KNOWN | (request.psn + 1) & PSN_MASK;
            self.follows_read = is_read;
            self.highest_ns = now;
        }
    }

    /// Notes a PSN that is not the expected one, and tells whether the sequence goes on from it.
    #[cold]
    fn is_highest(&mut self, psn: u32, is_read: bool, now: u64) -> bool {
        if self.expected == 0 {
            let first = distance(UNDER_WAY, psn);
            self.before_first = Gap { first, len: UNDER_WAY, is_certain: false, opened_ns: now };
            return true;
        }
        let gaps = self.gaps.get_or_insert_with(|| {
            Box::new(Gaps { open: [self.before_first].into(), ..Gaps::default() })
        });
        if distance(psn, self.expected) <= RETRANSMIT_WINDOW {
            gaps.fill(psn, is_read, now);
            return false;
        }
        let len = distance(self.expected, psn);
        if len <= RETRANSMIT_WINDOW && now.abs_diff(self.highest_ns) < SILENCE_NS {
            let first = self.expected & PSN_MASK;
            let gap = Gap { first, len, is_certain: !self.follows_read, opened_ns: now };
            gaps.insert(gaps.open.len(), &[gap]);
        }
        true
    }

    pub fn disorder(&self) -> Disorder {
        self.gaps.as_ref().map(|gaps| gaps.disorder).unwrap_or_default()
    }
}

impl Gap {
    fn missing(self) -> u64 {
        if self.is_certain { self.len.into() } else { 0 }
    }
}

impl Gaps {
    fn insert(&mut self, at: usize, gaps: &[Gap]) {
        for gap in gaps.iter().rev().filter(|gap| gap.len > 0) {
            self.disorder.missing += gap.missing();
            self.open.insert(at, *gap);
        }
        if self.open.len() > MAX_GAPS {
            self.open.pop_front();
        }
    }

    fn fill(&mut self, psn: u32, is_read: bool, now: u64) {
        let Some(at) = self.open.iter().rposition(|gap| distance(gap.first, psn) < gap.len) else {
            return;
        };
        let gap = self.open[at];
        self.open.remove(at);
        self.disorder.missing -= gap.missing();
        self.disorder.late += u64::from(now.abs_diff(gap.opened_ns) <= LATEST_NS);
        let before = Gap { len: distance(gap.first, psn), ..gap };
        let after = Gap {
            first: (psn + 1) & PSN_MASK,
            len: gap.len - before.len - 1,
            is_certain: gap.is_certain && !is_read,
            ..gap
        };
        self.insert(at, &[before, after]);
    }
}
