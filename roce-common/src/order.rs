//! Requests that are not the next in sequence: late ones, resent ones, and new connections.
//!
//! A request in sequence touches nothing in here.

use crate::count::{Access, Concurrent};
use crate::follow::Follow;
use crate::shared::{Mappable, Shared32, Shared64};
use crate::table::{KNOWN, PSN_MASK, RETRANSMIT_WINDOW, Slot};

/// A flow must have been silent for this long before PSN 0 can be a new connection's.
pub const RESTART_SILENCE_MS: u64 = 1000;
/// A request that fills its gap later than this was resent. It is less than the usual ACK timeouts
/// (67 ms and up), and more than a busy host keeps a packet waiting.
pub const LATEST_MS: u64 = 40;

const BLOCKS: u32 = 16;
const BLOCK_PSNS: u32 = 32;
/// A request may be overtaken by this many and still be known as late.
pub const DEEPEST: u32 = (BLOCKS - 1) * BLOCK_PSNS;
/// So many PSNs before the first that is seen may still be on their way.
pub const UNDER_WAY: u32 = 256;

/// What is kept beside each [`Slot`], under the same number.
#[derive(Default)]
#[repr(C)]
pub struct Order {
    /// Requests that filled a gap. They are not among the slot's retransmissions, so that no reader
    /// can see one counted there and not yet here.
    pub late: Shared64,
    /// How often PSN 0 was taken for a new connection.
    pub restarts: Shared32,
    /// The slot's `expected` when the flow was last found at rest.
    rested_at: Shared32,
}

// SAFETY: `repr(C)`, shared words only, and the size shows that there is no padding.
unsafe impl Mappable for Order {}
const _: () = assert!(size_of::<Order>() == 16);

impl Order {
    /// Set in `rested_at` once a new connection has begun from there.
    const RESTARTED: u32 = 1 << 30;

    #[inline(always)]
    pub fn clear(&self) {
        self.late.set(0);
        self.restarts.set(0);
        self.rested_at.set(0);
    }

    /// Whether [`Self::rest`] would change anything. A connection that ends exactly where the one
    /// before it did may be a sender that gets no ACKs and tries again, so it never rests.
    pub fn may_rest(&self, next_psn: u32) -> bool {
        next_psn <= RETRANSMIT_WINDOW && self.rested_at.get() & !Self::RESTARTED != KNOWN | next_psn
    }

    /// Notes that all requests before `next_psn` were acknowledged, and silence followed. Only user
    /// space can tell, as it takes the opposite direction and a clock.
    pub fn rest(&self, next_psn: u32) {
        if self.may_rest(next_psn) {
            self.rested_at.set(KNOWN | next_psn);
        }
    }

    /// Starts the slot's sequence anew, if a request with `psn` opens a new connection. NCCL starts
    /// every queue pair at PSN 0 (`sq_psn` in its src/transport/net_ib/connect.cc).
    #[inline(always)]
    pub fn restart(&self, slot: &impl Follow, psn: u32, packets: u32) -> bool {
        let expected = slot.expected().get();
        if psn != 0 || expected == 0 || self.rested_at.get() != expected {
            return false;
        }
        self.rested_at.set(expected | Self::RESTARTED);
        self.restarts.add(1);
        slot.first_request().set(KNOWN);
        slot.expected().set(KNOWN | packets);
        true
    }
}

/// The PSNs that a live flow has lately passed over. A capture has room for a fuller account.
///
/// Sprayed packets differ in their source ports, so several CPUs may be at it at once.
#[derive(Default)]
#[repr(transparent)]
pub struct Gaps([Shared64; BLOCKS as usize]);

/// Which round of the ring it is for, when it last got a gap, and a bit for each missing PSN. As
/// one word it needs no lock, and what an earlier flow left in it is simply too old.
#[derive(Clone, Copy)]
struct Block(u64);

