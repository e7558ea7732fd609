//! The one way from sources to findings and episodes. Commands differ in their sources and in
//! what they print.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use roce_diagnose::detect::offloaded_traffic;
use roce_diagnose::{Episodes, findings, findings_of, is_gap};
use roce_linux::clock;
use roce_model::flows::{Flow, SortKey, SourceKind, Totals};
use roce_model::host::{EcnCounting, QueuePair};
use roce_model::policy::Policy;
use roce_model::{
    Entity, Episode, Finding, Gap, Kind, Ledger, Moment, Source, Turn, Window, worst_first,
};

use crate::sources::Sources;
use crate::sources::roles::Roles;

pub struct Pipeline {
    pub policy: Policy,
    pub ledger: Ledger,
    pub sources: Sources,
    /// For the commands that keep watching.
    episodes: Option<Episodes>,
    /// The episodes that have started or ended, until they are taken.
    changed_episodes: Vec<Episode>,
    most_troubled: Vec<Flow>,
}

/// What there is to say about everything so far.
pub struct Verdict {
    pub totals: Totals,
    /// Whether any source counts packets. If none does, the totals are unknown and not zero.
    pub has_packets: bool,
    pub findings: Vec<Finding>,
    /// What it means if there are no findings.
    pub all_clear: Option<String>,
}

