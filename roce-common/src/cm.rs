//! The connection manager's REQ and REP, which name both queue pairs of a connection.

use crate::frame::{Frame, be16, be32};
use crate::key::{Addresses, FlowKey, Scope};
use crate::packet::Packet;
use crate::shared::{Shared32, Shared64};

/// Offsets from the start of the Base Transport Header.
const MAD_HEADER: u32 = 20;
const BODY: u32 = 44;
const REQUEST_QP: u32 = 76;

const CLASS_CM: u8 = 0x07;
const REQUEST: u16 = 0x10;
const REPLY: u16 = 0x13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub is_reply: bool,
    /// The requester's communication id, which the reply repeats.
    pub connection: u32,
    /// The sender's own queue pair.
    pub qp: u32,
}

impl Message {
    /// Reads the message in a packet for which [`Packet::is_management`] holds.
    #[inline(always)]
    pub fn parse(frame: &mut impl Frame, packet: &Packet) -> Option<Self> {
        let bth = packet.payload_offset;
        let mad = frame.header::<18>(bth + MAD_HEADER)?;
        let (class, attribute) = (mad[1], be16::<16, 18>(mad));
        if class != CLASS_CM {
            return None;
        }
        let body = frame.header::<16>(bth + BODY)?;
        match attribute {
            REQUEST => {
                let connection = be32::<0, 16>(body);
                let qp = be32::<0, 4>(frame.header(bth + REQUEST_QP)?) >> 8;
                Some(Self { is_reply: false, connection, qp })
            }
            REPLY => {
                let (connection, qp) = (be32::<4, 16>(body), be32::<12, 16>(body) >> 8);
                Some(Self { is_reply: true, connection, qp })
            }
            _ => None,
        }
    }
}

pub const LOG_ENTRIES: usize = 4096;

/// A message in the kernel's log. The log overwrites itself, so it needs no reader and suits many.
#[derive(Default)]
#[repr(C)]
pub struct LogEntry {
    /// One more than the entry's position in the log, or zero while it is being written.
    pub serial: Shared64,
    addresses: [Shared64; 4],
    scope: Shared64,
    connection: Shared32,
    qp_and_kind: Shared32,
}

impl LogEntry {
    const IS_REPLY: u32 = 1 << 24;

    #[inline(always)]
    pub fn write(&self, position: u64, key: &FlowKey, message: Message) {
        // The swaps are barriers: readers check the serial on both sides of their copy.
        self.serial.compare_and_swap(self.serial.get(), 0);
        for (word, value) in self.addresses.iter().zip(key.addresses.0) {
            word.set(value);
        }
        self.scope.set(key.scope.0);
        self.connection.set(message.connection);
        self.qp_and_kind.set(message.qp | if message.is_reply { Self::IS_REPLY } else { 0 });
        self.serial.compare_and_swap(0, position + 1);
    }

    pub fn read(&self) -> (FlowKey, Message) {
        let addresses = Addresses(self.addresses.each_ref().map(Shared64::get));
        let key = FlowKey { addresses, scope: Scope(self.scope.get()), id: 1, interface: 0 };
        let word = self.qp_and_kind.get();
        let (is_reply, qp) = (word & Self::IS_REPLY != 0, word & !Self::IS_REPLY);
        (key, Message { is_reply, connection: self.connection.get(), qp })
    }
}
