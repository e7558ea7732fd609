//! The history as a source: each poll replays the windows that ended at one time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use roce_model::flows::SourceKind;
use roce_model::host::PortFilter;
use roce_model::{Entity, Gap, Ledger, Meter, Source, Span, Turn};
use rusqlite::Connection;

use crate::history::windows::{self, Layouts, Resolution, Stored};
use crate::history::{runs, settings};

const READ_AT_ONCE: usize = 4096;
/// So many of the latest seconds may not have been written yet.
const UNWRITTEN: f64 = 5.0;
/// Runs that touch differ by rounding.
const LEAST_GAP: f64 = 0.01;
/// In each run, a port's readings can begin and end this much apart from the run's.
const PORT_SLACK: f64 = 2.0;

enum ReplayedSubject {
    /// At this position in the ledger.
    Port(usize),
    Flow(Entity),
    LeftOut,
}

/// An open history, and how far it has been replayed.
pub struct History {
    pub database: Connection,
    span: Span,
    ports: PortFilter,
    layouts: Layouts,
    /// The ids that are yet to be read, the oldest level first.
    unread: VecDeque<(Resolution, (i64, i64))>,
    read: VecDeque<Stored>,
    places: HashMap<i64, ReplayedSubject>,
    /// The names of the interfaces and devices of the ports that were not chosen.
    pub passed_over: Vec<String>,
    /// All that each port and flow counted in the windows replayed so far.
    pub sums: BTreeMap<Entity, Stored>,
}

impl History {
    /// Replays the windows that overlap `span`, of the ports in `ports` and of all flows.
    pub fn new(database: Connection, span: Span, ports: PortFilter) -> Result<Self> {
        let mut unread = VecDeque::new();
        for level in Resolution::OLDEST_FIRST {
            unread.extend(windows::ids_in(&database, level, span)?.map(|ids| (level, ids)));
        }
        Ok(Self {
            database,
            span,
            ports,
            layouts: Layouts::default(),
            unread,
            read: VecDeque::new(),
            places: HashMap::new(),
            passed_over: Vec::new(),
            sums: BTreeMap::new(),
        })
    }

    /// The end of the next window, if there is one.
    pub fn next_end(&mut self) -> Result<Option<f64>> {
        while self.read.is_empty() {
            let Some((level, (first, last))) = self.unread.pop_front() else { return Ok(None) };
            let rows = self.layouts.read(&self.database, level, (first, last), READ_AT_ONCE)?;
            if let Some(&(id, _)) = rows.last().filter(|(id, _)| *id < last) {
                self.unread.push_front((level, (id + 1, last)));
            }
            let overlaps = |window: &Stored| {
                window.span.end > self.span.start && window.span.start < self.span.end
            };
            self.read.extend(rows.into_iter().map(|(_, window)| window).filter(overlaps));
        }
        Ok(self.read.front().map(|window| window.span.end))
    }

    fn meet(&mut self, place: i64, ledger: &mut Ledger) -> Result<ReplayedSubject> {
        let place = windows::place(&self.database, place)?;
        let Some((source, mut port)) = place.port else {
            return Ok(ReplayedSubject::Flow(place.entity));
        };
        settings::rewind(&self.database, &mut port, self.span.end)?;
        if !self.ports.chooses(&port) {
            self.passed_over.extend(port.names().map(String::from));
            self.passed_over.dedup();
            return Ok(ReplayedSubject::LeftOut);
        }
        let node = match place.entity {
            Entity::Port { node, .. } => node,
            _ => None,
        };
        ledger.ports.push(Meter::new(source, node, Arc::new(port)));
        Ok(ReplayedSubject::Port(ledger.ports.len() - 1))
    }

    fn replay(&mut self, window: Stored, ledger: &mut Ledger) -> Result<()> {
        if !self.places.contains_key(&window.place) {
            let known = self.meet(window.place, ledger)?;
            self.places.insert(window.place, known);
        }
        let entity = match &self.places[&window.place] {
            ReplayedSubject::LeftOut => return Ok(()),
            ReplayedSubject::Flow(entity) => entity.clone(),
            ReplayedSubject::Port(at) => {
                let time = Duration::try_from_secs_f64(window.seconds).unwrap_or_default();
                ledger.ports[*at].replay(window.counts.clone(), time, window.peaks());
                ledger.ports[*at].entity()
            }
        };
        self.sums.entry(entity).and_modify(|sum| sum.join(&window)).or_insert(window);
        Ok(())
    }

    /// What the file lacks of the span. `tables` are those that the caller reads, with their words.
    pub fn gaps(&self, tables: &[(&str, &'static str)]) -> Result<Vec<Gap>> {
        let mut gaps = Vec::new();
        let mut covered_until = self.span.start;
        let mut least_at_end = UNWRITTEN.min(self.span.end - self.span.start);
        for run in runs::all(&self.database)? {
            if run.span.start > self.span.end {
                least_at_end = LEAST_GAP;
                break;
            }
            let step = run.clock_step.unwrap_or(0.0);
            let skipped =
                Span { start: run.span.start - step.max(0.0), end: run.span.start - step.min(0.0) };
            if step != 0.0 && skipped.end >= self.span.start {
                gaps.push(Gap::ClockStep { to: run.span.start, seconds: step });
            }
            gaps.extend(not_recorded(covered_until, skipped.start, LEAST_GAP));
            covered_until = covered_until.max(run.span.end);
        }
        gaps.extend(not_recorded(covered_until, self.span.end, least_at_end));
        for &(table, records) in tables {
            if let Some(until) = runs::dropped_until(&self.database, table)?
                && until > self.span.start
            {
                gaps.push(Gap::Dropped {
                    records,
                    span: Span { end: until.min(self.span.end), ..self.span },
                });
            }
        }
        Ok(gaps)
    }

    /// The NICs' ports that have less time in the span than the recorder ran for.
    pub fn gaps_of_ports(&self, ports: &[Meter]) -> Result<Vec<Gap>> {
        let dropped = runs::dropped_until(&self.database, Resolution::Minute.table())?;
        let start = self.span.start.max(dropped.unwrap_or(0.0));
        let overlap =
            |run: &runs::RecorderRun| run.span.end.min(self.span.end) - run.span.start.max(start);
        let mut overlaps: Vec<f64> = runs::all(&self.database)?.iter().map(overlap).collect();
        overlaps.retain(|seconds| *seconds > 0.0);
        let recorded: f64 = overlaps.iter().sum();
        let slack = PORT_SLACK * overlaps.len() as f64;
        let gap = |meter: &Meter| {
            let seconds = recorded - meter.watched.as_secs_f64();
            (seconds > slack).then(|| Gap::PortNotRecorded { port: meter.entity(), seconds })
        };
        Ok(ports.iter().filter(|meter| meter.source == SourceKind::Nic).filter_map(gap).collect())
    }
}

fn not_recorded(start: f64, end: f64, least: f64) -> Option<Gap> {
    (end - start >= least).then_some(Gap::NotRecorded(Span { start, end }))
}

impl Source for History {
    fn name(&self) -> &'static str {
        "history"
    }

    fn poll(&mut self, _: Turn, ledger: &mut Ledger) -> Result<()> {
        for meter in &mut ledger.ports {
            meter.step_time = Duration::ZERO;
        }
        let Some(end) = self.next_end()? else { return Ok(()) };
        let mut span = Span { start: end, end };
        while self.next_end()? == Some(end)
            && let Some(window) = self.read.pop_front()
        {
            span = span.join(window.span);
            self.replay(window, ledger)?;
        }
        ledger.replayed = Some(span);
        Ok(())
    }
}
