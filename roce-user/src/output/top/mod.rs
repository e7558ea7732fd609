//! The full-screen view: what it shows, and what keys do to it.

mod draw;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use roce_common::key::FlowKey;
use roce_diagnose::Episodes;
use roce_enforce::counter_sets::QpSelection;
use roce_model::flows::{Filter, Flow, QueuePairIndex, SortKey, Summary};
use roce_model::host::QueuePair;
use roce_model::listing::abridge;
use roce_model::policy::{Dscp, Policy};
use roce_model::text::{count, some_of};
use roce_model::{Episode, Finding, Meter, Metric};
use strum::VariantArray;

use super::{CaptureRecord, FlowRecord, Format, PortRecord, QpRecord, Selection, ce_notes};
use crate::pipeline::{Pipeline, Verdict};
use roce_enforce::counter_sets::SelectionHandle;

const HISTORY: usize = 300;
const MOST_ROWS: usize = 2000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Page {
    #[default]
    Flows,
    Nic,
    Findings,
    Episodes,
    Help,
}

/// The state of `top`'s screen.
#[derive(Default)]
pub struct Screen {
    page: Page,
    sort: SortKey,
    filter: String,
    is_typing: bool,
    only_problems: bool,
    is_paused: bool,
    shows_detail: bool,
    cursor: usize,
    /// The cursor stays on this flow as the order changes, once it has been moved.
    selected: Option<FlowKey>,

    headline: String,
    flows: Vec<Flow>,
    rows: Vec<Flow>,
    ports: Vec<PortRecord>,
    policy: Policy,
    /// All that are listed, and the numbers of those that are flows of their own.
    listed: Arc<[QueuePair]>,
    flows_among_listed: BTreeSet<(Arc<str>, u32)>,
    /// The rows of the page that is shown.
    queue_pairs: Vec<QpRecord>,
    ce_notes: Vec<String>,
    /// For counters by queue pair.
    switch: SelectionHandle,
    findings: Vec<Finding>,
    /// The open ones first, and then the latest.
    episodes: Vec<Episode>,
    /// Whether the charts show hardware ports, whose traffic bypasses BPF.
    charts_ports: bool,
    /// Bits, CE marks and CNPs a second, oldest first.
    history: VecDeque<[Option<u64>; 3]>,
    mix: Vec<(Dscp, f64)>,
    before: Option<(Instant, Summary, BTreeMap<Dscp, u64>)>,
}

/// Bits, CE marks and CNPs a second, over the ports that have such a counter.
fn port_rates(ports: &[Meter]) -> [Option<u64>; 3] {
    let sum = |metrics: &[Metric]| {
        let rates = ports.iter().filter_map(|meter| meter.rate(meter.step.sum(metrics)));
        rates.reduce(|sum, rate| sum + rate).map(|rate| rate as u64)
    };
    let bits = sum(&[Metric::RxBytes, Metric::TxBytes]).map(|bytes| bytes.saturating_mul(8));
    [bits, sum(&[Metric::CeReceived]), sum(&[Metric::CnpSent, Metric::CnpHandled])]
}

impl Screen {
    pub fn new(pipeline: &Pipeline) -> Self {
        let page = if pipeline.counts_packets() { Page::Flows } else { Page::Nic };
        let switch =
            pipeline.sources.nic.as_ref().map(|nic| nic.switch.clone()).unwrap_or_default();
        Self { page, switch, ..Self::default() }
    }

    /// Takes a copy, so that a paused screen can still be sorted and searched.
    pub fn update(&mut self, pipeline: &Pipeline) {
        if self.is_paused {
            return;
        }
        let Verdict { totals, findings, .. } = pipeline.verdict();
        let now = Instant::now();
        let summary = totals.summary();
        let mut bytes: BTreeMap<Dscp, u64> = BTreeMap::new();
        for (dscp, total) in totals.cells.iter().filter_map(|total| Some((total.dscp?, total))) {
            *bytes.entry(dscp).or_default() += total.counts.bytes();
        }
        let (then, earlier, earlier_bytes) = self
            .before
            .replace((now, summary, bytes.clone()))
            .unwrap_or((now, summary, BTreeMap::new()));
        self.charts_ports = !pipeline.counts_packets()
            || pipeline.ledger.ports.iter().any(|meter| !meter.port.is_software());
        if now > then {
            let rate = |count: u64, before: u64| {
                (count.saturating_sub(before) as f64 / (now - then).as_secs_f64()) as u64
            };
            let of_flows = [
                8 * rate(summary.bytes, earlier.bytes),
                rate(summary.ce, earlier.ce),
                rate(summary.cnp, earlier.cnp),
            ];
            let rates = if self.charts_ports {
                port_rates(&pipeline.ledger.ports)
            } else {
                of_flows.map(Some)
            };
            self.history.push_back(rates);
            self.history.drain(..self.history.len().saturating_sub(HISTORY));
        }
        bytes.iter_mut().for_each(|(dscp, bytes)| {
            *bytes = bytes.saturating_sub(earlier_bytes.get(dscp).copied().unwrap_or(0));
        });
        let all: u64 = bytes.values().sum();
        self.mix = bytes
            .into_iter()
            .filter(|(_, bytes)| *bytes > 0)
            .map(|(dscp, bytes)| (dscp, bytes as f64 / all as f64))
            .collect();
        self.mix.sort_by(|(_, a), (_, b)| b.total_cmp(a));

        self.headline = match (pipeline.sources.bpf.as_ref(), pipeline.sources.sniffer.as_ref()) {
            (_, Some(sniffer)) => {
                let ended = if sniffer.has_ended() { " | ended" } else { "" };
                format!("{}{ended}", CaptureRecord::new(sniffer, None).tally())
            }
            (Some(bpf), None) if pipeline.counts_packets() => {
                let interfaces = some_of(bpf.inspection.interfaces(), 3);
                format!(
                    "{interfaces}  {}  table {}/{}",
                    bpf.mode().name(),
                    bpf.slots_in_use(),
                    bpf.capacity()
                )
            }
            _ => count(pipeline.ledger.ports.len(), "RDMA port"),
        };
        self.episodes =
            pipeline.episodes().into_iter().flat_map(Episodes::latest).cloned().collect();
        self.episodes.sort_by(|a, b| {
            a.end.is_some().cmp(&b.end.is_some()).then(b.start.total_cmp(&a.start))
        });
        self.flows = pipeline.packet_flows().cloned().collect();
        self.ports =
            pipeline.ledger.ports.iter().map(|meter| PortRecord::new(meter, None, false)).collect();
        self.policy.clone_from(&pipeline.policy);
        self.listed = pipeline.ledger.queue_pairs.clone().unwrap_or_default();
        let as_flows = pipeline.queue_pair_flows();
        self.flows_among_listed = as_flows.iter().map(|qp| (qp.device.clone(), qp.qp)).collect();
        self.ce_notes = ce_notes(&as_flows, self.switch.get().is_none().then_some("the key c"));
        self.findings = abridge(&findings);
        self.select();
    }

