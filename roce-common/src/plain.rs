//! Recognises the plain packet: well-formed RoCE or TCP, in IP without options, in Ethernet.
//!
//! Every offset is a constant and fields are tested a word at a time, so this takes a fraction of
//! the instructions of [`crate::parse`]. It may decline any packet, but never differs from it.

use crate::frame::{Bytes, Frame};
use crate::key::{Addresses, FlowKey, Scope};
use crate::packet::{Class, Packet, ROCE_PORT, is_server_port, opcode, tcp};
use crate::parse::{
    AETH_LEN, BTH_LEN, Contents, ETHERNET_LEN, Envelope, ICRC_LEN, Mirrors, TCP_LEN, UDP_LEN,
    V4_LEN, V6_LEN, ethertype, open, protocol,
};

/// What to do with a plain packet. It is called from one place for each IP version and protocol,
/// so that each copy is compiled for that case alone.
pub trait Handler {
    type Output;
    fn handle(self, plain: Plain<'_>) -> Option<Self::Output>;
}

/// Headers that start like a plain packet's.
#[derive(Clone, Copy)]
pub struct Plain<'a> {
    /// They reach as far as any field that is read below.
    headers: &'a [u8],
    pub is_v6: bool,
    is_tcp: bool,
}

/// `None` asks for the full parser.
#[inline(always)]
pub fn recognise<H: Handler>(frame: &mut impl Bytes, handler: H) -> Option<H::Output> {
    let shortest = frame.header::<48>(0)?;
    let words = [u32::from_le_bytes(bytes(shortest, 12)), u32::from_le_bytes(bytes(shortest, 20))];
    dispatch(words, frame, handler)
}

/// The same, for a frame that may have anything in the place of its Ethernet header.
#[inline(always)]
pub(crate) fn recognise_as<H: Handler>(
    ethertype: u16,
    frame: &mut impl Bytes,
    handler: H,
) -> Option<H::Output> {
    let shortest = frame.header::<48>(0)?;
    let words = [start(ethertype, shortest[14]), u32::from_le_bytes(bytes(shortest, 20))];
    dispatch(words, frame, handler)
}

#[inline(always)]
const fn start(ethertype: u16, first_byte: u8) -> u32 {
    u32::from_le_bytes([(ethertype >> 8) as u8, ethertype as u8, first_byte, 0])
}

/// The first word has the EtherType and the IP version. The second has IPv4's fragment field, TTL
/// and protocol, where IPv6 has its next header.
#[inline(always)]
fn dispatch<H: Handler>(
    [first, second]: [u32; 2],
    frame: &mut impl Bytes,
    handler: H,
) -> Option<H::Output> {
    #[inline(always)]
    const fn unfragmented(protocol: u8) -> u32 {
        u32::from_le_bytes([0, 0, 0, protocol])
    }
    let plain = |headers, is_v6, is_tcp| Plain { headers, is_v6, is_tcp };
    if first & 0xff_ffff == start(ethertype::IPV4, 0x45) {
        let without_ttl_and_df = second & u32::from_le_bytes([0x3f, 0xff, 0, 0xff]);
        if without_ttl_and_df == unfragmented(protocol::UDP) {
            return handler.handle(plain(frame.header::<55>(0)?, false, false));
        } else if without_ttl_and_df == unfragmented(protocol::TCP) {
            return handler.handle(plain(frame.header::<48>(0)?, false, true));
        }
    } else if first & 0xf0_ffff == start(ethertype::IPV6, 0x60) {
        if second as u8 == protocol::UDP {
            return handler.handle(plain(frame.header::<75>(0)?, true, false));
        } else if second as u8 == protocol::TCP {
            return handler.handle(plain(frame.header::<68>(0)?, true, true));
        }
    }
    None
}

