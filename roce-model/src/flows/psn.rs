//! Packet sequence numbers, which wrap after 24 bits.

use roce_common::table::PSN_MASK;

/// How far `to` is ahead of `from`.
#[inline(always)]
pub fn distance(from: u32, to: u32) -> u32 {
    to.wrapping_sub(from) & PSN_MASK
}
