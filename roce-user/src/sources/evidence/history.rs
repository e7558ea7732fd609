//! What one node's history has recorded.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use roce_formats::history;
use roce_formats::history::episodes::StoredEpisode;
use roce_formats::history::windows::{Level, Stored};
use roce_formats::history::{History, episodes, queue_pairs, runs, settings};
use roce_model::flows::SourceKind;
use roce_model::host::{PortFilter, QpState, QueuePair};
use roce_model::policy::Policy;
use roce_model::timeline::{
    Builder, Counter, Counters, Event, JobError, Role, Step, Transfer, Witness,
};
use roce_model::{Entity, Finding, Ledger, Meter, Metric, Source, Span, Turn, Window};

use super::nodes;

/// Windows are joined into steps of about this many seconds.
const STEP: f64 = 5.0;
/// `IBV_WC_RETRY_EXC_ERR`.
const RETRY_EXCEEDED: u8 = 12;

pub fn read(
    path: &Path,
    within: Option<Span>,
    policy: &Policy,
    builder: &mut Builder,
) -> Result<()> {
    let database = history::open_to_read(path)?;
    let read = || {
        let recorded = runs::all(&database)?.into_iter().map(|run| run.span).reduce(Span::join);
        let Some(span) = within.or(recorded) else { return Ok(()) };
        let scope = PortFilter::of(policy);
        Reader {
            history: History::new(database, span, scope)?,
            ledger: Ledger::default(),
            span,
            policy,
            builder,
            flows: BTreeMap::new(),
            deaths: Vec::new(),
        }
        .read()
    };
    read().map_err(|error| history::explain(error, path))
}

struct Reader<'a> {
    history: History,
    ledger: Ledger,
    span: Span,
    policy: &'a Policy,
    builder: &'a mut Builder,
    /// Each flow's latest stretch of trouble.
    flows: BTreeMap<Entity, Stored>,
    /// When each device ran out of retries.
    deaths: Vec<(String, Span)>,
}

