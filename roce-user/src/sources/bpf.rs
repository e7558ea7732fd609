//! The flows that the BPF programs count.

use anyhow::Result;
use roce_enforce::datapath::rdma::RdmaStatus;
use roce_enforce::datapath::{DatapathView, Idle, Inspection};
use roce_model::flows::Totals;
use roce_model::policy::{Mode, Policy};
use roce_model::{Finding, Gap, Ledger, Source, Turn};

use crate::agent::datapath_findings;

pub struct Bpf {
    pub view: DatapathView,
    /// Whoever can look at the hooks keeps this up to date.
    pub inspection: Inspection,
    /// Whether traffic is judged by the datapath's policy, whichever command sets that.
    pub leads_policy: bool,
}

impl Bpf {
    pub fn new(view: DatapathView, inspection: Inspection) -> Self {
        Self { view, inspection, leads_policy: true }
    }

    pub fn mode(&self) -> Mode {
        self.view.settings().mode
    }

    pub fn slots_in_use(&self) -> u32 {
        self.view.slots_in_use()
    }

    pub fn capacity(&self) -> u32 {
        self.view.capacity()
    }
}

impl Source for Bpf {
    fn name(&self) -> &'static str {
        "BPF"
    }

    fn poll(&mut self, turn: Turn, ledger: &mut Ledger) -> Result<()> {
        // With only the verbs kprobe attached, no packets are counted, so there is no gap to report.
        if !self.view.settings().is_only_rdma() {
            let rdma = self.inspection.rdma.as_ref();
            ledger.gaps.push(Gap::HardwareBypass {
                covered: rdma.map(|rdma| rdma.covered().to_vec()).unwrap_or_default(),
                rewrites: rdma.is_some_and(RdmaStatus::rewrites),
            });
        }
        ledger.has_older_counts |= self.view.is_pinned();
        let idle = match turn {
            Turn::Expire => Idle::AfterTimeout,
            Turn::Drain => Idle::AtOnce,
            Turn::Look | Turn::Last => Idle::Ignored,
        };
        self.view.read(&mut ledger.live, idle)?;
        if turn == Turn::Expire {
            self.view.finish_idle(&mut ledger.live, |_| true)?;
        }
        Ok(())
    }

    fn counts_packets(&self) -> bool {
        !self.view.settings().is_only_rdma()
    }

    fn totals(&self, _: &Ledger) -> Option<Totals> {
        Some(Totals { listed: self.view.listed_packets(), ..self.view.totals() })
    }

    fn new_policy(&mut self, ours: &Policy, ledger: &mut Ledger) -> Result<Option<Policy>> {
        self.view.follow_settings(&mut ledger.live)?;
        let settings = self.view.settings();
        if !self.leads_policy || settings.policy_text == ours.text {
            return Ok(None);
        }
        settings.policy().map(Some)
    }

    fn release_finished(&mut self) {
        self.view.free_finished();
    }

    fn own_findings(&self) -> Vec<Finding> {
        datapath_findings::check(&self.view, &self.inspection)
    }
}
