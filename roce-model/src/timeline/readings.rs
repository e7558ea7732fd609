//! Turns a port's cumulative readings into steps.

use std::collections::{BTreeMap, BTreeSet};

use super::{PackedValues, Packer, Step, StepSource};
use crate::meter::growth;
use crate::{Metric, Series, Span, Values};

/// A port's counters since they started.
pub(super) struct Reading {
    pub time: f64,
    /// The position of the input that gave it.
    pub input: usize,
    pub values: PackedValues,
}

/// By time, and alike whatever the order of the inputs was.
pub(super) fn sort(readings: &mut [Reading]) {
    readings.sort_by(|a, b| a.time.total_cmp(&b.time).then_with(|| a.values.cmp(&b.values)));
}

/// The inputs that cannot all be of this one port, as when two fabrics use the same names: within
/// the time that one covers, another has a count that is out of step with it.
pub(super) fn contradicting(readings: &[Reading]) -> BTreeSet<usize> {
    let mut covered: BTreeMap<usize, Span> = BTreeMap::new();
    for Reading { time, input, .. } in readings {
        covered.entry(*input).or_insert(Span::at(*time)).end = *time;
    }
    let mut inputs = BTreeSet::new();
    if covered.len() < 2 {
        return inputs;
    }
    // A counter that falls within one input was reset, and so falls in the others too.
    let mut latest: BTreeMap<Series, (&Reading, u64)> = BTreeMap::new();
    let mut latest_of_input: BTreeMap<(usize, Series), u64> = BTreeMap::new();
    let (mut reset, mut suspects) = (BTreeSet::new(), BTreeSet::new());
    for reading in readings {
        let values = reading.values.unpack();
        for (series, now) in values.iter().filter(|(series, _)| !series.metric.is_gauge()) {
            if latest_of_input.insert((reading.input, series), now) > Some(now) {
                reset.insert(series);
            }
            let Some((earlier, then)) = latest.insert(series, (reading, now)) else { continue };
            let [one, other] = [earlier.input, reading.input].map(|input| covered[&input]);
            let is_interleaved = one.overlaps(other) && one.join(other).seconds() > 0.0;
            let is_out_of_step = now < then || now != then && earlier.time == reading.time;
            if earlier.input != reading.input && is_interleaved && is_out_of_step {
                suspects.insert((series, [earlier.input, reading.input]));
            }
        }
    }
    suspects.retain(|(series, _)| !reset.contains(series));
    inputs.extend(suspects.into_iter().flat_map(|(_, pair)| pair));
    inputs
}

/// Adds the steps between sorted `readings`. Returns the counters if they were read only once.
pub(super) fn add_steps(
    readings: &[Reading],
    steps: &mut Vec<Step>,
    packer: &mut Packer,
) -> Option<PackedValues> {
    let mut add = |span: Span, counts: &Values| {
        let counts = packer.pack(counts);
        steps.push(Step { span, seconds: span.seconds(), source: StepSource::Readings, counts });
    };
    let joined = readings.chunk_by(|a, b| a.time == b.time).map(|at_once| {
        let mut values = at_once[0].values.unpack();
        at_once[1..].iter().for_each(|more| values.fill(&more.values.unpack()));
        (at_once[0].time, values)
    });
    // Two tables may have different counters of one port, each read at its own times.
    let mut latest: BTreeMap<Series, (f64, u64)> = BTreeMap::new();
    let mut previous: Option<(f64, Values)> = None;
    for (end, now) in joined {
        let mut pairs: Vec<(f64, Series, u64, u64)> = Vec::new();
        for (series, value) in now.iter() {
            let gauge_since = previous.as_ref().filter(|_| series.metric.is_gauge());
            let earlier = latest.insert(series, (end, value));
            let earlier = earlier.or(gauge_since.map(|(start, _)| (*start, value)));
            pairs.extend(earlier.map(|(start, then)| (start, series, then, value)));
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        for part in pairs.chunk_by(|a, b| a.0 == b.0) {
            let changes = part.iter().map(|&(_, series, then, now)| (series, then, now));
            add(Span { start: part[0].0, end }, &difference(changes));
        }
        previous = Some((end, now));
    }
    let (time, only) = previous.filter(|(time, _)| *time == readings[0].time)?;
    let (gauges, counters): (Vec<_>, Vec<_>) =
        only.iter().partition(|(series, _)| series.metric.is_gauge());
    add(Span::at(time), &Values::from_iter(gauges));
    (!counters.is_empty()).then(|| packer.pack(&Values::from_iter(counters)))
}

/// The growth of counters, and the later value of gauges.
fn difference(changes: impl Iterator<Item = (Series, u64, u64)> + Clone) -> Values {
    let counters = changes.clone().filter(|(series, ..)| !series.metric.is_gauge());
    let mut step: Values = growth(counters).collect();
    for (gauge, then, now) in changes.filter(|(series, ..)| series.metric.is_gauge()) {
        step.set(gauge, Some(now));
        if gauge.metric == Metric::SpeedMbps && then > 0 && now == 0 {
            step.set(Metric::LinkDowns, step.get(Metric::LinkDowns).max(Some(1)));
        }
    }
    // SONiC reads its queues every 10 s, and its ports every second.
    if step.get(Metric::QueuePackets) == Some(0) && step.get(Metric::TxBytes) > Some(0) {
        step.set(Metric::EcnMarked, None);
    }
    step
}
