//! What `run` prints: at the start, after each interval, and at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use roce_linux::clock::now;
use roce_model::flows::{Dcbx, Flow, Mac, Origin, QueuePairIndex};
use roce_model::host::QueuePair;
use roce_model::text::{count, printable, some_of};
use roce_model::{Episode, Ledger};

use crate::output::episode;
use crate::output::{
    CaptureRecord, FlowRecord, Format, PortRecord, Printer, QpRecord, RdmaRecord, Ready, Selection,
};
use crate::pipeline::{Pipeline, Verdict};
use crate::sources::bpf::Bpf;
use crate::sources::sniffer::Sniffer;

/// A table of queue pairs longer than this would push the flows off the screen.
const TABLE_QUEUE_PAIRS: usize = 16;
/// Episodes wait for a slow reader until they take this much. The log has them all the same.
const MAX_HELD_BYTES: usize = 4 << 20;

pub struct Report {
    out: Printer<Vec<u8>>,
    selection: Selection,
    is_quiet: bool,
    shown_queue_pairs: Vec<QueuePair>,
    /// For each switch port, the number of the reading that was shown last.
    shown_readings: Vec<u64>,
    shown_dcbx: BTreeSet<Dcbx>,
    /// The frames of each `pause` record that was shown last.
    shown_pauses: BTreeMap<(Arc<Origin>, Mac, Option<u8>), u64>,
}

impl Report {
    pub fn new(out: Printer<Vec<u8>>, selection: Selection, is_quiet: bool) -> Self {
        Self {
            out,
            selection,
            is_quiet,
            shown_queue_pairs: Vec::new(),
            shown_readings: Vec::new(),
            shown_dcbx: BTreeSet::new(),
            shown_pauses: BTreeMap::new(),
        }
    }

    pub fn ready(
        &mut self,
        pipeline: &Pipeline,
        listen: Option<SocketAddr>,
        sflow: Option<SocketAddr>,
    ) -> io::Result<Vec<u8>> {
        let bpf = pipeline.sources.bpf.as_ref();
        let interfaces = bpf.map(|bpf| bpf.inspection.interfaces()).unwrap_or_default();
        let mode = bpf.map(Bpf::mode).unwrap_or_default();
        let ports = pipeline.ledger.nic_ports().count();
        if !interfaces.is_empty() {
            log::info!("attached to {} in {} mode", some_of(&interfaces, 8), mode.name());
        } else if ports > 0 {
            log::info!("watching {}", count(ports, "RDMA port"));
        }
        let rdma = bpf.and_then(|bpf| RdmaRecord::of(&bpf.view, &bpf.inspection));
        if let Some(rdma) = &rdma {
            log::info!("the verbs kprobe {}", rdma.action());
        }
        let capture = pipeline.sources.sniffer.as_ref().map(Sniffer::device);
        if let Some(device) = capture {
            log::info!("capturing from {}", printable(device));
        }
        if let Some(address) = sflow {
            log::info!("receiving sFlow on {address}");
        }
        if let Some(address) = listen {
            log::info!("serving http://{address}/metrics");
        }
        let hooks = bpf.map_or(&[][..], |bpf| &bpf.inspection.hooks);
        self.out.json(&Ready { interfaces, hooks, mode, listen, sflow, rdma, capture })?;
        self.out.rows(None::<FlowRecord>)?;
        Ok(std::mem::take(&mut self.out.out))
    }

    /// Holds the record for the next report, and returns it as a line of JSON.
    pub fn episode(&mut self, episode: &Episode) -> io::Result<Vec<u8>> {
        let record = episode::record(episode, &self.out.options);
        if self.out.out.len() < MAX_HELD_BYTES {
            self.out.json(&record)?;
        }
        line_of(&record)
    }

    /// The same line for an episode that ends only because the agent does.
    pub fn cut_episode(&self, episode: &Episode) -> io::Result<Vec<u8>> {
        let mut record = episode::record(episode, &self.out.options);
        record.is_cut = true;
        line_of(&record)
    }

    pub fn interval(&mut self, pipeline: &Pipeline) -> io::Result<Vec<u8>> {
        if !self.is_quiet {
            let is_active = |flow: &&Flow| {
                flow.rates().is_none_or(|rates| {
                    rates.packets > 0.0 || rates.cnp_received.is_some_and(|rate| rate > 0.0)
                })
            };
            let (finished, open): (Vec<&Flow>, Vec<&Flow>) =
                pipeline.ledger.flows().partition(|flow| flow.is_final);
            let active: Vec<&Flow> = open.into_iter().filter(is_active).collect();
            let clock = humantime::format_rfc3339_seconds(SystemTime::now());
            self.out.heading(&format!("{clock}  {}", count(active.len(), "active flow")))?;
            let owners = QueuePairIndex::new(pipeline.ledger.queue_pairs());
            self.out.flows_of(&owners, active, &self.selection, now())?;
            if finished.iter().any(|flow| self.selection.filter.admits(flow)) {
                self.out.heading("Finished")?;
                self.last_records(&owners, finished)?;
            }
            if let Some(sniffer) = &pipeline.sources.sniffer {
                self.out.json(&CaptureRecord::new(sniffer, now()))?;
            }
            self.nic(&pipeline.ledger)?;
            self.switch_ports(&pipeline.ledger)?;
            self.new_pauses(&pipeline.ledger)?;
            self.new_dcbx(&pipeline.ledger)?;
        }
        Ok(std::mem::take(&mut self.out.out))
    }

