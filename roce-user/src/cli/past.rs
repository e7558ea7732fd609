//! `nic` and `qps` with `--since`: the same questions, put to the history.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::ZonedDateTime;
use roce_formats::history;
use roce_formats::history::windows::{Resolution, Stored};
use roce_formats::history::{History, episodes, queue_pairs, runs, settings, trouble};
use roce_formats::inputs::HistoryFile;
use roce_model::flows::SourceKind;
use roce_model::host::QueuePair;
use roce_model::policy::{Policy, matches_any};
use roce_model::text::{natural, some_of};
use roce_model::{Entity, Gap, Meter, Span, Turn, Window};

use super::arguments::EPISODE_HOLD;
use super::qps::Grouping;
use super::times::{self, Typed};
use super::{Common, Out};
use crate::output::past::TroubledFlow;
use crate::output::times::{in_full, length, time_of_day};
use crate::output::{Format, JobRecord, PortRecord, QpRecord, SwitchPort};
use crate::pipeline::Pipeline;
use crate::sources::nic::NicScope;

#[derive(clap::Args)]
#[command(next_help_heading = "Looking back")]
#[group(id = "past", multiple = true, conflicts_with_all = ["once", "duration"])]
pub struct Past {
    /// Read the history from this time: 10m, 03:00, 'yesterday 23:00', '2026-12-25 03:00' or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true)]
    since: Option<Typed>,
    /// And up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true)]
    until: Option<Typed>,
    /// What `run --history` has written, or a bundle [default: /var/lib/rocemark/history.db]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
}

/// A span of the history, on its way through the pipeline.
pub struct Replay {
    pipeline: Pipeline,
    span: Span,
    scope: NicScope,
}

impl Past {
    pub fn is_asked(&self) -> bool {
        self.since.is_some() || self.until.is_some() || self.history.is_some()
    }

    /// Opens the history, and has `show` print what it has.
    pub fn print(
        &self,
        common: &Common,
        policy: Policy,
        scope: NicScope,
        show: impl FnOnce(&mut Replay, &mut Out) -> Result<()>,
    ) -> Result<()> {
        let path = self.history.clone().unwrap_or_else(|| common.root.join(history::DEFAULT_PATH));
        let file = HistoryFile::find(&path)?;
        let database = history::open_to_read(&file.path)?;
        let now = ZonedDateTime::now();
        let first_run = runs::all(&database)
            .map_err(|error| history::explain(error, &path))?
            .into_iter()
            .next();
        let span =
            times::span(self.since, self.until, &now, first_run.map_or(0.0, |run| run.span.start))?;
        let printed = common.print(|out| {
            let mut pipeline = Pipeline::new(policy);
            pipeline.ledger.lacks_ports = !scope.ports.only.is_empty();
            pipeline.sources.history = Some(History::new(database, span, scope.ports.clone())?);
            pipeline.follow_episodes(humantime::parse_duration(EPISODE_HOLD)?);
            out.tells_times = true;
            out.heading(&format!(
                "From {} to {} ({})",
                in_full(span.start),
                in_full(span.end),
                length(span)
            ))?;
            show(&mut Replay { pipeline, span, scope }, out)
        });
        printed.map_err(|error| history::explain(error, &path))
    }
}

impl Replay {
    fn history(&mut self) -> Result<&mut History> {
        self.pipeline.sources.history.as_mut().context("the history is the source")
    }

    /// Replays the windows that end by `until`, and returns what each port and flow counted in them.
    fn advance(&mut self, until: f64) -> Result<Vec<(Entity, Stored)>> {
        while self.history()?.next_end()?.is_some_and(|end| end <= until) {
            self.pipeline.poll(Turn::Look)?;
            self.pipeline.take_changed_episodes();
        }
        Ok(std::mem::take(&mut self.history()?.sums).into_iter().collect())
    }

    fn require_chosen_ports(&mut self) -> Result<()> {
        let has_ports = !self.pipeline.ledger.ports.is_empty();
        let chosen = some_of(&self.scope.ports.only, 4);
        let others = &self.history()?.passed_over;
        ensure!(
            has_ports || others.is_empty() || chosen.is_empty(),
            "no RDMA port was behind {chosen}. There were: {}",
            some_of(others, 24)
        );
        Ok(())
    }

    fn port_records(&self, source: SourceKind, sums: &[(Entity, Stored)]) -> Vec<PortRecord> {
        let mut meters: Vec<&Meter> = self.pipeline.ledger.ports.iter().collect();
        meters.retain(|meter| meter.source == source);
        meters.sort_by_key(|meter| (natural(&meter.port.device), meter.port.port));
        let record = |meter: &Meter| {
            let at = sums.binary_search_by_key(&&meter.entity(), |(entity, _)| entity).ok()?;
            Some(PortRecord::of_past(meter, &sums[at].1))
        };
        meters.into_iter().filter_map(record).collect()
    }

