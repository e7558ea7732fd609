//! The bytes that change when a packet gets a new ToS.
//!
//! The ICRC and the TCP and UDP checksums leave the ToS byte out, so only IPv4's own checksum moves.

use crate::frame::{be16, field};

/// The start of an IPv4 header, up to and including its checksum, with `tos` in it.
///
/// Written in one piece, it leaves the sum of the packet's bytes as it was, so a sum that the NIC
/// has computed (`CHECKSUM_COMPLETE`) stays right.
#[inline(always)]
pub fn ipv4_with_tos(header: &[u8; 12], tos: u8) -> [u32; 3] {
    // RFC 1624, equation 3. A wrong checksum stays wrong by the same amount. The sum works in either
    // byte order (RFC 1071, 2B), so no word is swapped.
    let [first, second, third] =
        [field::<0, 4, 12>(header), field::<4, 4, 12>(header), field::<8, 4, 12>(header)]
            .map(u32::from_le_bytes);
    let (old, new) = (first & 0xff00, u32::from(tos) << 8);
    let sum = (!third >> 16) + (old ^ 0xffff) + new;
    let sum = (sum & 0xffff) + (sum >> 16);
    let checksum = !(sum + (sum >> 16));
    [first ^ old | new, second, third & 0xffff | checksum << 16].map(u32::to_le)
}

/// The first two bytes of an IPv6 header with `tos` in them, in network order.
#[inline(always)]
pub fn ipv6_with_tos(header: &[u8; 2], tos: u8) -> u16 {
    (be16::<0, 2>(header) & 0xf00f | u16::from(tos) << 4).to_be()
}