impl Reader<'_> {
    fn read(mut self) -> Result<()> {
        while let Some(first) = self.history.next_end()? {
            while self.history.next_end()?.is_some_and(|end| (first..first + STEP).contains(&end)) {
                self.history.poll(Turn::Look, &mut self.ledger)?;
            }
            for (entity, sum) in std::mem::take(&mut self.history.sums) {
                self.add(entity, sum)?;
            }
        }
        for (flow, sum) in std::mem::take(&mut self.flows) {
            self.builder.transfers.extend(transfer(&flow, &sum));
        }
        let node = self.ledger.nic_ports().next().map_or("localhost".into(), node_of);
        self.add_changes(&node)?;
        self.add_queue_pairs(&node)?;
        let mut findings: Vec<Finding> = episodes::read(&self.history.database, self.span)?
            .into_iter()
            .filter_map(finding)
            .collect();
        let gaps = self.history.gaps(&[(Level::Minute.table(), "counts")])?;
        findings
            .extend(roce_diagnose::findings(&Window { gaps, ..Window::default() }, self.policy));
        self.builder
            .findings
            .extend(findings.into_iter().map(|finding| nodes::on_node(&node, finding)));
        Ok(())
    }

    fn add(&mut self, entity: Entity, sum: Stored) -> Result<()> {
        if let Entity::Flow { .. } = entity {
            match self.flows.get_mut(&entity) {
                Some(earlier) if sum.span.start < earlier.span.end + STEP => earlier.join(&sum),
                _ => {
                    let ended = self.flows.insert(entity.clone(), sum);
                    self.builder.transfers.extend(ended.and_then(|sum| transfer(&entity, &sum)));
                }
            }
            return Ok(());
        }
        let Some(meter) =
            self.ledger.ports.iter().find(|meter| meter.entity() == entity && meter.port.is_roce())
        else {
            return Ok(());
        };
        let port = if meter.source == SourceKind::Nic {
            nodes::declare(&node_of(meter), &meter.port, self.builder)?
        } else {
            let name = meter.port.netdev.clone().unwrap_or(meter.port.port.to_string());
            let port = self.builder.port(&meter.port.device, &name)?;
            self.builder.role(port, Role::Switch);
            port
        };
        self.builder.settings(port).megabits = meter.port.megabits().filter(|speed| *speed > 0);
        if sum.counts.get(Metric::RetriesExceeded) > Some(0) {
            self.deaths.push((meter.port.device.clone(), sum.span));
        }
        let counts = Counters::of(&sum.counts, self.policy.roce.priority);
        self.builder.step(
            port,
            Step { span: sum.span, seconds: sum.seconds, witness: Witness::Recording, counts },
        )
    }

    /// Not every driver counts how often its link went down.
    fn add_changes(&mut self, node: &str) -> Result<()> {
        for change in settings::read(&self.history.database, self.span)? {
            if change.setting == "state" && change.to == "DOWN" {
                let mut counts = Counters::default();
                counts.set(Counter::LinkDowns, Some(1));
                let port = self.builder.port(node, &change.subject)?;
                self.builder.step(
                    port,
                    Step::new(
                        Span { start: change.time - 1.0, end: change.time },
                        Witness::Readings,
                        counts,
                    ),
                )?;
            }
        }
        Ok(())
    }

    fn add_queue_pairs(&mut self, node: &str) -> Result<()> {
        let listed = queue_pairs::read(&self.history.database, self.span)?;
        let ports = self.ledger.nic_ports().map(|meter| meter.port.clone()).collect();
        nodes::judge_queue_pairs(node, ports, &listed, self.policy, self.builder);
        let errors = listed.iter().filter_map(|qp| self.death_of(qp, node)).collect::<Vec<_>>();
        self.builder.job.errors.extend(errors);
        Ok(())
    }

    /// A queue pair that failed while its device ran out of retries.
    fn death_of(&self, qp: &QueuePair, node: &str) -> Option<JobError> {
        if qp.state != QpState::Err {
            return None;
        }
        let time = qp.life?.state_since;
        let then = Span { start: time - STEP, end: time };
        self.deaths.iter().find(|(device, span)| **device == *qp.device && span.overlaps(then))?;
        Some(JobError {
            time: Some(time),
            node: Some(node.into()),
            rank: qp.owner.rank,
            device: Some(qp.device.to_string()),
            remote_gid: Some(qp.peer?),
            ..JobError::new(Event::Completion(RETRY_EXCEEDED), "the history", 0)
        })
    }
}

fn node_of(meter: &Meter) -> String {
    let address = || Some(meter.port.best_gid()?.address.to_string());
    meter
        .node
        .clone()
        .filter(|node| !node.starts_with("localhost"))
        .or_else(address)
        .unwrap_or("localhost".into())
}

fn transfer(flow: &Entity, sum: &Stored) -> Option<Transfer> {
    let Entity::Flow { src, dst, dest_qp } = *flow else { return None };
    let count = |metric: Metric| sum.counts.get(metric).unwrap_or(0);
    Some(Transfer {
        packets: count(Metric::RxPackets),
        marks: count(Metric::CeReceived).max(count(Metric::CnpHandled)),
        naks: count(Metric::NakReceived),
        resent: if count(Metric::RnrNakReceived) == 0 { count(Metric::Retransmits) } else { 0 },
        rate: sum.counts.get(Metric::RxBytes).map(|bytes| 8.0 * bytes as f64 / sum.seconds),
        ..Transfer::new(src?, dst?, dest_qp, sum.span)
    })
}

fn finding(episode: StoredEpisode) -> Option<Finding> {
    let kind = roce_diagnose::symptom_kinds().find(|kind| kind.id == episode.id)?;
    Some(Finding {
        subjects: serde_json::from_value(episode.subjects).unwrap_or_default(),
        start: Some(episode.start),
        end: episode.end.or(episode.open_at),
        cause: episode.cause,
        fix: episode.fix.map(Into::into),
        ..Finding::new(kind, episode.status, episode.subject, episode.message)
    })
}
