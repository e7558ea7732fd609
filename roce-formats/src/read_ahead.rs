//! Reads and unpacks a file on a thread of its own, while the caller works on what came before.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::input::decompress;

/// Large enough that the threads seldom wake each other, and small enough to stay in the cache.
const CHUNK: usize = 512 << 10;
const CHUNKS: usize = 4;
const CACHE_LINE: usize = 64;

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

pub struct ReadAhead {
    current: Chunk,
    filled: Receiver<io::Result<Chunk>>,
    emptied: Sender<Vec<u8>>,
}

impl ReadAhead {
    /// The thread ends with the input, or at its next chunk once this is dropped.
    pub fn start(input: impl Read + Send + 'static) -> io::Result<Self> {
        let (fill, filled) = channel();
        let (emptied, empty) = channel();
        std::thread::Builder::new().name("read-ahead".into()).spawn(move || {
            if let Err(error) = produce(input, &empty, &fill) {
                // If nobody listens any more, nobody needs to know.
                let _ = fill.send(Err(error));
            }
        })?;
        Ok(Self { current: Chunk::default(), filled, emptied })
    }
}

fn produce(
    input: impl Read,
    empty: &Receiver<Vec<u8>>,
    fill: &Sender<io::Result<Chunk>>,
) -> io::Result<()> {
    let mut input = decompress(input)?;
    let fresh = std::iter::repeat_with(|| vec![0; CHUNK + CACHE_LINE]).take(CHUNKS);
    for bytes in fresh.chain(empty) {
        let start = aligned_start(&bytes);
        let mut chunk = Chunk { bytes, start, end: start };
        let has_more = chunk.fill(&mut input);
        if chunk.end > start && fill.send(Ok(chunk)).is_err() || !has_more? {
            break;
        }
    }
    Ok(())
}

/// AMD's CPUs copy four times as fast when source and destination are aligned alike.
fn aligned_start(bytes: &[u8]) -> usize {
    bytes.as_ptr().align_offset(CACHE_LINE)
}

impl Chunk {
    /// False if the input has ended. What came before an error stays.
    fn fill(&mut self, input: &mut impl Read) -> io::Result<bool> {
        let full = self.start + CHUNK;
        while self.end < full {
            match input.read(&mut self.bytes[self.end..full]) {
                Ok(0) => return Ok(false),
                Ok(read) => self.end += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

impl BufRead for ReadAhead {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.start == self.current.end {
            let used = std::mem::take(&mut self.current).bytes;
            if !used.is_empty() {
                // The thread has gone if the input has ended.
                let _ = self.emptied.send(used);
            }
            self.current = self.filled.recv().unwrap_or_else(|_| Ok(Chunk::default()))?;
        }
        Ok(&self.current.bytes[self.current.start..self.current.end])
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.current.start += len;
    }
}

impl Read for ReadAhead {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(into)?;
        self.consume(read);
        Ok(read)
    }
}

/// Reads a file as it is on the caller's thread, into a buffer that is aligned as well.
pub struct ReadHere<R> {
    input: R,
    chunk: Chunk,
}

impl<R> ReadHere<R> {
    /// It stays in the second-level cache.
    const LEN: usize = 128 << 10;

    pub fn new(input: R) -> Self {
        Self { input, chunk: Chunk { bytes: vec![0; Self::LEN + CACHE_LINE], start: 0, end: 0 } }
    }
}

impl<R: Read> BufRead for ReadHere<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let Chunk { bytes, start, end } = &mut self.chunk;
        if start == end {
            let first = aligned_start(bytes);
            let read = self.input.read(&mut bytes[first..first + Self::LEN])?;
            (*start, *end) = (first, first + read);
        }
        Ok(&bytes[*start..*end])
    }

    fn consume(&mut self, len: usize) {
        self.chunk.start += len;
    }
}

impl<R: Read> Read for ReadHere<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(into)?;
        self.consume(read);
        Ok(read)
    }
}
