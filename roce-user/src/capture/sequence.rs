//! Follows the gaps in a flow's request PSNs, to tell late packets from resent ones.

use std::collections::VecDeque;

use roce_common::packet::{Packet, opcode};
use roce_common::table::{KNOWN, PSN_MASK, RETRANSMIT_WINDOW};

use crate::flows::Disorder;

/// Beyond so many open gaps the oldest is forgotten, and what fills it counts as resent.
const MAX_GAPS: usize = 256;

/// PSNs in a row that have not been seen.
#[derive(Clone, Copy)]
struct Gap {
    first: u32,
    len: u32,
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
    /// A READ uses up a PSN for each packet of its response, so a jump after it is no gap.
    follows_read: bool,
    gaps: Option<Box<Gaps>>,
}

fn distance(from: u32, to: u32) -> u32 {
    to.wrapping_sub(from) & PSN_MASK
}

impl Sequence {
    #[inline(always)]
    pub fn note(&mut self, request: &Packet) {
        if self.expected == KNOWN | request.psn || self.is_highest(request.psn) {
            self.expected = KNOWN | (request.psn + 1) & PSN_MASK;
            self.follows_read = request.opcode == opcode::READ_REQUEST;
        }
    }

    /// Notes a PSN that is not the expected one, and tells whether the sequence goes on from it.
    #[cold]
    fn is_highest(&mut self, psn: u32) -> bool {
        if self.expected == 0 {
            return true;
        }
        if distance(psn, self.expected) <= RETRANSMIT_WINDOW {
            if let Some(gaps) = &mut self.gaps {
                gaps.fill(psn);
            }
            return false;
        }
        let len = distance(self.expected, psn);
        // A longer jump is a new connection.
        if len <= RETRANSMIT_WINDOW && !self.follows_read {
            let gap = Gap { first: self.expected & PSN_MASK, len };
            self.gaps.get_or_insert_default().add(gap);
        }
        true
    }

    pub fn disorder(&self) -> Disorder {
        self.gaps.as_ref().map(|gaps| gaps.disorder).unwrap_or_default()
    }
}

impl Gaps {
    fn add(&mut self, gap: Gap) {
        self.disorder.missing += u64::from(gap.len);
        self.open.push_back(gap);
        self.forget_oldest();
    }

    fn fill(&mut self, psn: u32) {
        let Some(at) = self.open.iter().rposition(|gap| distance(gap.first, psn) < gap.len) else {
            return;
        };
        self.disorder.missing -= 1;
        self.disorder.late += 1;
        let Gap { first, len } = self.open[at];
        let before = Gap { first, len: distance(first, psn) };
        let after = Gap { first: (psn + 1) & PSN_MASK, len: len - before.len - 1 };
        self.open.remove(at);
        for part in [after, before].into_iter().filter(|part| part.len > 0) {
            self.open.insert(at, part);
        }
        self.forget_oldest();
    }

    fn forget_oldest(&mut self) {
        if self.open.len() > MAX_GAPS {
            self.open.pop_front();
        }
    }
}