    pub fn end(&mut self, pipeline: &Pipeline, verdict: &Verdict) -> io::Result<Vec<u8>> {
        if !self.is_quiet {
            self.nic(&pipeline.ledger)?;
            self.switch_ports(&pipeline.ledger)?;
            self.out.heading("In all, with the rates of the last interval")?;
            // A table is read from the bottom, so it repeats the flows that finished earlier.
            let owners = QueuePairIndex::new(pipeline.ledger.queue_pairs());
            self.last_records(
                &owners,
                if self.out.format == Format::Table {
                    pipeline.ledger.live.with_remembered().collect()
                } else {
                    pipeline.ledger.flows().collect()
                },
            )?;
            self.out.unpaired(pipeline.ledger.live.with_remembered())?;
            self.out.pauses(&pipeline.ledger.link_layer.pauses, now(), true)?;
            if self.out.format == Format::Table {
                self.shown_dcbx.clear();
            }
            self.new_dcbx(&pipeline.ledger)?;
        }
        let bpf = pipeline.sources.bpf.as_ref();
        if let Some(rdma) = bpf.and_then(|bpf| RdmaRecord::of(&bpf.view, &bpf.inspection)) {
            self.out.say(&format!("The verbs kprobe saw {}.", rdma.tally()))?;
        }
        if let Some(sniffer) = &pipeline.sources.sniffer {
            let record = CaptureRecord::new(sniffer, now());
            self.out.json(&record)?;
            self.out.say(&format!("From {}.", record.tally()))?;
        }
        let has_hooks = bpf.is_some_and(|bpf| !bpf.view.settings().is_only_rdma());
        self.out.conclude(verdict, Some(verdict.totals.expired_packets()))?;
        if verdict.totals.summary().roce_packets == 0 && has_hooks {
            self.out.say(
                "No RoCE passed these hooks, which says nothing about hardware RoCE: that \
                 bypasses them. See `rocemark nic`.",
            )?;
        }
        Ok(std::mem::take(&mut self.out.out))
    }

    /// --limit does not apply to JSON and CSV here: these are final counts, which programs add up.
    fn last_records(&mut self, owners: &QueuePairIndex<'_>, flows: Vec<&Flow>) -> io::Result<()> {
        let limit = if self.out.format == Format::Table { self.selection.limit } else { None };
        self.out.flows_of(owners, flows, &Selection { limit, ..self.selection.clone() }, now())
    }

    /// Switches report less often than we do, so each reading is shown once.
    fn switch_ports(&mut self, ledger: &Ledger) -> io::Result<()> {
        self.shown_readings.resize(ledger.switch_ports().count(), 0);
        let mut news = Vec::new();
        for (meter, shown) in ledger.switch_ports().zip(&mut self.shown_readings) {
            if std::mem::replace(shown, meter.readings) != meter.readings {
                news.push(meter);
            }
        }
        self.out.switch_ports(news, now())
    }

    /// The counts so far, of the stations that have sent more.
    fn new_pauses(&mut self, ledger: &Ledger) -> io::Result<()> {
        let mut news = Vec::new();
        for pause in &ledger.link_layer.pauses {
            let key = (pause.origin.clone(), pause.sender, pause.priority);
            let frames = pause.frames + pause.resumes;
            if self.shown_pauses.insert(key, frames) != Some(frames) {
                news.push(pause);
            }
        }
        self.out.pauses(news, now(), false)
    }

    /// Stations repeat their settings, so only changes are shown.
    fn new_dcbx(&mut self, ledger: &Ledger) -> io::Result<()> {
        let current = ledger.link_layer.dcbx.iter().cloned().collect();
        let shown = std::mem::replace(&mut self.shown_dcbx, current);
        self.out.dcbx(self.shown_dcbx.difference(&shown))
    }

    fn nic(&mut self, ledger: &Ledger) -> io::Result<()> {
        let queue_pairs = ledger.queue_pairs();
        self.out.asides(ledger.nic_ports().map(|meter| PortRecord::new(meter, now(), false)))?;
        if queue_pairs != self.shown_queue_pairs {
            self.shown_queue_pairs = queue_pairs.to_vec();
            let most =
                if self.out.format == Format::Table { TABLE_QUEUE_PAIRS } else { usize::MAX };
            self.out.asides(queue_pairs.iter().take(most).map(|qp| QpRecord::new(qp, now())))?;
            if queue_pairs.len() > most {
                self.out.say(&format!(
                    "`rocemark qps` lists all {}.",
                    count(queue_pairs.len(), "queue pair")
                ))?;
            }
        }
        Ok(())
    }
}

fn line_of(record: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}
