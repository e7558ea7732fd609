//! The contract between a source of evidence and the pipeline that polls it.

use anyhow::Result;

use crate::flows::Totals;
use crate::policy::Policy;
use crate::{Finding, Ledger};

/// What a poll may do besides counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Nothing.
    Look,
    /// Note which flows stand still at all, and leave it to the caller to finish some.
    Drain,
    /// Finish the flows that stand still. The caller must report them.
    Expire,
    /// There is no poll after this one, and every flow is finished.
    Last,
}

pub trait Source {
    /// What findings call it.
    fn name(&self) -> &'static str;

    /// Adds to `ledger` what has happened since the last call, and the gaps in what it sees.
    ///
    /// An error becomes a gap, and the source is polled again next time. In the agent this must
    /// not wait for anything that can hang: such reading belongs on a thread of its own.
    fn poll(&mut self, turn: Turn, ledger: &mut Ledger) -> Result<()>;

    /// All packets so far by their class, if it sees packets. It is asked only when they are shown.
    fn totals(&self, _ledger: &Ledger) -> Option<Totals> {
        None
    }

    /// Whether it sees packets, and not only counters.
    fn counts_packets(&self) -> bool {
        false
    }

    /// The policy that this source enforces, if that is no longer `ours`.
    fn new_policy(&mut self, _ours: &Policy, _ledger: &mut Ledger) -> Result<Option<Policy>> {
        Ok(None)
    }

    /// For a source that judges each packet as it comes.
    fn set_policy(&mut self, _policy: &Policy) {}

    /// The finished flows have been reported, and their room can be used again.
    fn release_finished(&mut self) {}

    /// What is wrong with the source's own set-up.
    fn own_findings(&self) -> Vec<Finding> {
        Vec::new()
    }
}
