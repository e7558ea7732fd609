//! The history as a source: each poll replays the windows that ended at one time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use roce_model::host::Port;
use roce_model::policy::matches_any;
use roce_model::{Entity, Gap, Ledger, Meter, Span};
use rusqlite::Connection;

use super::nic::Scope;
use super::{Source, Turn};
use crate::history::runs;
use crate::history::windows::{self, Layouts, Level, Stored};

const READ_AT_ONCE: usize = 4096;
/// The latest seconds have not been written yet, and a restart takes a moment.
const LEAST_GAP: f64 = 5.0;

enum Known {
    /// At this position in the ledger.
    Port(usize),
    Flow(Entity),
    LeftOut,
}

pub struct History {
    pub database: Connection,
    span: Span,
    scope: Scope,
    layouts: Layouts,
    /// The ids that are yet to be read, the oldest level first.
    unread: VecDeque<(Level, (i64, i64))>,
    read: VecDeque<Stored>,
    places: HashMap<i64, Known>,
    /// The names of the interfaces and devices of the ports that were not chosen.
    pub passed_over: Vec<String>,
    /// All that each port and flow counted in the windows replayed so far.
    pub sums: BTreeMap<Entity, Stored>,
}

impl History {
    /// Replays the windows that overlap `span`, of the ports in `scope` and of all flows.
    pub fn new(database: Connection, span: Span, scope: Scope) -> Result<Self> {
        let mut unread = VecDeque::new();
        for level in Level::OLDEST_FIRST {
            unread.extend(windows::ids_in(&database, level, span)?.map(|ids| (level, ids)));
        }
        Ok(Self {
            database,
            span,
            scope,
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

    fn meet(&mut self, place: i64, ledger: &mut Ledger) -> Result<Known> {
        let place = windows::place(&self.database, place)?;
        let Some((source, port)) = place.port else { return Ok(Known::Flow(place.entity)) };
        if !self.is_chosen(&port) {
            self.passed_over.extend(port.names().map(String::from));
            return Ok(Known::LeftOut);
        }
        let node = match place.entity {
            Entity::Port { node, .. } => node,
            _ => None,
        };
        ledger.ports.push(Meter::new(source, node, Arc::new(port)));
        Ok(Known::Port(ledger.ports.len() - 1))
    }

    fn is_chosen(&self, port: &Port) -> bool {
        self.scope.admits(port) && !matches_any(&self.scope.exclude, &port.device)
    }

    fn replay(&mut self, window: Stored, ledger: &mut Ledger) -> Result<()> {
        if !self.places.contains_key(&window.place) {
            let known = self.meet(window.place, ledger)?;
            self.places.insert(window.place, known);
        }
        let entity = match &self.places[&window.place] {
            Known::LeftOut => return Ok(()),
            Known::Flow(entity) => entity.clone(),
            Known::Port(at) => {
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
        for run in runs::all(&self.database)? {
            if run.span.start > self.span.end {
                break;
            }
            let step = run.clock_step.unwrap_or(0.0);
            let skipped =
                Span { start: run.span.start - step.max(0.0), end: run.span.start - step.min(0.0) };
            if step != 0.0 && skipped.end >= self.span.start {
                gaps.push(Gap::ClockStep { to: run.span.start, seconds: step });
            }
            gaps.extend(not_recorded(covered_until, skipped.start));
            covered_until = covered_until.max(run.span.end);
        }
        gaps.extend(not_recorded(covered_until, self.span.end));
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
}

fn not_recorded(start: f64, end: f64) -> Option<Gap> {
    (end - start >= LEAST_GAP).then_some(Gap::NotRecorded(Span { start, end }))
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
