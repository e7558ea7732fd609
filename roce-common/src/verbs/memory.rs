//! The memory of the process that makes a request.

pub trait Memory {
    /// A copy of the `8 * WORDS` bytes at `address`, if all of them can be read.
    fn read<const WORDS: usize>(&self, address: u64) -> Option<Block<WORDS>>;
}

/// Bytes of a little-endian machine. They are kept as words, which the verifier wants aligned.
///
/// Offsets are constants, and each field lies within one word.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Block<const WORDS: usize>(pub [u64; WORDS]);

impl<const WORDS: usize> Block<WORDS> {
    #[inline(always)]
    pub fn u64(&self, at: usize) -> u64 {
        self.0[at / 8] >> (at % 8 * 8)
    }

    #[inline(always)]
    pub fn u32(&self, at: usize) -> u32 {
        self.u64(at) as u32
    }

    #[inline(always)]
    pub fn u16(&self, at: usize) -> u16 {
        self.u64(at) as u16
    }

    #[inline(always)]
    pub fn u8(&self, at: usize) -> u8 {
        self.u64(at) as u8
    }

    #[inline(always)]
    pub fn be32(&self, at: usize) -> u32 {
        self.u32(at).swap_bytes()
    }

    #[inline(always)]
    pub fn gid(&self, at: usize) -> [u64; 2] {
        [self.u64(at), self.u64(at + 8)]
    }
}

/// Memory that starts at address zero.
impl Memory for [u8] {
    fn read<const WORDS: usize>(&self, address: u64) -> Option<Block<WORDS>> {
        let (words, _) = self.get(usize::try_from(address).ok()?..)?.as_chunks();
        Some(Block(words.first_chunk()?.map(u64::from_le_bytes)))
    }
}