impl Pipeline {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            ledger: Ledger::default(),
            sources: Sources::default(),
            episodes: None,
            changed_episodes: Vec::new(),
            most_troubled: Vec::new(),
        }
    }

    /// For a source that has no field of its own in [`Sources`].
    pub fn add(&mut self, source: impl Source + 'static) {
        self.sources.others.push(Box::new(source));
    }

    /// Judges each interval from now on. An episode ends after `hold` without its symptom.
    pub fn follow_episodes(&mut self, hold: Duration) {
        self.episodes = Some(Episodes::new(hold));
    }

    pub fn set_policy(&mut self, policy: Policy) {
        for source in self.sources.iter_mut() {
            source.set_policy(&policy);
        }
        self.policy = policy;
    }

    /// Takes up the policy that is in force now, whichever command set it.
    pub fn follow_policy(&mut self) -> Result<()> {
        let mut newest = None;
        for source in self.sources.iter_mut() {
            newest = source.new_policy(&self.policy, &mut self.ledger)?.or(newest);
        }
        if let Some(policy) = newest {
            self.set_policy(policy);
        }
        Ok(())
    }

    /// Ends an interval. A source that fails leaves a gap, and the others are read all the same.
    /// The first such error is returned, for the commands that cannot go on without their source.
    pub fn poll(&mut self, turn: Turn) -> Result<()> {
        let mut outcome = self.follow_policy();
        self.ledger.gaps.clear();
        for source in self.sources.iter_mut() {
            if let Err(error) = source.poll(turn, &mut self.ledger) {
                self.ledger
                    .gaps
                    .push(Gap::SourceFailed { source: source.name(), why: format!("{error:#}") });
                outcome = outcome.and(Err(error));
            }
        }
        if turn == Turn::Last {
            self.ledger.live.finish_all();
        }
        let now = self.ledger.close_interval(clock::moment());
        self.judge_interval(now);
        outcome
    }

    fn judge_interval(&mut self, now: Moment) {
        let Some(episodes) = &mut self.episodes else { return };
        let flows = self.ledger.live.take_interval();
        let Some(window) = self.ledger.interval(&flows) else { return };
        let mut found = findings_of(&window, &self.policy, Kind::has_episodes);
        Roles::of(&self.ledger, &self.policy).correct(&mut found, &self.ledger, window.span);
        if !self.ledger.probed.is_empty() {
            // Probes are repeated, so all that they find can be seen to end.
            let probed = Window {
                span: window.span,
                probed: self.ledger.probed.iter().collect(),
                ..Window::default()
            };
            found.extend(
                findings(&probed, &self.policy)
                    .into_iter()
                    .map(|finding| finding.during(window.span)),
            );
        }
        self.changed_episodes.extend(episodes.observe(found, now));
        self.most_troubled = most_troubled(&flows);
    }

    /// What the few RoCE flows with the most loss and congestion did in the last interval.
    pub fn most_troubled(&self) -> &[Flow] {
        &self.most_troubled
    }

    pub fn episodes(&self) -> Option<&Episodes> {
        self.episodes.as_ref()
    }

    /// The episodes that have started or ended since the last call.
    pub fn take_changed_episodes(&mut self) -> Vec<Episode> {
        std::mem::take(&mut self.changed_episodes)
    }

    /// Forgets the finished flows, once they have been reported.
    pub fn release_finished(&mut self) {
        for source in self.sources.iter_mut() {
            source.release_finished();
        }
        self.ledger.live.drop_finished();
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for source in self.sources.iter() {
            totals.absorb(source.totals(&self.ledger).unwrap_or_default());
        }
        totals
    }

    pub fn counts_packets(&self) -> bool {
        self.sources.iter().any(|source| source.counts_packets())
    }

    /// The flows of packets. Those that are made of a queue pair's counters have that for a row.
    pub fn packet_flows(&self) -> impl Iterator<Item = &Flow> {
        self.ledger.flows().filter(|flow| flow.origin.source != SourceKind::Nic)
    }

    /// The connected queue pairs whose packets are not among those flows.
    pub fn queue_pair_flows(&self) -> Vec<&QueuePair> {
        let watched =
            self.sources.bpf.as_ref().map_or(&[][..], |bpf| &bpf.view.settings().interfaces);
        let is_in_packets = |qp: &QueuePair| {
            let mut names =
                qp.port_names.iter().flat_map(|names| names.own.iter().chain(&names.upper));
            qp.ecn_counting == Some(EcnCounting::InPackets)
                && names.any(|name| watched.iter().any(|interface| interface.name == *name))
        };
        self.ledger.queue_pairs().iter().filter(|qp| qp.is_flow() && !is_in_packets(qp)).collect()
    }

    pub fn verdict(&self) -> Verdict {
        let window = self.ledger.whole(self.totals());
        let mut found = findings(&window, &self.policy);
        Roles::of(&self.ledger, &self.policy).correct(&mut found, &self.ledger, window.span);
        found.extend(self.sources.iter().flat_map(|source| source.own_findings()));
        if let Some(episodes) = &self.episodes {
            episodes.complete(&mut found);
        }
        let all_clear =
            if found.is_empty() { roce_diagnose::all_clear(&window, &self.policy) } else { None };
        let has_packets = self.counts_packets();
        Verdict { totals: window.totals, has_packets, findings: worst_first(found), all_clear }
    }

    /// What is wrong with the queue pairs' classes.
    pub fn queue_pair_findings(&self) -> Vec<Finding> {
        let queue_pairs = self.ledger.queue_pairs().iter().collect();
        findings(&Window { queue_pairs, ..Window::default() }, &self.policy)
    }

    /// What is wrong with the node rather than with its traffic. It looks at no flow.
    pub fn node_findings(&self, totals: Totals) -> Vec<Finding> {
        let mut window = self.ledger.without_traffic();
        let is_offloaded = |kind: &Kind| kind == offloaded_traffic::KIND;
        let mut found =
            findings_of(&window, &self.policy, |kind| is_gap(kind) && !is_offloaded(kind));
        window.totals = totals;
        found.extend(findings_of(&window, &self.policy, is_offloaded));
        found.extend(self.queue_pair_findings());
        found.extend(self.sources.iter().flat_map(|source| source.own_findings()));
        found
    }
}

/// Samples are left out, as they count nothing but themselves.
fn most_troubled(flows: &[Flow]) -> Vec<Flow> {
    const MOST: usize = 16;
    let is_troubled = |flow: &&Flow| {
        flow.is_roce()
            && flow.sampling().is_none()
            && flow.trouble() > flow.mismarked().unwrap_or(0)
    };
    let mut top = SortKey::Trouble.top(flows.iter().filter(is_troubled), MOST);
    // A flow that is seen at several hooks counts once.
    let mut seen = BTreeSet::new();
    top.retain(|flow| seen.insert(Entity::flow(flow)));
    top.into_iter().cloned().collect()
}