impl Plain<'_> {
    /// The flow's key, given the interface and scope of an [arriving](Packet::arriving) packet.
    #[inline(always)]
    pub fn key(self, arriving: FlowKey) -> Option<FlowKey> {
        let word = |at: u32| u64::from_le_bytes(self.ip(at));
        let (addresses, version) = if self.is_v6 {
            ([word(8), word(16), word(24), word(32)], Scope::IPV6)
        } else {
            ([word(12), 0, 0, 0], 0)
        };
        let (id, protocol) = if self.is_tcp {
            (u32::from_be_bytes(self.transport(0)), Scope::TCP)
        } else if self.transport(2) == ROCE_PORT.to_be_bytes() {
            (low_24_bits(self.transport(UDP_LEN + 4)), 0)
        } else {
            return None;
        };
        let scope = Scope(arriving.scope.0 | version | protocol);
        Some(FlowKey { addresses: Addresses(addresses), id, scope, ..arriving })
    }

    /// A SEND, a WRITE or a READ request of a reliable connection, as most RoCE packets are.
    #[inline(always)]
    pub fn is_request(self) -> bool {
        !self.is_tcp && u8::from_be_bytes(self.transport(UDP_LEN)) <= opcode::READ_REQUEST
    }

    /// Where the IP header says that the packet ends, unless it is BIG TCP and does not say.
    #[inline(always)]
    pub fn declared_end(self) -> Option<u32> {
        let (field, counted_from) = if self.is_v6 { (4, V6_LEN) } else { (2, 0) };
        match u16::from_be_bytes(self.ip(field)) {
            0 if self.is_tcp => None,
            len => Some(ETHERNET_LEN + counted_from + u32::from(len)),
        }
    }

    /// Fills in the rest of a packet that has its key and length, if the headers fit that length.
    /// The key is a step of its own so that the kernel can find the flow with few values to keep.
    #[inline(always)]
    pub fn fill(self, packet: &mut Packet) -> Option<()> {
        let end = self.declared_end().unwrap_or(packet.len);
        (packet.ethertype, packet.tos) = if self.is_v6 {
            (ethertype::IPV6, (u16::from_be_bytes(self.ip(0)) >> 4) as u8)
        } else {
            (ethertype::IPV4, u8::from_be_bytes(self.ip(1)))
        };
        packet.network_offset = ETHERNET_LEN;
        packet.traits |= Packet::IP;
        packet.src_port = u16::from_be_bytes(self.transport(0));
        packet.dst_port = u16::from_be_bytes(self.transport(2));
        let is_sound = end <= packet.len
            && if self.is_tcp { self.fill_tcp(end, packet) } else { self.fill_roce(end, packet) };
        is_sound.then_some(())
    }

    #[inline(always)]
    fn fill_tcp(self, end: u32, packet: &mut Packet) -> bool {
        let word = u16::from_be_bytes(self.transport(12));
        let header_len = u32::from(word >> 12) * 4;
        (packet.class, packet.protocol) = (Class::Tcp, protocol::TCP);
        packet.tcp_flags = word & tcp::ALL;
        packet.payload_offset = self.transport_offset() + header_len;
        header_len >= TCP_LEN && packet.payload_offset <= end
    }

    #[inline(always)]
    fn fill_roce(self, end: u32, packet: &mut Packet) -> bool {
        packet.protocol = protocol::UDP;
        packet.payload_offset = self.transport_offset() + UDP_LEN;
        packet.opcode = opcode::xrc_as_rc(u8::from_be_bytes(self.transport(UDP_LEN)));
        packet.class = if packet.opcode == opcode::CNP { Class::Cnp } else { Class::Roce };
        let psn: [u8; 4] = self.transport(UDP_LEN + 8);
        packet.psn = low_24_bits(psn);
        if psn[0] & 0x80 != 0 {
            packet.traits |= Packet::ACK_REQUESTED;
        }
        if packet.opcode == opcode::ACK {
            [packet.syndrome] = self.transport(UDP_LEN + BTH_LEN);
        }
        // Only an ACK needs room for an AETH, but hardly any other packet is shorter.
        let len = u32::from(u16::from_be_bytes(self.transport(4)));
        len >= UDP_LEN + BTH_LEN + AETH_LEN + ICRC_LEN
            && self.transport_offset() + len == end
            && !is_server_port(packet.src_port)
    }

    #[inline(always)]
    fn transport_offset(self) -> u32 {
        ETHERNET_LEN + if self.is_v6 { V6_LEN } else { V4_LEN }
    }

    #[inline(always)]
    fn ip<const N: usize>(self, at: u32) -> [u8; N] {
        bytes(self.headers, ETHERNET_LEN + at)
    }

    #[inline(always)]
    fn transport<const N: usize>(self, at: u32) -> [u8; N] {
        bytes(self.headers, self.transport_offset() + at)
    }
}

/// Offset and length are constants once this is inlined, so no check is left.
#[inline(always)]
fn bytes<const N: usize>(headers: &[u8], at: u32) -> [u8; N] {
    headers.get(at as usize..).and_then(<[u8]>::first_chunk).map_or([0; N], |bytes| *bytes)
}

#[inline(always)]
fn low_24_bits(word: [u8; 4]) -> u32 {
    u32::from_be_bytes(word) & 0xff_ffff
}

/// The whole [`Packet`] in one step, from an [arriving](Packet::arriving) one, as tests compare it
/// with the parser's.
#[inline(always)]
pub fn parse(frame: &mut impl Frame, packet: &mut Packet) -> Option<()> {
    struct Whole<'a>(&'a mut Packet, u32);
    impl Handler for Whole<'_> {
        type Output = ();

        #[inline(always)]
        fn handle(self, plain: Plain<'_>) -> Option<()> {
            let Self(packet, len) = self;
            let mut parsed = Packet { key: plain.key(packet.key)?, len, ..*packet };
            plain.fill(&mut parsed).map(|()| *packet = parsed)
        }
    }
    let wire_len = frame.wire_len();
    recognise(frame, Whole(packet, wire_len))
}

/// The same, by way of an [`Envelope`], as the kernel goes.
pub fn parse_enveloped(
    frame: &mut impl Frame,
    mirrors: Mirrors,
    packet: &mut Packet,
) -> Option<()> {
    struct Whole<'a>(&'a Envelope, u32);
    impl Handler for Whole<'_> {
        type Output = Packet;

        fn handle(self, plain: Plain<'_>) -> Option<Packet> {
            let Self(envelope, interface) = self;
            let mut packet = envelope.arriving(interface);
            packet.key = plain.key(packet.key)?;
            envelope.fill(plain, &mut packet).map(|()| packet)
        }
    }
    let mut outer = *packet;
    let quick = Envelope::one_tunnel(frame, mirrors, outer);
    let envelope = match quick.map(Contents::Flow).or_else(|| open(frame, mirrors, &mut outer))? {
        Contents::Flow(envelope) => envelope,
        Contents::Tunnel(envelope) => envelope.deeper(frame, mirrors)?,
        Contents::Other => {
            *packet = outer;
            return Some(());
        }
    };
    let second = if envelope.is_tunnelled() { envelope.deeper(frame, mirrors) } else { None };
    let envelope = second.unwrap_or(envelope);
    *packet = envelope.recognise(frame, Whole(&envelope, outer.key.interface))?;
    Some(())
}
