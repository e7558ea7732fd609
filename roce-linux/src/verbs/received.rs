//! A datagram that arrived, and what its IP header says of the way.

use std::net::IpAddr;

use super::completions::{Completed, CompletionTime};

/// A UD receive starts with the packet's IP header, in this much room.
pub(super) const HEADER_BYTES: usize = 40;
/// What is copied out of a message. The rest only fills it.
pub(super) const KEPT_BYTES: usize = 64;

pub struct Received {
    pub peer: IpAddr,
    pub peer_qp: u32,
    /// As the fabric left them.
    pub tos: u8,
    pub ttl: u8,
    pub size: usize,
    pub start: Vec<u8>,
    pub stamp: Option<CompletionTime>,
}

impl Received {
    /// An IPv4 header is in the last 20 of the 40 bytes (rdma-core 44, libibverbs/verbs.c).
    pub(super) fn of(
        bytes: &[u8; HEADER_BYTES + KEPT_BYTES],
        completion: &Completed,
        is_ipv4: bool,
    ) -> Self {
        let (peer, tos, ttl) = if is_ipv4 {
            (
                IpAddr::from(std::array::from_fn::<u8, 4, _>(|at| bytes[32 + at])),
                bytes[21],
                bytes[28],
            )
        } else {
            (
                IpAddr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[8 + at])),
                bytes[0] << 4 | bytes[1] >> 4,
                bytes[7],
            )
        };
        let size = (completion.byte_len as usize).saturating_sub(HEADER_BYTES);
        let start = bytes[HEADER_BYTES..][..size.min(KEPT_BYTES)].to_vec();
        Self { peer, peer_qp: completion.src_qp, tos, ttl, size, start, stamp: completion.stamp }
    }
}
