//! Buffers an input so that each record can be read as one slice.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

pub fn buffered(input: impl Read) -> impl BufRead {
    BufReader::with_capacity(128 << 10, input)
}

/// It reads in the input's own buffer, and copies only a record that lies across two.
pub struct RecordBuffer<R> {
    input: R,
    /// The start of such a record.
    joined: Vec<u8>,
    pub failure: Option<io::Error>,
}

impl<R: BufRead> RecordBuffer<R> {
    pub fn new(input: R) -> Self {
        Self { input, joined: Vec::new(), failure: None }
    }

    /// The next `len` bytes, unless the input ends or fails before.
    #[inline]
    pub fn peek(&mut self, len: usize) -> Option<&[u8]> {
        if self.at_hand().len() < len {
            self.join(len)?;
        }
        self.at_hand().get(..len)
    }

    /// All that can be had in one piece.
    #[inline]
    pub fn at_hand(&mut self) -> &[u8] {
        if !self.joined.is_empty() || self.failure.is_some() {
            return &self.joined;
        }
        self.input.fill_buf().unwrap_or_else(|error| {
            self.failure = Some(error).filter(|error| error.kind() != ErrorKind::Interrupted);
            &[]
        })
    }

    /// Moves past bytes that are at hand.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        if self.joined.is_empty() {
            self.input.consume(len);
        } else {
            self.joined.drain(..len);
        }
    }

    /// Once a [`Self::peek`] has failed, whether nothing was left.
    pub fn is_empty(&self) -> bool {
        self.joined.is_empty()
    }

    #[cold]
    fn join(&mut self, len: usize) -> Option<()> {
        if self.failure.is_none() {
            let lacking = (len - self.joined.len()) as u64;
            self.failure = self.input.by_ref().take(lacking).read_to_end(&mut self.joined).err();
        }
        (self.joined.len() == len).then_some(())
    }
}
