//! The unread part of an input, with each record in one piece.

use std::io::{self, ErrorKind, Read};

/// Small enough to stay in the CPU's cache between the kernel's copy and the parser.
const CHUNK: usize = 128 << 10;
const CACHE_LINE: usize = 64;

pub struct Window<R> {
    input: R,
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// How many bytes the input has given.
    position: usize,
    pub failure: Option<io::Error>,
}

impl<R: Read> Window<R> {
    pub fn new(input: R) -> Self {
        Self { input, bytes: Vec::new(), start: 0, end: 0, position: 0, failure: None }
    }

    /// The next `len` bytes, unless the input ends or fails before.
    #[inline]
    pub fn peek(&mut self, len: usize) -> Option<&[u8]> {
        if self.end - self.start < len {
            self.refill(len)?;
        }
        self.bytes.get(self.start..self.start + len)
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Moves past bytes that are at hand.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[cold]
    fn refill(&mut self, len: usize) -> Option<()> {
        self.bytes.resize(self.bytes.len().max(len.max(CHUNK) + CACHE_LINE), 0);
        // AMD's CPUs copy four times as fast when source and destination are aligned alike.
        let unread = self.end - self.start;
        let start = (self.position - unread).wrapping_sub(self.bytes.as_ptr().addr()) % CACHE_LINE;
        self.bytes.copy_within(self.start..self.end, start);
        (self.start, self.end) = (start, start + unread);
        while self.end - self.start < len {
            match self.input.read(&mut self.bytes[self.end..]) {
                Ok(0) => return None,
                Ok(read) => (self.end, self.position) = (self.end + read, self.position + read),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    self.failure = Some(error);
                    return None;
                }
            }
        }
        Some(())
    }
}
