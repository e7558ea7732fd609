//! The link-layer headers that captures start their packets with.

use roce_common::key::Direction;
use roce_common::parse::{ETHERNET_LEN, Layer};
use roce_model::flows::Mac;

const OUTGOING: u8 = 4;

/// The link-layer header that an interface's packets start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkType {
    Ethernet,
    RawIp,
    Cooked,
    Cooked2,
    Unknown(u16),
}

/// What a link header says.
pub struct LinkHeader {
    pub first: Layer,
    pub direction: Option<Direction>,
    pub ifindex: Option<u32>,
    /// How much longer it is than the Ethernet header that it replaced.
    pub excess: u32,
}

impl LinkType {
    pub fn of(number: u16) -> Self {
        match number {
            1 => Self::Ethernet,
            12 | 14 | 101 | 228 | 229 => Self::RawIp,
            113 => Self::Cooked,
            276 => Self::Cooked2,
            other => Self::Unknown(other),
        }
    }

    #[inline(always)]
    pub fn header(self, bytes: &[u8]) -> LinkHeader {
        let plain = |first| LinkHeader { first, direction: None, ifindex: None, excess: 0 };
        let cooked = |len: u32, protocol, kind, ifindex| LinkHeader {
            first: Layer::after(len, u16::from_be_bytes(protocol)),
            direction: Some(if kind == OUTGOING { Direction::Egress } else { Direction::Ingress }),
            ifindex,
            excess: len - ETHERNET_LEN,
        };
        match (self, bytes) {
            (Self::Ethernet, _) => plain(Layer::ETHERNET),
            (Self::RawIp, _) => plain(Layer::RAW_IP),
            (Self::Cooked, [_, kind, ..]) if bytes.len() >= 16 => {
                cooked(16, [bytes[14], bytes[15]], *kind, None)
            }
            (Self::Cooked2, &[high, low, _, _, a, b, c, d, _, _, kind, ..]) => {
                cooked(20, [high, low], kind, Some(u32::from_be_bytes([a, b, c, d])))
            }
            _ => plain(Layer::after(0, 0)),
        }
    }

    #[inline]
    pub fn sender(self, bytes: &[u8]) -> Option<Mac> {
        let at = if self == Self::Cooked2 { 12 } else { 6 };
        bytes.get(at..)?.first_chunk().copied().map(Mac)
    }
}
