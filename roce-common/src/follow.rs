//! What a flow's transport headers tell: its sequence, its NAKs and CNPs, and TCP's echoes of ECN.

use crate::count::{Access, Volume};
use crate::packet::{Class, Packet, opcode, syndrome, tcp};
use crate::shared::{Shared32, Shared64};
use crate::table::{
    FATAL_NAK, FATAL_NAK_SHIFT, KNOWN, NAKS_HIDDEN, PSN_MASK, RETRANSMIT_WINDOW, event,
};

const ACE_START: u32 = 5;
const ACE_COUNTING: u32 = 1 << 8;
/// The packet after an AccECN SYN uses the field to answer the SYN-ACK.
const ACE_AFTER_NEXT: u32 = 1 << 9;

/// The words are those of a [`crate::table::Slot`]. A capture keeps them in less room.
pub trait Follow {
    fn expected(&self) -> &Shared32;
    fn first_request(&self) -> &Shared32;
    fn last_response(&self) -> &Shared32;
    fn notes(&self) -> &Shared32;
    /// It is asked for only to be changed.
    fn event(&self, event: usize) -> &Shared64;

    /// Keeps what pairing needs from a packet that missed the cache, as a flow's first does.
    #[inline(always)]
    fn note(&self, packet: &Packet) {
        // A CNP's source port is often 0 and says nothing about the connection.
        if packet.class == Class::Roce || (packet.class == Class::Cnp && self.notes().get() == 0) {
            let kept = KNOWN | self.notes().get() & FATAL_NAK;
            self.notes().set(kept | u32::from(packet.opcode) << 16 | u32::from(packet.src_port));
        }
    }

    /// Counts what the transport header tells. A request that is not the next in sequence is left to
    /// `stray`, which sees to [`Self::follow_stray`].
    #[inline(always)]
    fn follow<A: Access>(&self, packet: &Packet, volume: Volume, stray: impl FnOnce()) {
        match packet.class {
            Class::Tcp => self.follow_tcp::<A>(packet.tcp_flags, volume),
            Class::Cnp => A::add(self.event(event::CNP), volume.packets),
            _ if opcode::is_response(packet.opcode) => self.follow_response::<A>(packet, volume),
            _ if opcode::is_reliable(packet.opcode) => {
                self.follow_request(packet.psn, volume, stray);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn follow_request(&self, psn: u32, volume: Volume, stray: impl FnOnce()) {
        if self.expected().get() == KNOWN | psn {
            self.expect_after(psn, volume.packets);
        } else {
            core::hint::cold_path();
            stray();
        }
    }

    /// A request behind the highest one is a retransmission. One ahead proves nothing: a READ uses
    /// up a PSN for each packet of its response. The caller has read `expected`, which another CPU
    /// may have moved since.
    #[inline(always)]
    fn follow_stray<A: Access>(&self, expected: u32, psn: u32, packets: u64) {
        let behind = expected.wrapping_sub(psn) & PSN_MASK;
        if expected != 0 && (1..=RETRANSMIT_WINDOW).contains(&behind) {
            A::add(self.event(event::RETRANSMIT), packets);
            return;
        }
        if expected == 0 || (1..=PSN_MASK / 2).contains(&behind) {
            self.first_request().set(KNOWN | psn);
        }
        self.expect_after(psn, packets);
    }

    #[inline(always)]
    fn expect_after(&self, psn: u32, packets: u64) {
        self.expected().set(KNOWN | psn.wrapping_add(packets as u32) & PSN_MASK);
    }

    #[inline(always)]
    fn follow_response<A: Access>(&self, packet: &Packet, volume: Volume) {
        self.last_response().set(KNOWN | packet.psn);
        if packet.syndrome == syndrome::SEQUENCE_NAK {
            A::add(self.event(event::NAK), volume.packets);
        } else if packet.syndrome & syndrome::KIND == syndrome::RNR_NAK {
            A::add(self.event(event::RNR_NAK), volume.packets);
        } else if packet.syndrome == syndrome::UNSEEN {
            self.notes().set(self.notes().get() | NAKS_HIDDEN);
        } else if syndrome::FATAL_NAKS.contains(&packet.syndrome) {
            let code = u32::from(packet.syndrome) << FATAL_NAK_SHIFT & FATAL_NAK;
            self.notes().set(self.notes().get() & !FATAL_NAK | code);
        }
    }

    #[inline(always)]
    fn follow_tcp<A: Access>(&self, flags: u16, volume: Volume) {
        if flags & tcp::SYN != 0 {
            // Here the ECN flags negotiate; they report no congestion.
            self.notes().set(KNOWN | u32::from(flags));
            let is_reply = flags & tcp::ACK != 0;
            self.expected().set(match tcp::ace(flags) {
                0b111 if !is_reply => ACE_AFTER_NEXT,
                0b010 | 0b011 | 0b100 | 0b110 if is_reply => ACE_COUNTING | ACE_START,
                _ => 0,
            });
            return;
        }
        if flags & tcp::ECE != 0 {
            A::add(self.event(event::ECE), volume.packets);
        }
        if flags & tcp::CWR != 0 {
            // Segmentation keeps CWR on the first segment only.
            A::add(self.event(event::CWR), 1);
        }
        let (state, now) = (self.expected().get(), ACE_COUNTING | tcp::ace(flags));
        if state == ACE_AFTER_NEXT {
            self.expected().set(ACE_COUNTING | ACE_START);
        } else if state != 0 && state != now {
            A::add(self.event(event::ACE), u64::from(now.wrapping_sub(state) & 7));
            self.expected().set(now);
        }
    }
}
