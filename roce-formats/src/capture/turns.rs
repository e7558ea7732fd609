//! Reads one file, a batch at a time.
//!
//! A batch is parsed and then counted. Two threads take turns at both, so that each step is always
//! at work and a batch never leaves the cache of its core, which costs as much as parsing it. The
//! steps see the packets in the file's order, so the result is that of one thread.

use std::io::{BufRead, Read};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use roce_model::{Gap, Span, text};

use super::container::Container;
use super::counting::Counter;
use super::parser::{Batch, CaptureInterface, FileFacts, Parser};
use super::{Analysis, End, window};
use crate::input;

/// Packets in a batch that stays in the second-level cache.
const SMALL_BATCH: usize = 1 << 10;
/// With each turn a thread sleeps, and the flows move to the other core's cache.
const TURN: usize = 1 << 15;

struct Batches<R> {
    container: Container<R, CaptureInterface>,
    parser: Parser,
    end: Option<End>,
}

impl<R: BufRead> Batches<R> {
    /// False if there is none left.
    fn fill(&mut self, batch: &mut Batch) -> bool {
        if self.end.is_some() {
            return false;
        }
        std::mem::swap(&mut self.parser.batch, batch);
        self.end = self.container.read(&mut self.parser);
        std::mem::swap(&mut self.parser.batch, batch);
        true
    }
}

impl Analysis {
    /// Adds a pcap or pcapng file, which may be compressed.
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<End> {
        self.read_alone(name, window::buffered(input::decompress(input)?))
    }

    pub(super) fn read_alone(&mut self, name: &str, input: impl BufRead) -> Result<End> {
        self.read_with(name, input, SMALL_BATCH, |batches, mut counter| {
            let mut batch = Batch::default();
            while batches.fill(&mut batch) {
                counter.count(&mut batch);
            }
        })
    }

    pub(super) fn read_in_turns(&mut self, name: &str, input: impl BufRead + Send) -> Result<End> {
        self.read_with(name, input, TURN, |batches, counter| {
            let (batches, counter) = (Mutex::new(batches), Mutex::new(counter));
            // A lock fails only if the other thread has panicked, which the scope then does too.
            let take_turns = || {
                let mut batch = Batch::default();
                loop {
                    let mut batches = batches.lock().ok()?;
                    batches.fill(&mut batch).then_some(())?;
                    // Hand over hand, so that no batch overtakes another.
                    let mut counter = counter.lock().ok()?;
                    drop(batches);
                    counter.count(&mut batch);
                }
            };
            std::thread::scope(|scope| {
                // Without a second thread, this one takes every turn.
                let _ = std::thread::Builder::new().spawn_scoped(scope, take_turns);
                let _: Option<()> = take_turns();
            });
        })
    }

    fn read_with<R: BufRead>(
        &mut self,
        name: &str,
        input: R,
        batch_len: usize,
        count_all: impl FnOnce(&mut Batches<R>, Counter<'_>),
    ) -> Result<End> {
        let parser = Parser::new(self.settings.clone(), batch_len);
        let mut batches = Batches { container: Container::open(input)?, parser, end: None };
        self.under_way.open_file(&self.table);
        let earlier = std::mem::take(&mut self.timeline);
        count_all(&mut batches, Counter::new(self, name));
        let own = std::mem::replace(&mut self.timeline, earlier);
        let (file, end) = (batches.parser.file, batches.end.expect("all batches were taken"));
        let end = file.usable(end).inspect_err(|_| self.table.forget(name))?;
        self.timeline.absorb(&own);
        self.close_file(name, file);
        Ok(end)
    }

    fn close_file(&mut self, name: &str, file: FileFacts) {
        let duration = file.first_ns.map(|first| Duration::from_nanos(file.last_ns - first));
        let duration = duration.filter(|duration| !duration.is_zero());
        self.neighbours.close_file(file.clock.lasted(duration.unwrap_or_default()));
        self.longest = self.longest.max(duration);
        let span = file.first_ns.map(|first| Span::of_nanoseconds(first, file.last_ns));
        self.span = self.span.into_iter().chain(span).reduce(Span::join);
        self.table.trimmed.absorb(file.trimmed);
        if file.has_packets_outside && span.is_none() {
            self.outside.push(name.into());
        }
        if file.dropped > 0 {
            self.gaps.push(Gap::CaptureDropped { file: name.into(), packets: file.dropped });
        }
        if !file.unknown_links.is_empty() {
            let types = text::some_of(&file.unknown_links, 5);
            log::warn!(
                "{}: packets of link type {types} are counted as other traffic",
                text::printable(name)
            );
        }
    }
}
