//! The flow table: an index of slot numbers in front of a pool of slots.
//!
//! The kernel takes a slot from the free ring, fills in the key and links it into the index. User
//! space unlinks idle slots, waits out running programs and puts them back. Counters only grow, and
//! two slots for one key, after a race, are harmless because readers add them.

use crate::count::Tally;
use crate::follow::Follow;
use crate::key::{FlowKey, KEY_WORDS};
use crate::packet::{Class, Packet};
use crate::parse::Mirrors;
use crate::shared::{Mappable, Shared32, Shared64};
use crate::totals::CELL_BITS;
use crate::verdict::Verdict;

pub const BUCKET_ENTRIES: usize = 16;
/// Index entries for each slot. At an eighth full, most keys lie in the entry they hash to, and the
/// chance that a bucket overflows is below one in ten billion.
pub const ENTRIES_PER_SLOT: u32 = 8;

/// One cache line of slot numbers. Zero is an empty entry: slot 0 is never used.
pub type Bucket = [Shared32; BUCKET_ENTRIES];

/// Maps keys to index entries, in a way that a sender cannot predict.
#[derive(Default)]
#[repr(C)]
pub struct KeyHasher {
    /// Random and odd.
    multipliers: [Shared64; KEY_WORDS],
    /// 64 less the number of bits in an entry's position.
    shift: Shared64,
}

impl KeyHasher {
    /// For an index with a power of two of `entries`. `random` gives a number for each word of a key.
    pub fn seed(&self, entries: usize, random: impl Fn(usize) -> u64) {
        self.multipliers.iter().enumerate().for_each(|(at, word)| word.set(random(at) | 1));
        self.shift.set(u64::from(u64::BITS - entries.ilog2()));
    }

    /// The bucket of `key`, and the entry in it that is tried first. `is_v6` repeats what the key
    /// says, so that the fast path can give it as a constant.
    #[inline(always)]
    pub fn home(&self, key: &FlowKey, is_v6: bool) -> (u32, usize) {
        let words = key.words();
        let term = |at: usize| words[at].wrapping_mul(self.multipliers[at].get());
        let mut sum = term(0).wrapping_add(term(4)).wrapping_add(term(5));
        if is_v6 {
            sum = sum.wrapping_add(term(1)).wrapping_add(term(2)).wrapping_add(term(3));
        }
        // The sum alone is linear, and QP numbers come in runs.
        let mixed = (sum ^ sum >> 32).wrapping_mul(self.multipliers[1].get());
        let entry = mixed.wrapping_shr(self.shift.get() as u32) as usize;
        ((entry / BUCKET_ENTRIES) as u32, entry % BUCKET_ENTRIES)
    }
}

/// The two ends of the ring of free slots, in one word so that they are read together.
///
/// The kernel takes a slot by adding [`Self::TAKE`]. CPUs that race for the last one push the head
/// past the tail, and user space then refills from the head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FreeEnds(pub u64);

impl FreeEnds {
    pub const TAKE: u64 = 1 << 32;

    pub fn new(head: u32, tail: u32) -> Self {
        Self(u64::from(head) << 32 | u64::from(tail))
    }

