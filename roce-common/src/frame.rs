//! Where the parser gets its bytes.

/// The bytes of one packet.
pub trait Bytes {
    /// The `N` bytes at `offset`, if they are at hand.
    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]>;
}

pub trait Frame: Bytes {
    /// The length on the wire, which is more than what is at hand when a capture was cut short.
    fn wire_len(&self) -> u32;
}

/// A packet from a capture or a sample.
#[derive(Clone, Copy, Debug)]
pub struct Captured<'a> {
    pub bytes: &'a [u8],
    pub wire_len: u32,
}

impl<'a> Captured<'a> {
    /// A packet that was captured whole.
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, wire_len: bytes.len() as u32 }
    }
}

impl Bytes for Captured<'_> {
    #[inline(always)]
    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]> {
        self.bytes.get(offset as usize..)?.first_chunk()
    }
}

impl Frame for Captured<'_> {
    #[inline(always)]
    fn wire_len(&self) -> u32 {
        self.wire_len
    }
}

/// The `N` bytes at a fixed place in a header. The bounds are checked at compile time, as a BPF
/// program cannot panic.
#[inline(always)]
pub fn field<const AT: usize, const N: usize, const LEN: usize>(header: &[u8; LEN]) -> [u8; N] {
    const { assert!(AT + N <= LEN) };
    match header[AT..].first_chunk() {
        Some(bytes) => *bytes,
        None => [0; N],
    }
}

#[inline(always)]
pub fn be16<const AT: usize, const LEN: usize>(header: &[u8; LEN]) -> u16 {
    u16::from_be_bytes(field::<AT, 2, LEN>(header))
}

#[inline(always)]
pub fn be32<const AT: usize, const LEN: usize>(header: &[u8; LEN]) -> u32 {
    u32::from_be_bytes(field::<AT, 4, LEN>(header))
}

/// Eight bytes as they lie, for fields that are only compared and hashed.
#[inline(always)]
pub fn raw64<const AT: usize, const LEN: usize>(header: &[u8; LEN]) -> u64 {
    u64::from_le_bytes(field::<AT, 8, LEN>(header))
}
