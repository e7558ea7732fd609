//! Follows the kernel's log of connection manager messages.

use std::sync::atomic::{Ordering, fence};

use roce_common::cm::{LogEntry, Message};
use roce_common::key::FlowKey;

#[derive(Default)]
pub(super) struct Handshakes {
    /// The position to go on from.
    next: u64,
    /// How far the log reached at the last reading. Entries before that have had their time.
    logged_before: u64,
}

impl Handshakes {
    /// Hands over the messages up to position `logged`. An entry that is being written gets one
    /// more try at the next call. Those after it then come again, as a reply must follow its request.
    pub(super) fn read(
        &mut self,
        log: &[LogEntry],
        logged: u64,
        mut note: impl FnMut(FlowKey, Message),
    ) {
        let oldest = logged.saturating_sub(log.len() as u64);
        let mut next = logged;
        for position in self.next.max(oldest)..logged {
            match copy(&log[position as usize % log.len()], position) {
                Some((key, message)) => note(key, message),
                None if position >= self.logged_before => next = next.min(position),
                None => {}
            }
        }
        *self = Self { next, logged_before: logged };
    }
}

/// The entry, if it is whole and the one for `position`.
fn copy(entry: &LogEntry, position: u64) -> Option<(FlowKey, Message)> {
    let serial = entry.serial.get();
    fence(Ordering::Acquire);
    let content = entry.read();
    fence(Ordering::Acquire);
    (serial == position + 1 && entry.serial.get() == serial).then_some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(log: &[LogEntry], position: u32) {
        let message = Message { is_reply: false, connection: 1, qp: position };
        log[position as usize % log.len()].write(position.into(), &FlowKey::default(), message);
    }

    #[test]
    fn an_unfinished_entry_is_tried_once_more() {
        let log: [LogEntry; 8] = Default::default();
        let mut handshakes = Handshakes::default();
        let mut read = |logged| {
            let mut found = Vec::new();
            handshakes.read(&log, logged, |_, message| found.push(message.qp));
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
