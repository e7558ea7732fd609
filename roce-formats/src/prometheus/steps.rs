//! Makes each port's steps from what all the exporters have of it, so that nothing counts twice.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use foldhash::{HashMap, HashMapExt};
use roce_model::timeline::{Builder, StepSource};
use roce_model::{Metric, Series, Values};

use super::absences::Absences;
use super::exporters::{Key, PortKind};
use super::fleet::FleetPort;
use super::growth::{self, Growth};
use super::points::Points;
use super::roll_call::Roll;
use super::series::Sample;
use super::{Session, scrapes, speeds};

/// What one exporter gave for one set of points.
struct Answers {
    points: Points,
    /// The targets that it is for, unless it is for all the others.
    targets: Option<HashSet<String>>,
    /// With what to multiply the values by. Of two for one series, the first counts.
    columns: Vec<(Series, f64)>,
    /// Each with the position of its column.
    of_nodes: HashMap<String, Vec<(usize, Samples)>>,
    of_ports: HashMap<Key, Vec<(usize, Samples)>>,
}

type Samples = Vec<(f64, Sample)>;

pub fn read(
    session: &mut Session<'_>,
    rolls: &[Roll],
    ports: &[FleetPort<'_>],
    usual: Points,
    priority: u8,
    builder: &mut Builder,
) -> Result<()> {
    let used: BTreeSet<usize> = ports.iter().flat_map(|it| &it.sources).map(|it| it.0).collect();
    let mut answers: BTreeMap<usize, Vec<Answers>> = BTreeMap::new();
    for at in used {
        let (roll, own) = (&rolls[at], answers.entry(at).or_default());
        let mut has_others = true;
        if let Some(seldom) = scrapes::seldom(session, roll, usual)? {
            has_others = roll.ports.keys().any(|key| !seldom.targets.contains(&key.target));
            own.push(Answers::ask(session, roll, seldom.points, Some(seldom.targets), priority)?);
        }
        if has_others {
            own.push(Answers::ask(session, roll, usual, None, priority)?);
        }
    }

    // What the RDMA ports with no known interface have, at each node. A loose interface may be one's.
    let mut of_nodes: HashMap<&str, BTreeSet<Series>> = HashMap::new();
    let mut absences = Absences::default();
    for port in ports {
        let mut counted = Vec::new();
        let mut sources: Vec<(&Answers, &Key)> = Vec::new();
        for &(roll, key) in &port.sources {
            sources.extend(answers[&roll].iter().find(|it| it.is_for(key)).map(|it| (it, key)));
        }
        sources.sort_by(|a, b| a.0.points.step.total_cmp(&b.0.points.step));
        let of_node = of_nodes.entry(&port.node).or_default();
        let mut taken = if port.is_loose { of_node.clone() } else { BTreeSet::new() };
        for alike in sources.chunk_by(|a, b| a.0.points == b.0.points) {
            let points = alike[0].0.points;
            let mut steps = vec![Values::default(); points.count];
            alike.iter().for_each(|(answers, key)| answers.fill(key, &taken, &mut steps));
            if !taken.contains(&Metric::LinkDowns.into()) {
                count_downs(&mut steps);
            }
            for (number, counts) in steps.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
                let span = points.span_of(number);
                builder.step(port.handle, StepSource::Prometheus, span, points.step, counts)?;
                taken.extend(counts.iter().map(|(series, _)| series));
                // A speed outlasts the last scrape.
                if counts.iter().any(|(series, _)| series.metric != Metric::SpeedMbps) {
                    counted.push(span);
                }
            }
        }
        absences.add(&port.node, &port.sources[0].1.port, counted);
        if port.sources.iter().all(|it| rolls[it.0].exporter.ports == PortKind::Rdma) {
            of_node.extend(taken);
        }
    }
    builder.gaps.extend(absences.gap());
    Ok(())
}

/// A port that was up and is down has gone down, though many drivers do not count it.
fn count_downs(steps: &mut [Values]) {
    let has_traffic = |counts: &Values| counts.max(&[Metric::TxBytes, Metric::RxBytes]) > Some(0);
    let mut was_up = steps.first().is_some_and(has_traffic);
    for at in 0..steps.len() {
        let Some(speed) = steps[at].get(Metric::SpeedMbps) else { continue };
        // Another exporter may count it a scrape earlier or later.
        let around = &steps[at.saturating_sub(1)..steps.len().min(at + 2)];
        if was_up && speed == 0 && around.iter().all(|it| it.get(Metric::LinkDowns) <= Some(0)) {
            steps[at].set(Metric::LinkDowns, Some(1));
        }
        was_up = speed > 0;
    }
}

impl Answers {
    fn ask(
        session: &mut Session<'_>,
        roll: &Roll,
        points: Points,
        targets: Option<HashSet<String>>,
        priority: u8,
    ) -> Result<Self> {
        let exporter = &roll.exporter;
        let mut columns = Vec::new();
        for counter in &exporter.counters {
            let seconds = if counter.metric.is_gauge() { 1.0 } else { points.step };
            columns.push((counter.metric.for_priority(priority), counter.factor * seconds));
        }
        let mut all = growth::of_all(session.client, roll, points)?;
        columns.push((Metric::SpeedMbps.into(), 1.0));
        all.push(Growth { nodes: Vec::new(), ports: speeds::changing(session, exporter, points)? });

        let (of_nodes, of_ports) = (HashMap::new(), HashMap::new());
        let mut answers = Self { points, targets, columns, of_nodes, of_ports };
        for (column, Growth { nodes, ports }) in all.into_iter().enumerate() {
            session.warnings.extend(ports.warnings);
            for series in nodes {
                let node = series.label(&exporter.node).into();
                answers.of_nodes.entry(node).or_default().push((column, series.values));
            }
            for series in ports.series {
                answers
                    .of_ports
                    .entry(exporter.key(&series))
                    .or_default()
                    .push((column, series.values));
            }
        }
        Ok(answers)
    }

    fn is_for(&self, key: &Key) -> bool {
        self.targets.as_ref().is_none_or(|targets| targets.contains(&key.target))
    }

    /// Adds what `steps` lack, except the series that are `taken`.
    fn fill(&self, key: &Key, taken: &BTreeSet<Series>, steps: &mut [Values]) {
        let grown = self.of_ports.get(key).into_iter().flatten().map(|it| (it, false));
        let zeros = self.of_nodes.get(&key.target).into_iter().flatten().map(|it| (it, true));
        let mut all: Vec<_> = grown.chain(zeros).collect();
        all.sort_by_key(|((column, _), is_zero)| (*column, *is_zero));
        for ((column, values), is_zero) in all {
            let (column, factor) = self.columns[*column];
            if taken.contains(&column) {
                continue;
            }
            for (time, sample) in values.iter().filter(|(_, it)| it.0.is_finite()) {
                let Some(counts) = self.points.number_at(*time).map(|at| &mut steps[at]) else {
                    continue;
                };
                let count = if is_zero { 0 } else { (sample.0 * factor).round() as u64 };
                counts.set(column, counts.get(column).or(Some(count)));
            }
        }
    }
}
