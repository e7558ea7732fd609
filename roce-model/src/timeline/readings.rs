//! Turns a port's cumulative readings into steps.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{PackedValues, Packer, Step, StepSource};
use crate::meter::growth;
use crate::{Metric, Series, Span, Values, is_on_wall_clock};

/// By so many seconds, two collectors' stamps on one count may differ.
const COLLECTORS_SKEW: f64 = 5.0;

/// A port's counters since they started.
pub(super) struct PortReading {
    pub time: f64,
    /// The position of the input that gave it.
    pub input: usize,
    pub values: PackedValues,
    pub is_timed: bool,
}

/// By time, and alike whatever the order of the inputs was.
/// One without a time makes no step with those that have one.
pub(super) fn sort(readings: &mut Vec<PortReading>) {
    if readings.iter().any(|reading| reading.is_timed) {
        readings.retain(|reading| reading.is_timed);
    }
    readings.sort_by(|a, b| a.time.total_cmp(&b.time).then_with(|| a.values.cmp(&b.values)));
}

/// The pairs of inputs that cannot both be of this one port, as when two fabrics use the same names:
/// in a time that both cover, their counts are out of step.
pub(super) fn contradicting(readings: &[PortReading]) -> BTreeSet<[usize; 2]> {
    if readings.iter().all(|reading| reading.input == readings[0].input) {
        return BTreeSet::new();
    }
    let mut covered: BTreeMap<usize, Span> = BTreeMap::new();
    for PortReading { time, input, .. } in readings {
        covered.entry(*input).or_insert(Span::at(*time)).end = *time;
    }
    let longest = covered.values().map(|span| span.seconds()).fold(0.0, f64::max);
    if longest == 0.0 {
        return BTreeSet::new();
    }
    let counters = |reading: &PortReading| {
        let mut values = reading.values.unpack();
        values.retain(|series| !series.metric.is_gauge());
        values
    };
    let skew = if longest >= 2.0 * COLLECTORS_SKEW { COLLECTORS_SKEW } else { 0.0 };
    // By series: the latest reading, and the latest that is earlier whatever the clocks say.
    let (mut latest, mut earlier) = (BTreeMap::new(), BTreeMap::new());
    let mut settled = readings.iter().peekable();
    let mut latest_of_input = BTreeMap::new();
    let (mut reset, mut suspects) = (BTreeSet::new(), BTreeSet::new());
    for reading in readings {
        while let Some(old) = settled.next_if(|old| old.time + skew < reading.time) {
            earlier.extend(counters(old).iter().map(|(series, value)| (series, (old, value))));
        }
        for (series, now) in counters(reading).iter() {
            // A counter that falls within one input was reset, and so falls in the others too.
            if latest_of_input.insert((reading.input, series), now) > Some(now) {
                reset.insert(series);
            }
            let at_once = latest.insert(series, (reading, now));
            let differs =
                at_once.filter(|(other, then)| other.time == reading.time && *then != now);
            let is_ahead = earlier.get(&series).copied().filter(|(_, then)| *then > now);
            for (other, _) in differs.into_iter().chain(is_ahead) {
                let [one, two] = [other.input, reading.input].map(|input| covered[&input]);
                if other.input != reading.input
                    && one.overlaps(two)
                    && one.join(two).seconds() > 0.0
                {
                    suspects.insert((series, [other.input, reading.input]));
                }
            }
        }
    }
    suspects
        .into_iter()
        .filter(|(series, _)| !reset.contains(series))
        .map(|(_, pair)| pair)
        .collect()
}

/// Adds the steps between sorted `readings`. Returns the counters if they were read only once.
pub(super) fn add_steps(
    readings: &[PortReading],
    steps: &mut Vec<Step>,
    packer: &mut Packer,
) -> Option<PackedValues> {
    let mut add = |span: Span, counts: &Values| {
        let counts = packer.pack(counts);
        steps.push(Step { span, seconds: span.seconds(), source: StepSource::Readings, counts });
    };
    let at_times: Vec<&[PortReading]> = readings.chunk_by(|a, b| a.time == b.time).collect();
    let kept = (0..at_times.len()).filter(|&at| !is_a_failed_poll(&at_times, at));
    let joined = kept.map(|at| {
        let at_once = at_times[at];
        let mut values = at_once[0].values.unpack();
        at_once[1..].iter().for_each(|more| values.fill(&more.values.unpack()));
        (at_once[0].time, values)
    });
    // Two tables may have different counters of one port, each read at its own times.
    let mut latest: HashMap<Series, (f64, u64)> = HashMap::default();
    let mut previous: Option<(f64, Values)> = None;
    let mut pairs: Vec<(f64, Series, u64, u64)> = Vec::new();
    for (end, now) in joined {
        pairs.clear();
        for (series, value) in now.iter() {
            let gauge_since = previous.as_ref().filter(|_| series.metric.is_gauge());
            let earlier = latest.insert(series, (end, value));
            let earlier = earlier.or(gauge_since.map(|(start, _)| (*start, value)));
            pairs.extend(earlier.map(|(start, then)| (start, series, then, value)));
        }
        // No time is known to lie between a reading with no wall clock and one with.
        pairs.retain(|(start, ..)| is_on_wall_clock(*start) == is_on_wall_clock(end));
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

/// Whether a reading is all zeros between two that go on from each other. Taken for a reset, it would
/// make all that the port ever counted new.
fn is_a_failed_poll(at_times: &[&[PortReading]], at: usize) -> bool {
    let Some([[before, ..], [only], [after, ..]]) =
        at.checked_sub(1).and_then(|it| at_times.get(it..it + 3))
    else {
        return false;
    };
    if !only.values.counts_nothing() {
        return false;
    }
    let after = after.values.unpack();
    let before = before.values.unpack();
    let mut counters =
        before.iter().filter(|(series, count)| !series.metric.is_gauge() && *count > 0).peekable();
    counters.peek().is_some() && counters.all(|(series, count)| after.get(series) >= Some(count))
}

/// The growth of counters, and the later value of gauges.
fn difference(changes: impl Iterator<Item = (Series, u64, u64)> + Clone) -> Values {
    let counters = changes.clone().filter(|(series, ..)| !series.metric.is_gauge());
    let mut step = Vec::with_capacity(changes.size_hint().0 + 1);
    step.extend(growth(counters));
    let mut step = Values::of_sorted(step);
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