    /// With `step`, the ports' counts come for each such part of the span.
    pub fn show_ports(&mut self, out: &mut Out, step: Option<Duration>) -> Result<()> {
        out.rows(None::<PortRecord>)?;
        while let Some(next_end) = self.history()?.next_end()? {
            let until = step.map_or(f64::INFINITY, |step| {
                let steps = ((next_end - self.span.start) / step.as_secs_f64()).ceil();
                next_end.max(self.span.start + steps * step.as_secs_f64())
            });
            let sums = self.advance(until)?;
            self.show_sums(out, &sums, step.is_none())?;
        }
        self.require_chosen_ports()?;
        let span = self.span;
        let names: Vec<String> =
            self.pipeline.ledger.ports.iter().map(|meter| meter.port.name()).collect();
        let is_narrowed = !self.scope.ports.only.is_empty() || !self.scope.ports.exclude.is_empty();
        let is_other_port = |entity: Entity| matches!(entity, Entity::Port { port, .. } if is_narrowed && !names.contains(&port));
        let mut episodes = episodes::read(&self.history()?.database, span)?;
        episodes.retain(|episode| !episode.entity().is_some_and(is_other_port));
        let mut changes = settings::read(&self.history()?.database, span)?;
        changes.retain(|change| !is_other_port(change.entity()));
        let has_episodes = !episodes.is_empty();
        out.section("Episodes", episodes)?;
        out.section("Settings that changed", changes)?;

        let tables = [
            (Resolution::Minute.table(), "counts"),
            ("episodes", "episodes"),
            ("changes", "changes of settings"),
        ];
        let history =
            self.pipeline.sources.history.as_mut().context("the history is the source")?;
        let ledger = &mut self.pipeline.ledger;
        ledger.gaps = [history.gaps(&tables)?, history.gaps_of_ports(&ledger.ports)?].concat();
        if names.is_empty() && !has_episodes && self.pipeline.ledger.gaps.is_empty() {
            self.pipeline.ledger.gaps.push(Gap::NoPorts);
        }
        Ok(out.verdict(&self.pipeline.verdict())?)
    }

    fn show_sums(&self, out: &mut Out, sums: &[(Entity, Stored)], with_peaks: bool) -> Result<()> {
        let of_ports = sums.iter().filter(|(entity, _)| matches!(entity, Entity::Port { .. }));
        let Some(span) = of_ports.map(|(_, sum)| sum.span).reduce(Span::join) else {
            return Ok(());
        };
        out.heading(&format!(
            "Counted from {} to {} (? is not reported):",
            time_of_day(span.start),
            time_of_day(span.end)
        ))?;
        out.rows(self.port_records(SourceKind::Nic, sums))?;
        let of_switches = self.port_records(SourceKind::Sflow, sums).into_iter().map(SwitchPort);
        out.section("Switch ports", of_switches.collect())?;
        if with_peaks
            && out.format == Format::Table
            && self.pipeline.ledger.nic_ports().next().is_some()
        {
            out.heading("The most in one second:")?;
            out.rows(
                self.port_records(SourceKind::Nic, sums).into_iter().map(PortRecord::at_its_peaks),
            )?;
        }
        Ok(())
    }

    pub fn show_queue_pairs(&mut self, out: &mut Out, by: Option<Grouping>) -> Result<()> {
        let mut flows = self.advance(f64::INFINITY)?;
        self.require_chosen_ports()?;
        let span = self.span;
        let mut listed = queue_pairs::read(&self.history()?.database, span)?;
        let ports = &self.pipeline.ledger.ports;
        listed.retain(|qp| {
            let has_port = ports
                .iter()
                .any(|meter| meter.source == SourceKind::Nic && *meter.port.device == *qp.device);
            (self.scope.ports.only.is_empty() || has_port)
                && !matches_any(&self.scope.ports.exclude, &qp.device)
        });
        let last_seen = |qp: &QueuePair| qp.life.map(|life| life.span.end);
        match by {
            Some(Grouping::Job) => {
                out.rows(
                    JobRecord::of(listed.iter(), &self.pipeline.policy)
                        .iter()
                        .map(|job| job.at(Some(span.end))),
                )?;
            }
            None => out.rows(listed.iter().map(|qp| QpRecord::new(qp, last_seen(qp))))?,
        }
        if listed.is_empty() {
            out.say("No queue pair is recorded for this time: there was none, or the agent could not list them.")?;
        }

        flows.retain(|(entity, _)| matches!(entity, Entity::Flow { .. }));
        flows.sort_by_key(|(_, sum)| std::cmp::Reverse(trouble(&sum.counts)));
        let flows = flows.iter().map(|(flow, sum)| TroubledFlow::new(flow, sum));
        out.section(
            "The most troubled flows, with what they counted while they were",
            flows.collect(),
        )?;
        let mut episodes = episodes::read(&self.history()?.database, span)?;
        episodes.retain(|episode| !matches!(episode.entity(), Some(Entity::Port { .. })));
        out.section("Episodes", episodes)?;

        let gaps =
            self.history()?.gaps(&[("queue_pairs", "queue pairs"), ("episodes", "episodes")])?;
        let window = Window {
            span: Some(span),
            queue_pairs: listed.iter().collect(),
            gaps,
            ..Window::default()
        };
        Ok(out.findings(&roce_diagnose::findings(&window, &self.pipeline.policy))?)
    }
}