    fn select(&mut self) {
        let matches = |flow: &Flow| {
            let text = format!(
                "{} {} {}",
                flow.name(),
                flow.protocol(),
                flow.origin.interface.as_deref().unwrap_or("")
            );
            self.filter.split(' ').all(|word| text.contains(word))
        };
        let admitted = self.flows.iter().filter(|flow| {
            (!self.only_problems || flow.trouble() > 0) && (self.filter.is_empty() || matches(flow))
        });
        self.rows = self.sort.top(admitted, MOST_ROWS).into_iter().cloned().collect();
        self.select_queue_pairs();
        if self.page == Page::Flows {
            let followed = self.rows.iter().position(|flow| Some(flow.key) == self.selected);
            self.cursor = followed.unwrap_or(self.cursor).min(self.rows.len().saturating_sub(1));
        }
    }

    fn select_queue_pairs(&mut self) {
        let matches = |qp: &&QueuePair| {
            let peer = qp.peer.map(|peer| peer.to_string()).unwrap_or_default();
            let names = [&qp.owner.job, &qp.owner.comm, &qp.owner.pod_name];
            let names: Vec<&str> = names.into_iter().flatten().map(String::as_str).collect();
            let text = format!("roce {} {:#x} {peer} {}", qp.device, qp.qp, names.join(" "));
            self.filter.split(' ').all(|word| text.contains(word))
        };
        let is_on_page = |qp: &&QueuePair| {
            self.page == Page::Nic || self.flows_among_listed.contains(&(qp.device.clone(), qp.qp))
        };
        let selection = Selection {
            filter: Filter { only_problems: self.only_problems, ..Filter::default() },
            sort: self.sort,
            limit: Some(MOST_ROWS),
        };
        let admitted = self.listed.iter().filter(is_on_page).filter(matches);
        let (chosen, _) = selection.choose_queue_pairs(admitted, &self.policy, Format::Table);
        self.queue_pairs = chosen.into_iter().map(|qp| QpRecord::new(qp, None)).collect();
    }

    /// The flows of one page, each with its job.
    fn records(&self, flows: &[Flow]) -> Vec<FlowRecord> {
        let owners = QueuePairIndex::new(&self.listed);
        flows.iter().map(|flow| FlowRecord::new(flow, None).owned_by(owners.of(flow))).collect()
    }

    /// False asks to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char(typed) if self.is_typing => self.filter.push(typed),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc => {
                self.page = Page::Flows;
                self.is_typing = false;
                self.shows_detail = false;
                self.filter = String::new();
            }
            KeyCode::Char('q') => return false,
            KeyCode::Char('/') => {
                self.is_typing = true;
                if self.page != Page::Nic {
                    self.page = Page::Flows;
                }
            }
            KeyCode::Char('s') => {
                let keys = SortKey::VARIANTS;
                let next = keys
                    .iter()
                    .position(|key| *key == self.sort)
                    .map_or(0, |at| (at + 1) % keys.len());
                self.sort = keys[next];
                self.cursor = 0;
                self.selected = None;
            }
            KeyCode::Char('c') => {
                self.switch.set(self.switch.get().xor(Some(QpSelection::AUTO)));
            }
            KeyCode::Char('o') => self.only_problems ^= true,
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('n') => self.turn_to(Page::Nic),
            KeyCode::Char('f') => self.turn_to(Page::Findings),
            KeyCode::Char('e') => self.turn_to(Page::Episodes),
            KeyCode::Char('?' | 'h') => self.turn_to(Page::Help),
            KeyCode::Enter => {
                self.shows_detail ^= true;
                self.step(0);
            }
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::PageDown => self.step(10),
            KeyCode::PageUp => self.step(-10),
            _ => {}
        }
        self.select();
        true
    }

    fn turn_to(&mut self, page: Page) {
        self.page = if self.page == page { Page::Flows } else { page };
        self.cursor = 0;
    }

    fn step(&mut self, rows: isize) {
        let len = match self.page {
            Page::Flows => self.rows.len(),
            Page::Nic => self.queue_pairs.len(),
            Page::Findings => self.findings.len(),
            Page::Episodes => self.episodes.len(),
            Page::Help => 0,
        };
        self.cursor = self.cursor.saturating_add_signed(rows).min(len.saturating_sub(1));
        if self.page == Page::Flows {
            self.selected = self.rows.get(self.cursor).map(|flow| flow.key);
        }
    }
}
