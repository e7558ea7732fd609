//! The full-screen view, and what it takes from each interval.

mod charts;
mod draw;
mod flows;
mod jobs;
mod judgement;
mod keys;
mod packets;
mod pages;
mod paint;
mod rail;
mod rail_table;
mod status;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub use paint::shows_unicode;
use roce_common::key::FlowKey;
use roce_diagnose::Episodes;
use roce_enforce::counter_sets::SelectionHandle;
use roce_model::flows::{Flow, SortKey};
use roce_model::host::QueuePair;
use roce_model::listing::abridge;
use roce_model::policy::Policy;
use roce_model::text::{count, some_of};
use roce_model::{Episode, Finding, Meter};
use strum::VariantArray;

use self::jobs::Job;
use self::judgement::{Alert, Judgement};
use self::packets::Packets;
use self::rail::Rail;
use super::{CaptureRecord, PortRecord, ce_notes};
use crate::pipeline::{Pipeline, Verdict};
use crate::sources::recent::{Recent, STEP};

/// So many intervals are charted.
const HISTORY: usize = 300;
/// So many rails are judged once in each step. More are judged less often, at the same cost.
const RAILS_A_STEP: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Page {
    #[default]
    Main,
    Nic,
    Findings,
    Episodes,
    Help,
}

/// The list of the main page that the cursor is in.
#[derive(Clone, Copy, Default, PartialEq, Eq, VariantArray)]
enum Focus {
    #[default]
    Rails,
    Jobs,
    Flows,
}

#[derive(PartialEq)]
enum Chosen {
    /// A rail or a job.
    Named(String),
    Flow(FlowKey),
}

/// What makes a new judgement worth having before its time: whether the first seconds are over,
/// whether the counters can be read, each rail's speed, and how many episodes have started.
type Situation = (bool, bool, Vec<Option<u64>>, u64);

/// The state of `top`'s screen.
#[derive(Default)]
pub struct Screen {
    /// For a terminal that shows nothing else.
    pub is_ascii: bool,
    page: Page,
    focus: Focus,
    sort: SortKey,
    filter: String,
    is_typing: bool,
    only_problems: bool,
    is_paused: bool,
    shows_detail: bool,
    cursor: usize,
    /// The cursor stays on this as the order changes, once it has been moved.
    chosen: Option<Chosen>,
    /// For counters by queue pair.
    switch: SelectionHandle,

    recent: Recent,
    judgement: Judgement,
    /// When that was made, on the monotonic clock, and of what.
    judged: Option<(f64, Situation)>,
    /// The end of the last interval, in seconds since the epoch.
    wall: f64,
    headline: String,
    policy: Policy,
    rails: Vec<Rail>,
    ports: Vec<PortRecord>,
    has_packets: bool,
    is_capture: bool,
    packets: Packets,
    flows: Vec<Flow>,
    /// All queue pairs, and the numbers of those that are flows of their own if any can be listed.
    listed: Arc<[QueuePair]>,
    flows_among_listed: Option<BTreeSet<(Arc<str>, u32)>>,
    ce_notes: Vec<String>,
    /// Those of all the time since the start.
    findings: Vec<Alert>,
    /// The open ones first, and then the latest.
    episodes: Vec<Episode>,

    /// What the filter leaves of the flows and of the queue pairs, in order.
    rows: Vec<Flow>,
    jobs: Vec<Job>,
    queue_pairs: Vec<QueuePair>,
}

impl Screen {
    pub fn new(pipeline: &Pipeline) -> Self {
        let focus = if pipeline.counts_packets() { Focus::Flows } else { Focus::Rails };
        let switch =
            pipeline.sources.nic.as_ref().map(|nic| nic.switch.clone()).unwrap_or_default();
        Self { focus, switch, ..Self::default() }
    }

    /// Takes a copy, so that a paused screen can still be sorted and searched.
    pub fn update(&mut self, pipeline: &Pipeline) {
        let ledger = &pipeline.ledger;
        self.recent.note(ledger, &pipeline.policy);
        let Verdict { totals, has_packets, findings, all_clear } = pipeline.verdict();
        self.packets.count(ledger, has_packets.then_some(&totals));
        if self.is_paused {
            return;
        }
        self.packets.chart();
        let findings = abridge(&findings);
        self.judge(pipeline, &findings, all_clear);
        self.read_rails(pipeline);
        self.wall = ledger.closed().map_or(0.0, |closed| closed.wall);
        (self.has_packets, self.is_capture) = (has_packets, pipeline.sources.sniffer.is_some());
        self.headline = self.headline_of(pipeline);
        self.episodes =
            pipeline.episodes().into_iter().flat_map(Episodes::latest).cloned().collect();
        self.episodes.sort_by(|a, b| {
            a.end.is_some().cmp(&b.end.is_some()).then(b.start.total_cmp(&a.start))
        });
        self.flows = pipeline.packet_flows().cloned().collect();
        self.ports = ledger.ports.iter().map(|meter| PortRecord::new(meter, None, false)).collect();
        self.policy.clone_from(&pipeline.policy);
        self.listed = ledger.queue_pairs.clone().unwrap_or_default();
        let as_flows = pipeline.queue_pair_flows();
        let numbers = as_flows.iter().map(|qp| (qp.device.clone(), qp.qp));
        self.flows_among_listed = ledger.queue_pairs.is_some().then(|| numbers.collect());
        self.ce_notes = ce_notes(&as_flows, self.switch.get().is_none().then_some("the key c"));
        self.findings = findings.iter().map(Alert::of_finding).collect();
        self.select();
    }