    #[inline(always)]
    pub fn head(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn tail(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn available(self) -> u32 {
        (self.tail().wrapping_sub(self.head()) as i32).max(0) as u32
    }
}

/// Names the policy in force. Changing it makes every cached verdict stale at once.
///
/// From the top bit down: 19 of generation, 16 that are set if rules look at RoCE's source port,
/// and at the bottom the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub u64);

impl Stamp {
    const GENERATION_AT: u32 = 45;
    const CONTEXT_AT: u32 = 29;
    const CONTEXT: u64 = 0xffff << Self::CONTEXT_AT;
    pub const USES_CGROUPS: u64 = 1;
    /// The packets are a switch's copies, bare or inside GRE or ERSPAN.
    pub const MIRROR: u64 = 1 << 1;
    /// XDP discards those copies once they are counted.
    pub const CONSUMES: u64 = 1 << 2;
    /// No interface has one of [`crate::control::Link`]'s flags, so a packet can be read and
    /// counted without asking which does.
    pub const PLAIN_LINKS: u64 = 1 << 3;

    /// The stamp after this one, for rules that do or do not look at what a flow's key leaves out.
    pub fn next(self, uses_roce_src_port: bool, uses_cgroups: bool) -> Self {
        let last = u64::MAX >> Self::GENERATION_AT;
        // Zero is kept for the empty cache; 2 follows the last so that the banks still alternate.
        let generation = if self.generation() == last { 2 } else { self.generation() + 1 };
        let context = if uses_roce_src_port { Self::CONTEXT } else { 0 };
        Self(generation << Self::GENERATION_AT | context | u64::from(uses_cgroups))
    }

    pub fn with(self, flag: u64, is_set: bool) -> Self {
        Self(if is_set { self.0 | flag } else { self.0 & !flag })
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    pub fn mirrors(self) -> Mirrors {
        if self.has(Self::MIRROR) { Mirrors::Everything } else { Mirrors::Opaque }
    }

    #[inline(always)]
    pub fn generation(self) -> u64 {
        self.0 >> Self::GENERATION_AT
    }

    /// Which of the two copies of the policy is in force.
    #[inline(always)]
    pub fn bank(self) -> usize {
        (self.generation() & 1) as usize
    }

    /// Everything but the key that a verdict on `packet` depends on.
    #[inline(always)]
    pub fn question(self, packet: &Packet, cgroup: impl FnOnce() -> u64) -> Cached {
        let generation = u64::MAX << Self::GENERATION_AT;
        let circumstances = if packet.class != Class::Tcp {
            self.0 & (generation | u64::from(packet.src_port) << Self::CONTEXT_AT)
        } else if self.0 & Self::USES_CGROUPS != 0 {
            self.0 & generation | cgroup() << Self::CONTEXT_AT & Self::CONTEXT
        } else {
            self.0 & generation
        };
        let marking = u64::from(packet.dscp()) << 3 | u64::from(packet.pcp);
        Cached(circumstances | marking << Cached::ANSWER_BITS)
    }
}

/// A question from [`Stamp::question`] and its answer: the verdict and the cell of the totals. As
/// one word it can never be seen half written. It also tells readers the flow's latest marking.
///
/// From the top bit down: 19 of generation, 16 of source port or cgroup, 6 of DSCP, 3 of PCP, 10 of
/// verdict and 10 of cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cached(pub u64);

impl Cached {
    const ANSWER_BITS: u32 = Verdict::BITS + CELL_BITS;

    #[inline(always)]
    pub fn answered(self, verdict: Verdict, cell: u32) -> Self {
        Self(self.0 | u64::from(verdict.0 << CELL_BITS | cell))
    }

    /// It still tells the marking, and answers no question, as none has generation 0.
    #[inline(always)]
    pub fn expired(self) -> Self {
        Self(self.0 & !(u64::MAX << Stamp::GENERATION_AT))
    }

    #[inline(always)]
    pub fn answers(self, question: Self) -> bool {
        (self.0 ^ question.0) >> Self::ANSWER_BITS == 0
    }

    /// It answers `question`, and the answer is [`Verdict::PASS`].
    #[inline(always)]
    pub fn passes(self, question: Self) -> bool {
        (self.0 ^ question.0) >> CELL_BITS == 0
    }

    #[inline(always)]
    pub fn verdict(self) -> Verdict {
        Verdict((self.0 as u32) >> CELL_BITS & ((1 << Verdict::BITS) - 1))
    }

    #[inline(always)]
    pub fn cell(self) -> u32 {
        self.0 as u32 & ((1 << CELL_BITS) - 1)
    }

    /// The DSCP and PCP that were asked about, if anything was.
    pub fn marking(self) -> Option<(u8, u8)> {
        let marking = self.0 >> Self::ANSWER_BITS;
        (self.0 != 0).then_some(((marking >> 3) as u8 & 0x3f, marking as u8 & 7))
    }
}

/// Positions in [`Slot::events`]. RoCE and TCP use the same words.
pub mod event {
    pub const CNP: usize = 0;
    pub const NAK: usize = 1;
    pub const RNR_NAK: usize = 2;
    pub const RETRANSMIT: usize = 3;
    pub const ECE: usize = 0;
    pub const CWR: usize = 1;
    /// CE marks that AccECN's counter reported.
    pub const ACE: usize = 2;
}

/// Set in a word that holds a PSN, or notes, to tell it from one that holds nothing yet.
pub const KNOWN: u32 = 1 << 31;
/// Set in the notes of a flow whose ACKs were cut too short to tell them from NAKs.
pub const NAKS_HIDDEN: u32 = 1 << 30;
/// Where the notes hold the code of a fatal NAK that the flow carried, or 0.
pub const FATAL_NAK_SHIFT: u32 = 24;
pub const FATAL_NAK: u32 = 3 << FATAL_NAK_SHIFT;
pub const PSN_MASK: u32 = 0xff_ffff;
/// A request further back than this starts a new connection on a reused QP number.
pub const RETRANSMIT_WINDOW: u32 = 1 << 16;

/// One flow. A packet in sequence on the flow's own CPU touches only the first two cache lines.
#[derive(Default)]
#[repr(C)]
pub struct Slot {
    pub key: [Shared64; KEY_WORDS],
    /// A [`Cached`] verdict.
    pub cached: Shared64,
    /// RoCE: the PSN after the highest request. TCP: the state of AccECN's counter.
    pub expected: Shared32,
    /// The CPU that may write `own`.
    pub owner: Shared32,

    pub own: Tally,
    /// What other CPUs counted.
    pub visiting: Tally,

    pub events: [Shared64; 4],
    /// CNPs share their key with ACKs, but neither their marking nor their verdict.
    pub cnp_cached: Shared64,
    pub first_request: Shared32,
    pub last_response: Shared32,
    /// RoCE: an opcode above the UDP source port. TCP: the flags of the SYN or SYN-ACK.
    pub notes: Shared32,
    /// Raised by one when the slot is taken and when it is freed: odd while in use.
    pub incarnation: Shared32,
    /// User space's own: see its reclaimer.
    pub bookmark: Shared64,
}

// SAFETY: `repr(C)`, shared words only, and the size shows that there is no padding.
unsafe impl Mappable for Slot {}
const _: () = assert!(size_of::<Slot>() == 256);

impl Slot {
    #[inline(always)]
    pub fn holds(&self, key: &FlowKey, is_v6: bool) -> bool {
        let words = key.words();
        let same = |at: usize| self.key[at].get() == words[at];
        same(0) && same(4) && same(5) && (!is_v6 || same(1) && same(2) && same(3))
    }

    pub fn key(&self) -> FlowKey {
        FlowKey::from_words(self.key.each_ref().map(Shared64::get))
    }

    #[inline(always)]
    pub fn set_key(&self, key: &FlowKey) {
        for (word, value) in self.key.iter().zip(key.words()) {
            word.set(value);
        }
    }

    #[inline(always)]
    pub fn cache_for(&self, packet: &Packet) -> &Shared64 {
        if packet.class == Class::Cnp { &self.cnp_cached } else { &self.cached }
    }
}

impl Follow for Slot {
    #[inline(always)]
    fn expected(&self) -> &Shared32 {
        &self.expected
    }

    #[inline(always)]
    fn first_request(&self) -> &Shared32 {
        &self.first_request
    }

    #[inline(always)]
    fn last_response(&self) -> &Shared32 {
        &self.last_response
    }

    #[inline(always)]
    fn notes(&self) -> &Shared32 {
        &self.notes
    }

    #[inline(always)]
    fn event(&self, event: usize) -> &Shared64 {
        &self.events[event]
    }
}
