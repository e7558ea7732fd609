//! Puts what one node's history has recorded on the timeline.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use roce_model::flows::SourceKind;
use roce_model::host::{Port, PortFilter};
use roce_model::timeline::{Builder, MachineHandle, PortHandle, RecordedFlow, StepSource};
use roce_model::{Entity, Finding, Kind, Ledger, Metric, Source, Span, Turn};

use super::episodes::{self, EpisodeRecord};
use super::settings::{self, SettingRecord};
use super::windows::{Resolution, Stored};
use super::{History, explain, open_to_read, queue_pairs, runs};

/// Windows are joined into steps of about this many seconds.
const STEP: f64 = 5.0;

/// Adds what lies `within` a time, or else all. Episodes of other than these `kinds` are left out.
pub fn add_to_timeline(
    path: &Path,
    within: Option<Span>,
    ports: &PortFilter,
    kinds: &[&'static Kind],
    builder: &mut Builder,
) -> Result<()> {
    let database = open_to_read(path)?;
    let read = || {
        let recorded = runs::all(&database)?.into_iter().map(|run| run.span).reduce(Span::join);
        let Some(span) = within.or(recorded) else { return Ok(()) };
        let mut changes = settings::read(&database, span)?;
        changes.retain(|change| ["state", "rate"].contains(&&*change.setting));
        HistoryReader {
            history: History::new(database, span, ports.clone())?,
            ledger: Ledger::default(),
            span,
            builder,
            changes,
            machine: None,
            ports: BTreeMap::new(),
            flows: BTreeMap::new(),
        }
        .read(kinds)
    };
    read().map_err(|error| explain(error, path))
}

struct HistoryReader<'a> {
    history: History,
    ledger: Ledger,
    span: Span,
    builder: &'a mut Builder,
    /// Those that bear on a link's speed, in the order of time.
    changes: Vec<SettingRecord>,
    machine: Option<MachineHandle>,
    ports: BTreeMap<Entity, PortHandle>,
    /// Each flow's latest stretch of trouble.
    flows: BTreeMap<Entity, Stored>,
}

impl HistoryReader<'_> {
    fn read(mut self, kinds: &[&'static Kind]) -> Result<()> {
        while let Some(first) = self.history.next_end()? {
            while self.history.next_end()?.is_some_and(|end| (first..first + STEP).contains(&end)) {
                self.history.poll(Turn::Look, &mut self.ledger)?;
            }
            for (entity, sum) in std::mem::take(&mut self.history.sums) {
                match entity {
                    Entity::Flow { .. } => self.add_flow(entity, sum),
                    _ => self.add_port(entity, sum)?,
                }
            }
        }
        for (flow, sum) in std::mem::take(&mut self.flows) {
            self.builder.traffic.recorded.extend(recorded(&flow, sum));
        }
        let machine = self.machine()?;
        let (database, record) = (&self.history.database, self.builder.record_of(machine));
        record.queue_pairs.extend(queue_pairs::read(database, self.span)?);
        let episodes = episodes::read(database, self.span)?.into_iter();
        record.episodes.extend(episodes.filter_map(|episode| finding(episode, kinds)));
        record.gaps.extend(self.history.gaps(&[(Resolution::Minute.table(), "counts")])?);
        Ok(())
    }

    /// It is told by the ports that have been met so far.
    fn machine(&mut self) -> Result<MachineHandle> {
        if let Some(machine) = self.machine {
            return Ok(machine);
        }
        let nics: Vec<_> = self.ledger.nic_ports().collect();
        let name = nics.first().and_then(|meter| meter.node.as_deref());
        let machine = self.builder.machine(name, nics.iter().map(|meter| &*meter.port))?;
        Ok(*self.machine.insert(machine))
    }

    fn add_flow(&mut self, flow: Entity, sum: Stored) {
        match self.flows.get_mut(&flow) {
            Some(earlier) if sum.span.start < earlier.span.end + STEP => earlier.join(&sum),
            _ => {
                let ended = self.flows.insert(flow.clone(), sum);
                self.builder.traffic.recorded.extend(ended.and_then(|sum| recorded(&flow, sum)));
            }
        }
    }

    fn add_port(&mut self, entity: Entity, mut sum: Stored) -> Result<()> {
        let mut meters = self.ledger.ports.iter();
        let Some(meter) = meters.find(|meter| meter.entity() == entity && meter.port.is_roce())
        else {
            return Ok(());
        };
        let (source, settings) = (meter.source, meter.port.clone());
        let port = match self.ports.get(&entity) {
            Some(known) => *known,
            None if source == SourceKind::Nic => {
                let machine = self.machine()?;
                self.builder.nic(machine, &settings)?
            }
            None => self.builder.sampled_port(&settings)?,
        };
        self.ports.insert(entity, port);
        sum.counts.set(Metric::SpeedMbps, self.megabits_at(&settings, sum.span.end));
        // Not every driver counts how often its link went down.
        if self.went_down(&settings, sum.span) {
            sum.counts.raise_to(&[(Metric::LinkDowns, 1)].into_iter().collect());
        }
        self.builder.step(port, StepSource::History, sum.span, sum.seconds, &sum.counts)
    }

    /// `port` has the settings of the span's end, so the changes since `time` are undone.
    fn megabits_at(&self, port: &Port, time: f64) -> Option<u64> {
        let name = port.name();
        let later = &self.changes[self.changes.partition_point(|change| change.time <= time)..];
        let then = |setting: &str, latest: &Option<String>| {
            let next = later.iter().find(|it| it.subject == name && it.setting == setting);
            next.map(|change| change.from.clone()).or_else(|| latest.clone())
        };
        let (state, rate) = (then("state", &port.state), then("rate", &port.rate));
        Port { state, rate, function: port.function.clone(), ..Port::default() }.megabits()
    }

    fn went_down(&self, port: &Port, span: Span) -> bool {
        let later =
            &self.changes[self.changes.partition_point(|change| change.time <= span.start)..];
        let mut during = later.iter().take_while(|change| change.time <= span.end);
        during.any(|it| it.setting == "state" && it.to == "DOWN" && it.subject == port.name())
    }
}

fn recorded(flow: &Entity, sum: Stored) -> Option<RecordedFlow> {
    let Entity::Flow { src, dst, dest_qp } = *flow else { return None };
    let Stored { span, seconds, counts, .. } = sum;
    Some(RecordedFlow { src: src?, dst: dst?, dest_qp, span, seconds, counts })
}

fn finding(episode: EpisodeRecord, kinds: &[&'static Kind]) -> Option<Finding> {
    let kind = kinds.iter().find(|kind| kind.id == episode.id)?;
    Some(Finding {
        subjects: serde_json::from_value(episode.subjects).unwrap_or_default(),
        start: Some(episode.start),
        end: episode.end.or(episode.open_at),
        cause: episode.cause,
        fix: episode.fix.map(Into::into),
        ..Finding::new(kind, episode.status, episode.subject, episode.message)
    })
}