    fn judge(&mut self, pipeline: &Pipeline, findings: &[Finding], all_clear: Option<String>) {
        let recent = &self.recent;
        let speeds = Vec::from_iter(recent.rails().map(|(port, _)| port.megabits()));
        if speeds.is_empty() {
            self.judgement = Judgement::of_findings(findings, all_clear);
            self.judged = None;
            return;
        }
        let every = STEP * speeds.len().div_ceil(RAILS_A_STEP) as f64;
        let started = pipeline.episodes().map_or(0, |it| it.started().values().sum());
        let situation = (recent.is_new(), recent.is_stale(), speeds, started);
        // Episodes of flows can start in every interval.
        let is_current = |(time, then): &(f64, Situation)| {
            recent.now() - time < if *then == situation { every } else { every / 10.0 }
        };
        if !self.judged.as_ref().is_some_and(is_current) {
            self.judgement = match recent.explain(pipeline, findings) {
                Ok((timeline, answer)) => Judgement::of(recent, &timeline, &answer, findings),
                Err(error) => Judgement::failed(&error),
            };
            self.judged = Some((recent.now(), situation));
        }
    }

    fn read_rails(&mut self, pipeline: &Pipeline) {
        let mut meters: HashMap<String, &Meter> = HashMap::new();
        if !self.recent.is_stale() {
            meters.extend(pipeline.ledger.nic_ports().map(|it| (it.port.name(), it)));
        }
        let mut before: HashMap<String, Rail> =
            self.rails.drain(..).map(|rail| (rail.name.clone(), rail)).collect();
        for (port, is_gone) in self.recent.rails() {
            let name = port.name();
            let mut rail = before.remove(&name).unwrap_or_default();
            let mut alerts = self.judgement.open.iter().enumerate();
            let alert = alerts.find(|(_, alert)| alert.rails.contains(&name));
            rail.alert = alert.map(|(position, alert)| (position, alert.clone()));
            rail.read(meters.get(&name).copied());
            rail.is_no_rail = self.recent.is_no_rail(&name);
            (rail.name, rail.port, rail.is_gone) = (name, port.clone(), is_gone);
            self.rails.push(rail);
        }
    }

    fn headline_of(&self, pipeline: &Pipeline) -> String {
        let host = pipeline.ledger.host.as_ref().and_then(|host| host.host.as_deref());
        let host = host.map(|host| format!("{host}  ")).unwrap_or_default();
        match (pipeline.sources.bpf.as_ref(), pipeline.sources.sniffer.as_ref()) {
            (_, Some(sniffer)) => {
                let ended = if sniffer.has_ended() { "ended | " } else { "" };
                format!("{ended}{}", CaptureRecord::new(sniffer, None).tally())
            }
            (Some(bpf), None) if pipeline.counts_packets() => {
                let (interfaces, mode) =
                    (some_of(bpf.inspection.interfaces(), 3), bpf.mode().name());
                format!("{interfaces}  {mode}  table {}/{}", bpf.slots_in_use(), bpf.capacity())
            }
            _ if self.rails.is_empty() => host + &count(pipeline.ledger.ports.len(), "RDMA port"),
            _ => {
                let those = |is: fn(&Rail) -> bool| self.rails.iter().filter(|it| is(it)).count();
                let (vfs, others) = (those(|it| it.port.is_vf()), those(|it| it.is_no_rail));
                let rails = self.rails.len() - vfs - others;
                let kinds = [(rails, "rail"), (others, "other port"), (vfs, "VF")].into_iter();
                let there = kinds.filter(|(number, _)| *number > 0);
                host + &Vec::from_iter(there.map(|(number, kind)| count(number, kind))).join(", ")
            }
        }
    }

    /// All that the page of findings lists, each once.
    fn all_alerts(&self) -> impl Iterator<Item = &Alert> {
        let Judgement { open, ended, .. } = &self.judgement;
        let is_new =
            |it: &&Alert| !open.iter().any(|own| (own.id, &own.message) == (it.id, &it.message));
        open.iter().chain(ended).chain(self.findings.iter().filter(is_new))
    }
}
