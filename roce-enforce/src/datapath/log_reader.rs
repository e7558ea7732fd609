//! Follows one of the kernel's logs, which overwrite themselves.

use std::sync::atomic::{Ordering, fence};

use roce_common::key::FlowKey;
use roce_common::{cm, verbs};

/// An entry of a log that the BPF programs write.
pub trait Logged {
    /// What it says.
    type Content;
    /// One more than its position in the log, or zero while it is being written.
    fn serial(&self) -> u64;
    /// A copy, which is whole only if the serial is the same before and after.
    fn content(&self) -> Self::Content;
}

impl Logged for cm::LogEntry {
    type Content = (FlowKey, cm::Message);

    fn serial(&self) -> u64 {
        self.serial.get()
    }

    fn content(&self) -> Self::Content {
        self.read()
    }
}

impl Logged for verbs::maps::LogEntry {
    type Content = verbs::maps::Record;

    fn serial(&self) -> u64 {
        self.serial.get()
    }

    fn content(&self) -> Self::Content {
        self.read()
    }
}

/// One reader's position in such a log. Reading changes nothing, so there can be many.
#[derive(Default)]
pub struct LogReader {
    /// The position to go on from.
    next: u64,
    /// How far the log reached at the last reading. An entry before that which is still
    /// unfinished is given up on.
    logged_before: u64,
}

impl LogReader {
    /// Whether entries were overwritten before they were read.
    pub fn is_overrun<E>(&self, log: &[E], logged: u64) -> bool {
        logged.saturating_sub(self.next) > log.len() as u64
    }

    /// Hands over the entries up to position `logged`. One that is being written gets one more try
    /// at the next call. Those after it then come again, as their order matters.
    pub fn read<E: Logged>(&mut self, log: &[E], logged: u64, mut note: impl FnMut(E::Content)) {
        let oldest = logged.saturating_sub(log.len() as u64);
        let mut next = logged;
        for position in self.next.max(oldest)..logged {
            match copy(&log[position as usize % log.len()], position) {
                Some(content) => note(content),
                None if position >= self.logged_before => next = next.min(position),
                None => {}
            }
        }
        *self = Self { next, logged_before: logged };
    }
}

/// The entry, if it is whole and the one for `position`.
fn copy<E: Logged>(entry: &E, position: u64) -> Option<E::Content> {
    let serial = entry.serial();
    fence(Ordering::Acquire);
    let content = entry.content();
    fence(Ordering::Acquire);
    (serial == position + 1 && entry.serial() == serial).then_some(content)
}

#[cfg(test)]
mod tests {
    use roce_common::cm::{LogEntry, Message};

    use super::*;

    fn write(log: &[LogEntry], position: u32) {
        let message = Message { is_reply: false, connection: 1, qp: position };
        log[position as usize % log.len()].write(position.into(), &FlowKey::default(), message);
    }

    #[test]
    fn an_unfinished_entry_is_tried_once_more() {
        let log: [LogEntry; 8] = Default::default();
        let mut handshakes = LogReader::default();
        let mut read = |logged| {
            let mut found = Vec::new();
            handshakes.read(&log, logged, |(_, message)| found.push(message.qp));
            found
        };
        write(&log, 0);
        write(&log, 2);
        write(&log, 4);
        assert_eq!(read(5), [0, 2, 4]);
        write(&log, 1);
        assert_eq!(read(5), [1, 2, 4]);
        // Entry 3 is never finished.
        write(&log, 5);
        assert_eq!(read(6), [5]);
    }
}
