//! Joins the live sources into one picture: BPF, sFlow and the NIC.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use roce_common::key::FlowKey;
use roce_model::flows::{Flow, LiveFlows, Totals};
use roce_model::host::QueuePair;
use roce_model::policy::{Mode, Policy};
use roce_model::{Finding, worst_first};

use crate::checks::episodes::{Episode, Episodes, Moment};
use crate::enforce::datapath::{Inspection, View, monotonic_time};
use crate::sources::capture::Collector;
use crate::sources::nic::{PortMeter, Sample, Sampler};
use crate::sys::Background;
use crate::{audit, checks};

/// How long a reading of the NIC may hold up the flows before it is left to finish alone.
const NIC_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Monitor {
    pub policy: Policy,
    pub view: Option<View>,
    /// Whether `policy` stays as it is when the datapath's changes.
    pub has_own_policy: bool,
    pub inspection: Inspection,
    /// With the time after which a sampled flow counts as finished.
    pub sflow: Option<(Collector, Duration)>,
    /// For the commands that keep watching.
    pub episodes: Option<Episodes>,
    /// The episodes that have started or ended, until they are taken.
    news: Vec<Episode>,
    nic: Option<Background<Sample>>,
    flows: LiveFlows,
    connections: Vec<(IpAddr, u32, u32, Option<IpAddr>)>,
    updated: Option<Instant>,
}

impl Monitor {
    pub fn new(policy: Policy, view: Option<View>) -> Self {
        Self { policy, view, ..Self::default() }
    }

    pub fn watch_nic(&mut self, mut sampler: Sampler) -> Result<()> {
        self.nic.insert(Background::spawn(move || sampler.sample())?).refresh(5 * NIC_PATIENCE);
        Ok(())
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if let Some((collector, _)) = &mut self.sflow {
            collector.set_policy(&policy);
        }
        self.policy = policy;
    }

    /// Takes up the mode and policy that are in force now, whichever command set them.
    pub fn follow_settings(&mut self) -> Result<()> {
        let Some(view) = &mut self.view else { return Ok(()) };
        view.follow_settings(&mut self.flows)?;
        if !self.has_own_policy && view.settings().policy_text != self.policy.text {
            let policy = view.settings().policy()?;
            self.set_policy(policy);
        }
        Ok(())
    }

    /// Ends an interval. With `expire`, idle flows are finished, and the caller must report them.
    pub fn update(&mut self, expire: bool) -> Result<()> {
        self.gather(expire)?;
        self.finish_idle(|_| true)?;
        self.settle();
        Ok(())
    }

    /// Ends an interval, and notes the idle flows for [`Self::finish_idle`].
    pub fn update_and_find_idle(&mut self) -> Result<()> {
        self.gather(true)?;
        self.settle();
        Ok(())
    }

    /// Finishes the idle flows that `is_chosen` picks. [`Self::forget_finished`] frees their slots.
    pub fn finish_idle(&mut self, is_chosen: impl Fn(&FlowKey) -> bool) -> Result<()> {
        self.view.as_mut().map_or(Ok(()), |view| view.finish_idle(&mut self.flows, is_chosen))
    }

    /// Ends the last interval, and with it every flow.
    pub fn finish(&mut self) -> Result<()> {
        self.gather(false)?;
        self.flows.finish_all();
        self.settle();
        Ok(())
    }

    fn gather(&mut self, expire: bool) -> Result<()> {
        self.follow_settings()?;
        self.nic.iter_mut().for_each(|nic| nic.refresh(NIC_PATIENCE));
        let connections = self.sample().map(|(sample, _)| sample.connections()).unwrap_or_default();
        if connections != self.connections {
            self.flows.connections_mut().set_local(connections.iter().copied());
            self.connections = connections;
        }
        if let Some((collector, idle)) = &mut self.sflow {
            collector.read(&mut self.flows, expire.then_some(*idle));
        }
        self.view.as_mut().map_or(Ok(()), |view| view.read(&mut self.flows, expire))
    }

    fn settle(&mut self) {
        let now = Instant::now();
        let length = self.updated.replace(now).map(|before| now - before);
        self.flows.settle(length);
        if let Some(mut episodes) = self.episodes.take() {
            let findings = self.interval_findings();
            // What the first look finds was counted at some unknown time.
            if let Some(length) = length {
                let wall = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
                let now = Moment { monotonic: monotonic_time(), wall };
                self.news.extend(episodes.observe(findings, length, now));
            }
            self.episodes = Some(episodes);
        }
    }

