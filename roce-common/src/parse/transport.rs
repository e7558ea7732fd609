//! UDP, RoCEv2's Base Transport Header, and TCP.

use super::{LONGEST_DECLARED, Span, Step, header, require};
use crate::frame::{Frame, be16, be32};
use crate::key::Scope;
use crate::packet::{Class, Packet, is_server_port, opcode, syndrome, tcp};

pub const UDP_LEN: u32 = 8;
pub const BTH_LEN: u32 = 12;
pub const ICRC_LEN: u32 = 4;
pub const AETH_LEN: u32 = 4;
pub const TCP_LEN: u32 = 20;
/// The only partition key of Linux's RoCE ports, less its membership bit (Linux 6.12,
/// `IB_DEFAULT_PKEY_FULL` in include/rdma/ib_mad.h). DNS has its flags there, and NTP its poll rate.
const DEFAULT_PARTITION: u16 = 0x7fff;
const LOW_24_BITS: u32 = 0xff_ffff;

#[inline(always)]
pub fn udp<F: Frame>(frame: &mut F, datagram: Span, packet: &mut Packet) -> Step<Span> {
    require(datagram.len >= UDP_LEN)?;
    let udp = header::<F, 8>(frame, datagram.offset, packet)?;
    packet.src_port = be16::<0, 8>(udp);
    packet.dst_port = be16::<2, 8>(udp);
    packet.payload_offset = datagram.offset + UDP_LEN;
    let declared = match be16::<4, 8>(udp) {
        // A tunnel around BIG TCP (Linux, `udp_set_len` in `udp_tunnel_xmit_skb`).
        0 if datagram.len > LONGEST_DECLARED => datagram.len,
        declared => declared.into(),
    };
    // The length covers all of a fragmented datagram, and only part of that is here.
    require(
        declared >= UDP_LEN && (declared <= datagram.len || packet.is(Packet::FIRST_FRAGMENT)),
    )?;
    Ok(Span { offset: packet.payload_offset, len: declared.min(datagram.len) - UDP_LEN })
}

#[inline(always)]
pub fn roce<F: Frame>(frame: &mut F, payload: Span, packet: &mut Packet) -> Step<Class> {
    let may_be_a_reply = is_server_port(packet.src_port);
    if payload.len < BTH_LEN + ICRC_LEN {
        return Err(if may_be_a_reply { Class::Other } else { Class::Malformed });
    }
    let bth = header::<F, 12>(frame, payload.offset, packet)?;
    // A NIC may hash a connection to any source port, so the port alone does not decide.
    if may_be_a_reply && be16::<2, 12>(bth) & DEFAULT_PARTITION != DEFAULT_PARTITION {
        return Err(Class::Other);
    }
    packet.opcode = opcode::xrc_as_rc(bth[0]);
    packet.key.id = be32::<4, 12>(bth) & LOW_24_BITS;
    packet.psn = be32::<8, 12>(bth) & LOW_24_BITS;
    if bth[8] & 0x80 != 0 {
        packet.traits |= Packet::ACK_REQUESTED;
    }
    if packet.opcode == opcode::ACK {
        require(payload.len >= BTH_LEN + AETH_LEN + ICRC_LEN)?;
        // A capture that ends here still names the flow.
        let aeth = frame.header::<1>(payload.offset + BTH_LEN);
        packet.syndrome = aeth.map_or(syndrome::UNSEEN, |aeth| aeth[0]);
    }
    Ok(if packet.opcode == opcode::CNP { Class::Cnp } else { Class::Roce })
}

#[inline(always)]
pub fn tcp<F: Frame>(frame: &mut F, segment: Span, packet: &mut Packet) -> Step<Class> {
    require(segment.len >= TCP_LEN)?;
    let tcp = header::<F, 14>(frame, segment.offset, packet)?;
    let header_len = u32::from(tcp[12] >> 4) * 4;
    require(header_len >= TCP_LEN && header_len <= segment.len)?;
    packet.key.id = be32::<0, 14>(tcp);
    packet.key.scope.0 |= Scope::TCP;
    packet.src_port = be16::<0, 14>(tcp);
    packet.dst_port = be16::<2, 14>(tcp);
    packet.tcp_flags = be16::<12, 14>(tcp) & tcp::ALL;
    packet.payload_offset = segment.offset + header_len;
    Ok(Class::Tcp)
}
