//! Puts captures on the timeline: their flows, and their pause frames and sFlow counters as steps.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use indicatif::ProgressBar;
use roce_model::flows::{Flow, Origin, Pause, Pauser};
use roce_model::policy::Policy;
use roce_model::text::printable_path;
use roce_model::timeline::{Builder, StepSource};
use roce_model::{Gap, Ledger, Metric, Span, Values};

use super::files::read_all;
use super::{Analysis, DEFAULT_MAX_FLOWS, End, FIRST_TTLS};

/// Between two steps of a collective, a flow rests at least for a round trip.
const BETWEEN_STEPS: Duration = Duration::from_micros(5);

pub struct TimelineCaptures(Analysis);

impl TimelineCaptures {
    /// Packets outside `within` are left out. For `room`, see [`Analysis::fit_into_memory`].
    pub fn new(policy: &Policy, within: Option<Span>, room: Option<u64>) -> Self {
        let mut analysis = Analysis::new(policy, DEFAULT_MAX_FLOWS, None);
        analysis.fit_into_memory(room);
        analysis.name_of = printable_path;
        analysis.note_silences(BETWEEN_STEPS);
        if let Some(Span { start, end }) = within {
            analysis.settings.within_ns = (start * 1e9) as u64..=(end * 1e9) as u64;
        }
        Self(analysis)
    }

    pub fn read(&mut self, name: &str, content: impl Read, builder: &mut Builder) -> Result<()> {
        note_end(name, &self.0.read(name, content)?, builder);
        Ok(())
    }

    /// Reads regular files on every core, and returns the names of those that cannot be used.
    pub fn read_files(&mut self, files: &[PathBuf], builder: &mut Builder) -> Vec<(String, Error)> {
        let files: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
        let mut unusable = Vec::new();
        read_all(&mut self.0, &files, &ProgressBar::hidden(), |file, end| match end {
            Ok(end) => note_end(&printable_path(file), &end, builder),
            Err(error) => unusable.push((printable_path(file), anyhow!("{}", error.root_cause()))),
        });
        unusable
    }

    /// `priority` is RoCE's.
    pub fn finish(mut self, priority: u8, builder: &mut Builder) -> Result<()> {
        builder.gaps.extend(self.0.outside.drain(..).map(|input| Gap::OutsideSpan { input }));
        let mut ledger = Ledger::default();
        self.0.finish_into(&mut ledger);
        let traffic = &ledger.captured;
        let Some(span) = traffic.span else { return Ok(()) };
        if traffic.totals.untracked > 0 {
            builder.gaps.push(Gap::FlowsBeyond(traffic.flows.len()));
        }
        let mut points: BTreeMap<&Origin, Vec<&Flow>> = BTreeMap::new();
        for flow in traffic.flows.iter().filter(|flow| flow.is_roce()) {
            points.entry(&flow.origin).or_default().push(flow);
        }
        let hosts =
            points.into_iter().filter_map(|(at, flows)| Some((at.clone(), host_of(&flows)?)));
        builder.traffic.capture_hosts = hosts.collect();
        let stops_roce = |pause: &&Pause| pause.priority.is_none_or(|paused| paused == priority);
        for pause in traffic.pauses.iter().filter(stops_roce) {
            add_pause(pause, priority, builder)?;
        }
        for meter in ledger.switch_ports() {
            let port = builder.sampled_port(&meter.port)?;
            if !meter.watched.is_zero() {
                let seconds = meter.watched.as_secs_f64();
                builder.step(port, StepSource::Capture, span, seconds, &meter.growth)?;
            }
        }
        builder.traffic.captures = ledger;
        Ok(())
    }
}

fn note_end(name: &str, end: &End, builder: &mut Builder) {
    end.warn(name);
    if end.is_damaged() {
        builder.gaps.push(Gap::AfterDamage { file: name.into() });
    }
}

/// The host on which these were captured; `None` for a mirror, and where it cannot be told. On a
/// host, every flow is its own. Of two that fit, it is the one whose packets have passed no router.
fn host_of(flows: &[&Flow]) -> Option<IpAddr> {
    let is_in_all =
        |host: &IpAddr| flows.iter().all(|flow| flow.hosts().0 == *host || flow.hosts().1 == *host);
    let ends = <[IpAddr; 2]>::from(flows.first()?.hosts());
    let mut hosts: Vec<IpAddr> = ends.into_iter().filter(is_in_all).collect();
    if hosts.len() > 1 {
        let is_unrouted =
            |flow: &&Flow| flow.last_hop.is_some_and(|hop| FIRST_TTLS.contains(&hop.ttl));
        hosts.retain(|host| {
            flows.iter().copied().filter(is_unrouted).any(|flow| flow.hosts().0 == *host)
        });
    }
    if let [host] = hosts[..] { Some(host) } else { None }
}

fn add_pause(pause: &Pause, priority: u8, builder: &mut Builder) -> Result<()> {
    let (frames, time) = match pause.pauser {
        Pauser::Host(_) => (Metric::TxPause, Metric::TxPauseUs),
        _ => (Metric::RxPause, Metric::RxPauseUs),
    };
    let host = builder.traffic.host_at(pause);
    let (Some(host), Some(span), Some(share @ 1e-9..)) = (host, pause.span, pause.paused_ratio)
    else {
        return Ok(());
    };
    let mut counts = Values::default();
    counts.set(frames.at(priority), Some(pause.frames));
    // A pause that is not lifted lasts for a time that depends on the link's speed.
    if pause.resumes > 0 || !pause.is_link_speed_assumed {
        counts.set(time.at(priority), Some(pause.paused.as_micros() as u64));
    }
    let port = builder.at_address(host)?;
    builder.step(port, StepSource::Capture, span, pause.paused.as_secs_f64() / share, &counts)
}
