//! How long a responder held each probe, by its NIC's clock.

use std::collections::{HashMap, VecDeque};

use roce_linux::verbs::{CompletionTime, Ticket};

use super::sessions::nanoseconds;

/// A session ends with a few hold times that were never sent. Beyond this many, the oldest go.
const MOST_UNTOLD: usize = 256;

#[derive(Default)]
pub struct HoldTimes {
    /// For each reply under way: its session, its probe's number, and when that arrived.
    leaving: HashMap<Ticket, (u64, u16, CompletionTime)>,
    untold: VecDeque<(u64, (u16, u32))>,
}

impl HoldTimes {
    pub fn replied(&mut self, reply: Ticket, session: u64, number: u16, arrived: CompletionTime) {
        self.leaving.insert(reply, (session, number, arrived));
    }

    pub fn left(&mut self, reply: Ticket, left: CompletionTime) {
        let Some((session, number, arrived)) = self.leaving.remove(&reply) else { return };
        if self.untold.len() == MOST_UNTOLD {
            self.untold.pop_front();
        }
        self.untold.push_back((session, (number, nanoseconds(left.since(arrived)))));
    }

    /// A probe's number and its nanoseconds, for the session's next reply.
    pub fn take(&mut self, session: u64) -> Option<(u16, u32)> {
        let at = self.untold.iter().position(|(own, _)| *own == session)?;
        self.untold.remove(at).map(|(_, hold)| hold)
    }
}
