//! Totals by interface, direction, class and DSCP, kept per CPU and outside the flow table.
//!
//! A combination claims a cell when it is first seen, so memory does not grow with interfaces.

use crate::key::Scope;
use crate::packet::{Class, Packet};

pub const CELL_BITS: u32 = 10;
/// Cells for each CPU.
pub const CELLS: u32 = 1 << CELL_BITS;
/// The cells before this one take the overflow of each [`Class`], so the sums stay exact.
pub const MISSES_CELL: u32 = Class::ALL.len() as u32;
pub const FIRST_KEYED_CELL: u32 = MISSES_CELL + 1;
pub const CELL_PROBES: u32 = 16;

/// Why a packet got no slot: a position in the packet counters of [`MISSES_CELL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    TableFull,
    /// Counted in a slot, but one that its bucket had no room to list.
    BucketFull,
    /// Not a miss of the table: the kernel had no memory to make a packet writable.
    RewriteFailed,
    /// Nor this: the packet is a tunnel's that the parser does not look into.
    UnreadTunnel,
}

/// What a cell counts. Zero is a free cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CellKey(pub u64);

impl CellKey {
    const TAKEN: u64 = 1 << 2;
    const HAS_DSCP: u64 = 1 << 3;

    #[inline(always)]
    pub fn of(packet: &Packet) -> Self {
        let is_sound = packet.is(Packet::IP) && packet.class != Class::Malformed;
        let dscp = if is_sound { Self::HAS_DSCP | u64::from(packet.dscp()) << 8 } else { 0 };
        let direction = packet.key.scope.0 & (Scope::INGRESS | Scope::EGRESS);
        let place = u64::from(packet.key.interface) << 32 | direction;
        Self(Self::TAKEN | place | dscp | (packet.class as u64) << 16)
    }

    /// The cell to try at the given attempt.
    #[inline(always)]
    pub fn probe(self, attempt: u32) -> u32 {
        let hash = (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32;
        ((hash + attempt) % CELLS).max(FIRST_KEYED_CELL) % CELLS
    }

    /// The same on another interface.
    pub fn on(self, interface: u32) -> Self {
        Self(u64::from(interface) << 32 | u64::from(self.0 as u32))
    }

    pub fn interface(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn direction(self) -> Option<crate::key::Direction> {
        Scope(self.0).direction()
    }

    pub fn class(self) -> Class {
        Class::ALL[(self.0 >> 16) as usize % Class::ALL.len()]
    }

    pub fn dscp(self) -> Option<u8> {
        (self.0 & Self::HAS_DSCP != 0).then_some((self.0 >> 8) as u8)
    }
}
