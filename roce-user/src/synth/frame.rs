//! Builds well-formed frames, with valid checksums and ICRC.

use std::net::IpAddr;

use roce_common::packet::{ROCE_PORT, opcode, tcp};
use roce_common::parse::{ethertype, protocol};

/// ToS bytes: DSCP 26 and DSCP 48, both with ECT(0).
pub const ROCE_TOS: u8 = 106;
pub const CNP_TOS: u8 = 194;

#[derive(Clone, Debug)]
pub enum Body {
    Roce { qp: u32, opcode: u8, psn: u32, payload: Vec<u8> },
    Tcp { dst_port: u16, flags: u16, payload_len: usize },
    Udp { dst_port: u16, payload: Vec<u8> },
    Ip { protocol: u8, payload: Vec<u8> },
}

/// Both addresses must be of one version.
#[derive(Clone, Debug)]
pub struct Frame {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub tos: u8,
    pub src_port: u16,
    /// Whole tags, outermost first.
    pub tags: Vec<u16>,
    pub body: Body,
}

impl Frame {
    pub fn new(src: IpAddr, dst: IpAddr, body: Body) -> Self {
        Self { src, dst, tos: 0, src_port: 49152, tags: Vec::new(), body }
    }

    pub fn roce(src: IpAddr, dst: IpAddr, qp: u32, opcode: u8, psn: u32, payload: Vec<u8>) -> Self {
        Self::new(src, dst, Body::Roce { qp, opcode, psn, payload }).tos(ROCE_TOS)
    }

    /// An RDMA WRITE of `len` bytes, a multiple of four.
    pub fn write(src: IpAddr, dst: IpAddr, qp: u32, psn: u32, len: usize) -> Self {
        let payload = [&[0; 12][..], &(len as u32).to_be_bytes(), &vec![0; len]].concat();
        Self::roce(src, dst, qp, opcode::WRITE_ONLY, psn, payload)
    }

    /// An ACK, or with another `syndrome` than 0 a NAK.
    pub fn ack(src: IpAddr, dst: IpAddr, qp: u32, psn: u32, syndrome: u8) -> Self {
        Self::roce(src, dst, qp, opcode::ACK, psn, vec![syndrome, 0, 0, 0])
    }

    /// As ConnectX sends it: from port 0.
    pub fn cnp(src: IpAddr, dst: IpAddr, qp: u32) -> Self {
        Self::roce(src, dst, qp, opcode::CNP, 0, vec![0; 16]).tos(CNP_TOS).port(0)
    }

    pub fn tcp(
        src: IpAddr,
        dst: IpAddr,
        (src_port, dst_port): (u16, u16),
        flags: u16,
        payload_len: usize,
    ) -> Self {
        Self::new(src, dst, Body::Tcp { dst_port, flags, payload_len }).port(src_port)
    }

    pub fn tos(self, tos: u8) -> Self {
        Self { tos, ..self }
    }

    pub fn port(self, src_port: u16) -> Self {
        Self { src_port, ..self }
    }

    pub fn tagged(self, tags: &[u16]) -> Self {
        Self { tags: tags.into(), ..self }
    }

    pub fn build(&self) -> Vec<u8> {
        let mac =
            |address| [&[2, 0][..], octets(address).last_chunk::<4>().unwrap_or(&[0; 4])].concat();
        let mut frame = [mac(self.dst), mac(self.src)].concat();
        for tag in &self.tags {
            frame.extend([ethertype::VLAN, *tag].map(u16::to_be_bytes).concat());
        }
        frame.extend(
            if self.src.is_ipv4() { ethertype::IPV4 } else { ethertype::IPV6 }.to_be_bytes(),
        );
        frame.extend(self.datagram());
        frame
    }

    /// From the IP header on.
    pub fn datagram(&self) -> Vec<u8> {
        let (protocol, payload) = self.transport();
        let mut datagram = [self.ip_header(protocol, payload.len()), payload].concat();
        if matches!(self.body, Body::Roce { .. }) {
            let end = datagram.len() - 4;
            let icrc = icrc(&datagram[..end]);
            datagram[end..].copy_from_slice(&icrc.to_le_bytes());
        }
        datagram
    }

    fn transport(&self) -> (u8, Vec<u8>) {
        let udp = |dst_port: u16, payload: &[u8]| {
            let header =
                [self.src_port, dst_port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
            (protocol::UDP, [&header.concat()[..], payload].concat())
        };
        match &self.body {
            Body::Roce { qp, opcode, psn, payload } => {
                let becn = u32::from(*opcode == opcode::CNP) << 30;
                let wants_ack = u32::from(*opcode < opcode::READ_RESPONSE_FIRST) << 31;
                let bth =
                    [u32::from(*opcode) << 24 | 0xffff, becn | qp, wants_ack | psn & 0xff_ffff]
                        .map(u32::to_be_bytes);
                udp(ROCE_PORT, &[&bth.concat()[..], payload, &[0; 4]].concat())
            }
            Body::Udp { dst_port, payload } => udp(*dst_port, payload),
            Body::Ip { protocol, payload } => (*protocol, payload.clone()),
            Body::Tcp { dst_port, flags, payload_len } => {
                let header = [
                    self.src_port,
                    *dst_port,
                    0,
                    1,
                    0,
                    1,
                    5 << 12 | flags & tcp::ALL,
                    u16::MAX,
                    0,
                    0,
                ];
                let mut segment =
                    [header.map(u16::to_be_bytes).concat(), vec![0; *payload_len]].concat();
                let length =
                    [protocol::TCP.into(), segment.len() as u16].map(u16::to_be_bytes).concat();
                let sum = checksum(
                    &[octets(self.src), octets(self.dst), length, segment.clone()].concat(),
                );
                segment[16..18].copy_from_slice(&sum);
                (protocol::TCP, segment)
            }
        }
    }

    fn ip_header(&self, protocol: u8, len: usize) -> Vec<u8> {
        let tos = u16::from(self.tos);
        let len = len as u16;
        let protocol = u16::from(protocol);
        let addresses = [octets(self.src), octets(self.dst)].concat();
        if self.src.is_ipv6() {
            return [
                [0x6000 | tos << 4, 0, len, protocol << 8 | 64].map(u16::to_be_bytes).concat(),
                addresses,
            ]
            .concat();
        }
        let mut header = [
            [0x4500 | tos, 20 + len, 0, 0x4000, 64 << 8 | protocol, 0]
                .map(u16::to_be_bytes)
                .concat(),
            addresses,
        ]
        .concat();
        let sum = checksum(&header);
        header[10..12].copy_from_slice(&sum);
        header
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// The Internet checksum.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u64 = bytes
        .chunks(2)
        .map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0)))
        .sum();
    (!((sum + 0xfffe) % 0xffff + 1) as u16).to_be_bytes()
}

/// RoCE's invariant CRC over a datagram without IP options, up to where the CRC goes.
pub fn icrc(datagram: &[u8]) -> u32 {
    let mut masked = datagram.to_vec();
    let (udp, variant): (usize, &[usize]) =
        if masked[0] >> 4 == 4 { (20, &[1, 8, 10, 11]) } else { (40, &[1, 2, 3, 7]) };
    masked[0] |= if udp == 40 { 0x0f } else { 0 };
    variant.iter().chain(&[udp + 6, udp + 7, udp + 12]).for_each(|&at| masked[at] = 0xff);
    crc32fast::hash(&[&[0xff; 8][..], &masked].concat())
}
