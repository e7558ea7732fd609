//! When a cause began and ended, by the readings of its own counter. Slices are too coarse for that.

use std::time::Duration;

use roce_model::baseline::{Levels, Measure, median};
use roce_model::text::duration;
use roce_model::timeline::{PortId, Step, Timeline};
use roce_model::{Cause, CauseId, ChangePoint, Metric, Span, Values};

use super::course;
use crate::thresholds::{MOSTLY, SIGNAL_SHARE, WITHIN_JITTER};
use crate::usual::mean;

/// So many steps on each side of a change give its levels.
const STEPS_OF_A_LEVEL: usize = 5;

/// The time of a fault.
#[derive(Clone, Debug, Default)]
pub struct Presence {
    /// In order, and apart.
    pub spans: Vec<Span>,
    /// The time between two readings.
    pub precision: f64,
    /// The share of `spans` in which it was not there after all, as a link that flaps is mostly up.
    pub absent: f64,
}

impl Presence {
    pub fn whole(&self) -> Option<Span> {
        Some(self.spans.first()?.join(*self.spans.last()?))
    }

    /// For how many seconds of `span` the fault was there.
    pub fn within(&self, span: Span) -> f64 {
        let first = self.spans.partition_point(|own| own.end <= span.start);
        let shared = self.spans[first..].iter().take_while(|own| own.start < span.end);
        shared.map(|own| own.end.min(span.end) - own.start.max(span.start)).sum()
    }
}

struct SignalStep {
    span: Span,
    /// How much of the signal there was in each second.
    strength: f64,
    level: Option<f64>,
    levels: Levels,
}

/// Narrows the time of a cause that was found in the slices of `seen`.
pub fn find(timeline: &Timeline, cause: &mut Cause, seen: Presence) -> Presence {
    let Some((port, measure)) = cause.signal else { return seen };
    let ends = [Some((port, measure)), at_other_end(timeline, port, measure)];
    let traces = ends.into_iter().flatten().filter_map(|(port, measure)| {
        trace(&readings(timeline, (port, measure), cause.id), &seen, (port, measure))
    });
    // A reading that holds only a part of a short fault makes it look longer.
    let seconds = |it: &Presence| it.spans.iter().map(|span| span.seconds()).sum::<f64>();
    let Some((mut presence, onset)) = traces.reduce(|own, other| {
        let is_sharper = other.0.spans.len() == own.0.spans.len()
            && seconds(&other.0) < MOSTLY * seconds(&own.0);
        if is_sharper || other.0.precision < MOSTLY * own.0.precision { other } else { own }
    }) else {
        return seen;
    };
    if cause.id == CauseId::LinkDown {
        presence.absent = share_up(timeline, port, &presence).unwrap_or(0.0);
    }
    if let times @ 2.. = presence.spans.len() {
        let seconds = Duration::try_from_secs_f64(seconds(&presence)).unwrap_or_default();
        cause.evidence.push(format!(
            "it came and went {times} times, within readings of {} in all",
            duration(seconds)
        ));
    }
    cause.span = presence.whole();
    cause.onset = onset;
    presence
}

/// For what share of the readings in which it went down a link was up, by the bytes that it moved.
fn share_up(timeline: &Timeline, link: PortId, down: &Presence) -> Option<f64> {
    let blocks = course::blocks(timeline, link);
    let rate = |is_down: bool| {
        let those =
            blocks.iter().filter(|it| (down.within(it.span) > it.span.seconds() / 2.0) == is_down);
        mean(those.filter_map(|block| block.levels.throughput()))
    };
    // Nearer to 1, the noise of the bursts is all that is left.
    Some(rate(true)? / rate(false)?).filter(|share| *share <= WITHIN_JITTER)
}

fn at_other_end(timeline: &Timeline, port: PortId, measure: Measure) -> Option<(PortId, Measure)> {
    let peer = timeline.peer(port)?;
    match measure {
        Measure::Paused => Some((peer, Measure::Pausing)),
        Measure::Pausing => Some((peer, Measure::Paused)),
        Measure::Speed => Some((peer, measure)),
        Measure::Marks if timeline.is_host(peer) => Some((peer, measure)),
        _ => None,
    }
}