    /// While a driver does not answer, its last interval stands, so no episode ends unseen.
    fn interval_findings(&mut self) -> Vec<Finding> {
        let flows = self.flows.take_interval();
        let mut findings =
            checks::traffic::check(&flows, &Totals::default(), &[], &[], &self.policy);
        if let Some((sample, _)) = self.sample() {
            findings.extend(checks::nic::check_interval(sample, &self.policy));
        }
        findings
    }

    /// The episodes that have started or ended since the last call.
    pub fn take_news(&mut self) -> Vec<Episode> {
        std::mem::take(&mut self.news)
    }

    pub fn forget_finished(&mut self) {
        if let Some(view) = &mut self.view {
            view.free_finished();
        }
        self.flows.drop_finished();
    }

    pub fn flows(&self) -> &[Flow] {
        self.flows.flows()
    }

    /// Also the most notable of the flows that have finished.
    pub fn all_flows(&self) -> impl Iterator<Item = &Flow> {
        self.flows.with_remembered()
    }

    pub fn totals(&self) -> Totals {
        let mut totals = self.view.as_ref().map(View::totals).unwrap_or_default();
        if let Some(sampled) = self.sflow.as_ref().map(|(collector, _)| collector.totals()) {
            totals.cells.extend(sampled.cells);
            totals.untracked += sampled.untracked;
            totals.bad_datagrams = sampled.bad_datagrams;
            totals.sflow = sampled.sflow;
        }
        totals
    }

    /// The packets of flows that had expired before this process looked.
    pub fn expired_packets(&self, totals: &Totals) -> u64 {
        let summary = totals.summary();
        let listed = self.view.as_ref().map_or(0, View::listed_packets)
            + self.sflow.as_ref().map_or(0, |(collector, _)| collector.listed_packets());
        (summary.roce_packets + summary.tcp_packets).saturating_sub(listed + totals.untracked)
    }

    pub fn mode(&self) -> Mode {
        self.view.as_ref().map_or(Mode::Observe, |view| view.settings().mode)
    }

    /// Slots in use, and all there are.
    pub fn table_use(&self) -> Option<(u32, u32)> {
        self.view.as_ref().map(|view| (view.state().slots_in_use(), view.state().capacity()))
    }

    /// Whether a reader of pinned state should free slots. Until then, old flows stay to be seen.
    pub fn is_crowded(&self) -> bool {
        self.table_use().is_some_and(|(used, capacity)| used >= capacity / 2)
    }

    /// The latest reading of the NIC, and its age.
    pub fn sample(&self) -> Option<(&Sample, Duration)> {
        self.nic.as_ref()?.latest().map(|(sample, age)| (&**sample, age))
    }

    pub fn ports(&self) -> &[PortMeter] {
        self.sample().map_or(&[], |(sample, _)| &sample.ports)
    }

    pub fn queue_pairs(&self) -> &[QueuePair] {
        self.sample().and_then(|(sample, _)| sample.queue_pairs.as_deref()).unwrap_or_default()
    }

    /// What is wrong with the node rather than with a flow.
    pub fn node_findings(&self, totals: &Totals) -> Vec<Finding> {
        let mut findings = Vec::new();
        findings.extend(
            self.sample().into_iter().flat_map(|(sample, _)| checks::nic::blind_spots(sample)),
        );
        findings.extend(checks::queue_pairs::check(self.queue_pairs(), &self.policy));
        if let Some(view) = &self.view {
            findings.extend(audit::datapath::check(view.settings(), &self.inspection));
            findings.extend(checks::nic::offloaded(self.ports(), totals, &self.policy));
        }
        findings
    }

    pub fn findings(&self, totals: &Totals) -> Vec<Finding> {
        let of_ports = self
            .sample()
            .map(|(sample, _)| checks::nic::check_ports(sample, &self.policy))
            .unwrap_or_default();
        let mut findings = checks::traffic::check(self.all_flows(), totals, &[], &[], &self.policy);
        findings.extend(self.node_findings(totals));
        findings.extend(of_ports);
        if let Some(episodes) = &self.episodes {
            add_past_trouble(&mut findings, episodes);
        }
        worst_first(findings)
    }
}

/// Totals hide a burst in the calm around it, and cannot tell that senders sent at the same time.
fn add_past_trouble(findings: &mut Vec<Finding>, episodes: &Episodes) {
    findings.retain(|finding| finding.id != "incast");
    let known: HashSet<_> =
        findings.iter().map(|finding| (finding.id, finding.subject.clone())).collect();
    for peak in episodes.latest().map(|episode| &episode.peak) {
        let is_hidden_by_calm = matches!(peak.id, "congestion" | "incast" | "pause-storm");
        if is_hidden_by_calm && !known.contains(&(peak.id, peak.subject.clone())) {
            let message = format!("in its worst interval, {}", peak.message);
            findings.push(Finding { message, ..peak.clone() });
        }
    }
}
