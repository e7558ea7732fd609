//! The verbs kprobe in the `status` and `ready` records.

use roce_common::verbs::maps::{Outcome, Subject};
use roce_enforce::datapath::rdma::ProbeState;
use roce_enforce::datapath::{DatapathView, Inspection};
use roce_model::policy::Mode;
use roce_model::text::{count, some_of};
use serde::Serialize;

/// The verbs kprobe's state and counts.
#[derive(Serialize)]
pub struct RdmaRecord {
    state: ProbeState,
    rewrites: bool,
    ports: Vec<String>,
    queue_pairs: u64,
    address_handles: u64,
    devx_queue_pairs: u64,
    rewritten: u64,
    mismarked: u64,
    /// Requests that are in none of the counts above.
    missed: u64,
    #[serde(skip)]
    mode: Mode,
}

pub fn subject_name(subject: Subject) -> &'static str {
    match subject {
        Subject::QueuePair => "queue_pair",
        Subject::AddressHandle => "address_handle",
        Subject::Devx => "devx",
    }
}

pub fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Conforming => "conforming",
        Outcome::Rewritten => "rewritten",
        Outcome::Mismarked => "mismarked",
        Outcome::Undecided => "undecided",
        Outcome::Failed => "failed",
        Outcome::UnknownPort => "unknown_port",
        Outcome::Unjudged => "unjudged",
        Outcome::Unidentified => "unidentified",
    }
}

impl RdmaRecord {
    /// `None` unless the probe is asked for.
    pub fn of(view: &DatapathView, inspection: &Inspection) -> Option<Self> {
        let status = inspection.rdma.as_ref()?;
        let counts = view.rdma_counts().unwrap_or_default();
        let all = |subject| Outcome::ALL.iter().map(|&outcome| counts.get(subject, outcome)).sum();
        Some(Self {
            state: status.state,
            rewrites: status.rewrites(),
            ports: status.covered().to_vec(),
            queue_pairs: all(Subject::QueuePair),
            address_handles: all(Subject::AddressHandle),
            devx_queue_pairs: all(Subject::Devx),
            rewritten: counts.with(Outcome::Rewritten),
            mismarked: counts.with(Outcome::Mismarked) + counts.with(Outcome::Failed),
            missed: counts.unfinished + counts.unreadable + status.skipped_calls,
            mode: status.mode,
        })
    }

    /// What it does, as the end of a sentence.
    pub fn action(&self) -> String {
        let verb = match (self.rewrites, self.mode) {
            (false, _) => "records",
            (true, Mode::Fill) => "gives a class to unmarked",
            (true, _) => "corrects the class of",
        };
        match self.state {
            ProbeState::Attached if self.ports.is_empty() => {
                "is attached, but has no RoCE port to act on".into()
            }
            ProbeState::Attached => {
                format!("{verb} queue pairs as they connect on {}", some_of(&self.ports, 8))
            }
            ProbeState::NoModule => "waits for the module ib_uverbs, which is not loaded".into(),
            ProbeState::Outlived | ProbeState::Detached => "is detached".into(),
        }
    }

    pub fn tally(&self) -> String {
        let missed = match self.missed {
            0 => String::new(),
            missed => format!("; {} missed", count(missed, "more request")),
        };
        format!(
            "{} and {}: {} rewritten, {} left mismarked{missed}",
            count(self.queue_pairs + self.devx_queue_pairs, "queue pair"),
            count(self.address_handles, "address handle"),
            self.rewritten,
            self.mismarked
        )
    }
}
