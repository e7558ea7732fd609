//! Follows the gaps in a flow's request PSNs, to tell late packets from resent ones.

use std::collections::VecDeque;

use roce_common::follow::Follow;
use roce_common::order::{Order, RESTART_SILENCE_MS};
use roce_common::packet::{Packet, opcode};
use roce_common::table::{KNOWN, PSN_MASK, RETRANSMIT_WINDOW, event};
use roce_model::flows::Disorder;
use roce_model::flows::psn::distance;

/// Beyond so many open gaps the oldest is forgotten, and what fills it counts as resent.
const MAX_GAPS: usize = 4096;
/// The same for gaps that are too old for a late packet to fill.
const MAX_OLD_GAPS: usize = 256;
/// So many PSNs before the first that is seen may still be on their way. At 400 Gb/s, 12,000 packets
/// of 4 KiB pass in [`LATEST_NS`].
const UNDER_WAY: u32 = 1 << 14;
/// Another path delays a packet by less than this, and a sender's timeout takes longer.
const LATEST_NS: u64 = 1_000_000;
/// A jump after such a silence is a new connection with the same queue pair number.
const SILENCE_NS: u64 = RESTART_SILENCE_MS * 1_000_000;

const FOLLOWS_READ: u32 = 1 << 30;

/// PSNs in a row that have not been seen.
#[derive(Clone, Copy, Default)]
struct PsnGap {
    first: u32,
    len: u32,
    /// Whether requests with these PSNs must have been sent. A READ uses up a PSN for each packet
    /// of its response.
    is_certain: bool,
    opened_ns: u64,
}

#[derive(Default)]
struct PsnGaps {
    open: VecDeque<PsnGap>,
    disorder: Disorder,
    order: Order,
}

/// The order of one flow's request PSNs so far.
#[derive(Default)]
pub struct PsnSequence {
    /// The PSN after the highest, with [`KNOWN`].
    expected: u32,
    highest_ns: u64,
    /// The first PSN, with [`FOLLOWS_READ`] while the highest request is a READ.
    first: u32,
    first_ns: u64,
    /// Flows in order need none.
    gaps: Option<Box<PsnGaps>>,
}

impl PsnSequence {
    /// Tells whether the request is the highest so far.
    #[inline(always)]
    pub fn note(&mut self, request: &Packet, now: u64) -> bool {
        let is_read = request.opcode == opcode::READ_REQUEST;
        let is_highest =
            self.expected == KNOWN | request.psn || self.is_highest(request.psn, is_read, now);
        if is_highest {
            self.expected = KNOWN | (request.psn + 1) & PSN_MASK;
            self.first = self.first & PSN_MASK | if is_read { FOLLOWS_READ } else { 0 };
            self.highest_ns = now;
        }
        is_highest
    }

    /// Starts anew if the request, which `slot` has just counted as resent, opens a new connection.
    /// `is_acknowledged` tells whether the peer has all requests before a PSN.
    pub fn restart(
        &mut self,
        request: &Packet,
        now: u64,
        slot: &impl Follow,
        is_acknowledged: impl FnOnce(u32) -> bool,
    ) -> bool {
        let Some(gaps) = &mut self.gaps else { return false };
        let next_psn = self.expected & PSN_MASK;
        let was_silent = now.saturating_sub(self.highest_ns) >= SILENCE_NS;
        if was_silent && is_acknowledged(next_psn) {
            gaps.order.rest(next_psn);
        }
        if !gaps.order.restart(slot, request.psn, 1) {
            return false;
        }
        let resent = slot.event(event::RETRANSMIT);
        resent.set(resent.get().saturating_sub(1));
        gaps.open.clear();
        gaps.disorder.restarts = gaps.order.restarts.get();
        self.expected = KNOWN | request.psn;
        self.note(request, now)
    }

    /// Notes a PSN that is not the expected one, and tells whether the sequence goes on from it.
    #[cold]
    fn is_highest(&mut self, psn: u32, is_read: bool, now: u64) -> bool {
        if self.expected == 0 {
            (self.first, self.first_ns) = (psn, now);
            return true;
        }
        let gaps = self.gaps.get_or_insert_with(|| {
            let (first, opened_ns) = (distance(UNDER_WAY, self.first & PSN_MASK), self.first_ns);
            let before_first = PsnGap { first, len: UNDER_WAY, is_certain: false, opened_ns };
            Box::new(PsnGaps { open: [before_first].into(), ..PsnGaps::default() })
        });
        if distance(psn, self.expected) <= RETRANSMIT_WINDOW {
            gaps.fill(psn, is_read, now);
            return false;
        }
        let len = distance(self.expected, psn);
        if len <= RETRANSMIT_WINDOW && now.abs_diff(self.highest_ns) < SILENCE_NS {
            let first = self.expected & PSN_MASK;
            let gap =
                PsnGap { first, len, is_certain: self.first & FOLLOWS_READ == 0, opened_ns: now };
            gaps.insert(gaps.open.len(), &[gap], now);
        }
        true
    }

    /// `None` before the first request.
    pub fn next_psn(&self) -> Option<u32> {
        (self.expected != 0).then_some(self.expected & PSN_MASK)
    }

    pub fn disorder(&self) -> Disorder {
        self.gaps.as_ref().map(|gaps| gaps.disorder).unwrap_or_default()
    }
}

impl PsnGap {
    fn is_recent(self, now: u64) -> bool {
        now.abs_diff(self.opened_ns) <= LATEST_NS
    }

    fn missing(self) -> u64 {
        if self.is_certain { self.len.into() } else { 0 }
    }
}

impl PsnGaps {
    fn insert(&mut self, at: usize, gaps: &[PsnGap], now: u64) {
        for gap in gaps.iter().rev().filter(|gap| gap.len > 0) {
            self.disorder.missing += gap.missing();
            self.open.insert(at, *gap);
        }
        while let Some(oldest) = self.open.front() {
            let most = if oldest.is_recent(now) { MAX_GAPS } else { MAX_OLD_GAPS };
            if self.open.len() <= most {
                break;
            }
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
        self.disorder.late += u64::from(gap.is_recent(now));
        let before = PsnGap { len: distance(gap.first, psn), ..gap };
        let after = PsnGap {
            first: (psn + 1) & PSN_MASK,
            len: gap.len - before.len - 1,
            is_certain: gap.is_certain && !is_read,
            ..gap
        };
        self.insert(at, &[before, after], now);
    }
}