impl Block {
    const TIME_AT: u32 = BLOCK_PSNS;
    const TIME_MASK: u64 = (1 << 17) - 1;
    const ROUND_AT: u32 = Self::TIME_AT + 17;

    #[inline(always)]
    fn new(psn: u32, missing: u32, now_ms: u64) -> Self {
        let time = (now_ms & Self::TIME_MASK) << Self::TIME_AT;
        Self(Self::round(psn) << Self::ROUND_AT | time | u64::from(missing))
    }

    #[inline(always)]
    fn round(psn: u32) -> u64 {
        u64::from(psn / (BLOCKS * BLOCK_PSNS))
    }

    /// The PSNs around `psn` that may still come late.
    #[inline(always)]
    fn awaited(self, psn: u32, now_ms: u64) -> u32 {
        let age = now_ms.wrapping_sub(self.0 >> Self::TIME_AT) & Self::TIME_MASK;
        let is_current = self.0 >> Self::ROUND_AT == Self::round(psn) && age <= LATEST_MS;
        if is_current { self.0 as u32 } else { 0 }
    }
}

impl Gaps {
    /// Counts `packets` requests from `psn` on, which is not the PSN that `slot` expects.
    #[inline(always)]
    pub fn follow(&self, slot: &Slot, order: &Order, psn: u32, packets: u32, now_ms: u64) {
        if order.restart(slot, psn, packets) {
            return;
        }
        let expected = slot.expected.get();
        let ahead = psn.wrapping_sub(expected) & PSN_MASK;
        if expected == 0 {
            self.open(psn, UNDER_WAY, now_ms);
        } else if ahead <= RETRANSMIT_WINDOW {
            self.open(psn, ahead.min(DEEPEST), now_ms);
        } else if packets == 1 && self.fill(psn, now_ms) {
            Concurrent::add(&order.late, 1);
            return;
        }
        slot.follow_stray::<Concurrent>(expected, psn, packets.into());
    }

    #[inline(always)]
    fn block(&self, psn: u32) -> &Shared64 {
        &self.0[(psn / BLOCK_PSNS % BLOCKS) as usize]
    }

    /// Notes that the `len` PSNs before `end` are missing. No step depends on the one before it,
    /// or else the verifier would follow each way through all of them.
    #[inline(always)]
    fn open(&self, end: u32, len: u32, now_ms: u64) {
        let last = end.wrapping_sub(1) & PSN_MASK;
        // Both count back from the end of the block that holds `last`.
        let start = BLOCK_PSNS - 1 - last % BLOCK_PSNS;
        // Hidden, or the compiler drops the loop's own bound, which the verifier needs.
        let reach = core::hint::black_box(start + len);
        let mut up_to_last = u32::MAX >> start;
        for step in 0..BLOCKS {
            let passed = step * BLOCK_PSNS;
            if passed >= reach {
                break;
            }
            let before_gap = (u64::from(u32::MAX) >> (reach - passed).min(BLOCK_PSNS)) as u32;
            let psn = last.wrapping_sub(passed) & PSN_MASK;
            let word = self.block(psn);
            let before = Block(word.get());
            let gap = up_to_last & !before_gap;
            let renewed = Block::new(psn, before.awaited(psn, now_ms) | gap, now_ms);
            // It fails only if another CPU has just found the block current, or made it so.
            if word.compare_and_swap(before.0, renewed.0) != before.0 {
                word.or(gap.into());
            }
            up_to_last = u32::MAX;
        }
    }

    /// Whether `psn` was awaited. From now on it is not.
    #[inline(always)]
    fn fill(&self, psn: u32, now_ms: u64) -> bool {
        let word = self.block(psn);
        let bit = 1 << (psn % BLOCK_PSNS);
        if Block(word.get()).awaited(psn, now_ms) & bit == 0 {
            return false;
        }
        word.and(!u64::from(bit)) as u32 & bit != 0
    }
}