fn readings(
    timeline: &Timeline,
    (port, measure): (PortId, Measure),
    of: CauseId,
) -> Vec<SignalStep> {
    let steps = course::counting(timeline, port, measure);
    let top = steps.iter().filter_map(|(_, counts)| counts.get(Metric::SpeedMbps)).max();
    let reading = |(step, counts): (&Step, Values)| {
        let levels = course::levels(timeline, port, &counts, step.seconds);
        let level = levels.get(measure);
        let count = measure.count(&counts);
        let (strength, level) = match measure {
            Measure::Speed
                if of == CauseId::LinkDown
                    && (counts.get(Metric::LinkDowns) > Some(0) || count == Some(0)) =>
            {
                (1.0, Some(0.0))
            }
            Measure::Speed => {
                (f64::from(of == CauseId::SlowLink && count.is_some() && count < top), level)
            }
            _ => (count.unwrap_or(0) as f64 / step.seconds, level),
        };
        SignalStep { span: step.span, strength, level, levels }
    };
    steps.into_iter().map(reading).collect()
}

/// The runs of strong readings that touch the time in which the cause was `seen`.
fn trace(
    readings: &[SignalStep],
    seen: &Presence,
    (port, measure): (PortId, Measure),
) -> Option<(Presence, Option<ChangePoint>)> {
    let is_seen = |reading: &SignalStep| seen.within(reading.span) > 0.0;
    let strengths = |inside: bool| {
        readings.iter().filter(move |it| is_seen(it) == inside).map(|it| it.strength)
    };
    let peak = strengths(true).fold(0.0, f64::max);
    if readings.len() < 2 || peak == 0.0 {
        return None;
    }
    // A cause that shows only once throughput has fallen is not seen in all of its time.
    let calm = strengths(false).filter(|strength| *strength < peak / 2.0);
    let calm = median(calm).unwrap_or(0.0);
    let full = median(strengths(true).filter(|strength| *strength >= MOSTLY * peak))?;
    let part = |reading: &SignalStep| ((reading.strength - calm) / (full - calm)).clamp(0.0, 1.0);
    let is_strong = |reading: &SignalStep| part(reading) >= SIGNAL_SHARE;

    let (mut spans, mut first_run, mut at) = (Vec::new(), None, 0);
    for run in readings.chunk_by(|a, b| is_strong(a) == is_strong(b)) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        if is_strong(first) && run.iter().any(is_seen) {
            let mut span = first.span.join(last.span);
            let unused = |edge: &SignalStep| (1.0 - part(edge)) * edge.span.seconds();
            if run.len() > 1 && at > 0 {
                span.start += unused(first);
            }
            if run.len() > 1 && at + run.len() < readings.len() {
                span.end -= unused(last);
            }
            spans.push(span);
            first_run.get_or_insert((&readings[..at], run));
        }
        at += run.len();
    }
    let (before, run) = first_run?;
    let strong = || run.iter().filter(|it| run.len() == 1 || part(it) >= MOSTLY / 2.0);
    let change = |measure, level: &dyn Fn(&SignalStep) -> Option<f64>| {
        let before = median(before.iter().rev().take(STEPS_OF_A_LEVEL).filter_map(level))?;
        let after = median(strong().take(STEPS_OF_A_LEVEL).filter_map(level))?;
        let time = spans[0].start;
        (before != after).then(|| ChangePoint { time, measure, ports: vec![port], before, after })
    };
    // A link that was idle had no level, and what changed is that it came into use.
    let of_traffic = || {
        let ways =
            [Measure::Sent, Measure::Received].map(|way| change(way, &|it| it.levels.get(way)));
        ways.into_iter().flatten().max_by(|a, b| a.after.total_cmp(&b.after))
    };
    let was_idle =
        before.last().is_some_and(|it| it.levels.throughput().is_some() && !it.levels.is_in_use());
    let onset = change(measure, &|it| it.level).or_else(|| was_idle.then(of_traffic).flatten());
    Some((Presence { spans, precision: run[0].span.seconds(), absent: 0.0 }, onset))
}
