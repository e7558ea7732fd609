//! Cuts a timeline into the slices of time that are explained one by one.

use std::collections::BTreeSet;

use roce_model::Span;
use roce_model::timeline::{Builder, Port, PortId, Step, Timeline};

use super::Transfer;
use crate::thresholds::{ANOTHER_MATTER, CLOCK_SLACK, SAME_EVENT, SHORTEST_SLICE};

/// Of slices times ports. It holds the most readings, each with a switch port that has none.
const MOST_WORK: usize = 2 * Builder::MAX_STEPS;
/// Steps that only touch a slice overlap it by less than so many seconds.
const TOUCHING: f64 = 0.01;

pub struct Slices {
    /// In the order of time, and none where nothing was counted.
    pub all: Vec<Slice>,
    /// From the first count to the last.
    pub span: Option<Span>,
    /// For each port, the seconds of its longest step.
    longest: Vec<f64>,
    pub are_of_different_times: bool,
    /// The seconds of a slice, if there were too many readings to keep it as short as they are.
    pub stretched_to: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Slice {
    /// `None` if nothing has a time.
    pub span: Option<Span>,
    /// Whether it is all of a period, so that nothing lies across its edges.
    is_whole: bool,
}

fn timed(port: &Port) -> impl Iterator<Item = Span> {
    port.steps.iter().filter(|step| step.seconds > 0.0).map(|step| step.span)
}

impl Slices {
    pub fn of(timeline: &Timeline, transfers: &[Transfer]) -> Self {
        let ports = || timeline.ports.iter();
        let of_flows = || transfers.iter().map(|transfer| transfer.span);
        let of_ports = ports().flat_map(|port| Span::merged(timed(port).collect(), ANOTHER_MATTER));
        let periods = Span::merged(of_ports.chain(of_flows()).collect(), ANOTHER_MATTER);
        let mut slices = Self {
            all: periods.iter().map(|&span| Slice { span: Some(span), is_whole: true }).collect(),
            span: periods.iter().copied().reduce(Span::join),
            longest: ports()
                .map(|port| timed(port).map(Span::seconds).fold(0.0, f64::max))
                .collect(),
            are_of_different_times: false,
            stretched_to: None,
        };
        let Some(usual) = usual_step(timeline) else {
            let last_start = ports().flat_map(timed).map(|it| it.start).fold(f64::MIN, f64::max);
            let first_end = ports().flat_map(timed).map(|it| it.end).fold(f64::MAX, f64::min);
            slices.are_of_different_times = last_start > first_end + SAME_EVENT;
            if periods.is_empty() {
                slices.all.push(Slice { span: None, is_whole: true });
            }
            return slices;
        };
        let most = (MOST_WORK / timeline.ports.len()).max(periods.len());
        let mut length = usual.max(SHORTEST_SLICE);
        loop {
            slices.all = cut(&periods, length, ports().flat_map(timed).chain(of_flows()));
            if slices.all.len() <= most {
                return slices;
            }
            length *= (slices.all.len() as f64 / most as f64).max(2.0);
            slices.stretched_to = Some(length);
        }
    }

    /// A step that lies across two slices is in both.
    pub fn steps<'a>(
        &self,
        slice: Slice,
        timeline: &'a Timeline,
        port: PortId,
    ) -> impl Iterator<Item = &'a Step> {
        let mut steps = &timeline.ports[port].steps[..];
        if let Some(span) = slice.span.filter(|_| steps.len() > 1 && self.all.len() > 1) {
            let span = span.widened(CLOCK_SLACK);
            let from = |time: f64| steps.partition_point(|step| step.span.start < time);
            steps = &steps[from(span.start - self.longest[port])..from(span.end)];
        }
        steps.iter().filter(move |step| step.seconds == 0.0 || slice.holds(step.span))
    }

    /// Each slice with its flows, which keep their order.
    pub fn with_flows<'a>(
        &self,
        transfers: &'a [Transfer],
    ) -> impl Iterator<Item = (Slice, Vec<&'a Transfer>)> {
        let mut by_start: Vec<usize> = (0..transfers.len()).collect();
        by_start.sort_by(|&a, &b| transfers[a].span.start.total_cmp(&transfers[b].span.start));
        let mut waiting = by_start.into_iter().peekable();
        let mut under_way = BTreeSet::new();
        self.all.iter().map(move |&slice| {
            if let Some(span) = slice.span.map(|span| span.widened(CLOCK_SLACK)) {
                while let Some(at) = waiting.next_if(|&at| transfers[at].span.start <= span.end) {
                    under_way.insert(at);
                }
                under_way.retain(|&at| transfers[at].span.end >= span.start);
            }
            let flows = under_way.iter().map(|&at| &transfers[at]);
            (slice, flows.filter(|transfer| slice.holds(transfer.span)).collect())
        })
    }
}

/// The median seconds of a step. `None` if no port has more than one from a source.
fn usual_step(timeline: &Timeline) -> Option<f64> {
    let is_series = |port: &&Port| {
        port.steps.array_windows().any(|[a, b]| a.source == b.source && a.seconds > 0.0)
    };
    let series = timeline.ports.iter().filter(is_series);
    let mut lengths: Vec<f64> =
        series.map(|port| port.steps[port.steps.len() / 2].span.seconds()).collect();
    lengths.sort_by(f64::total_cmp);
    lengths.get(lengths.len() / 2).copied()
}

/// Cuts each period into slices of `length`, and keeps those in which one of `spans` begins. Any
/// other would hold nothing that the one before it lacks.
fn cut(periods: &[Span], length: f64, spans: impl Iterator<Item = Span>) -> Vec<Slice> {
    let count = |period: Span| (period.seconds() / length).round().max(1.0) as u64;
    let position = |span: Span| {
        let at = periods.partition_point(|period| period.start <= span.start) - 1;
        let early = span.start + span.seconds().min(length) / 2.0;
        (at, (((early - periods[at].start) / length) as u64).min(count(periods[at]) - 1))
    };
    let mut positions = BTreeSet::new();
    positions.extend(spans.map(position));
    let slice = |(at, number): (usize, u64)| {
        let (period, count) = (periods[at], count(periods[at]));
        let start = period.start + number as f64 * length;
        let end = if number + 1 == count { period.end } else { start + length };
        Slice { span: Some(Span { start, end }), is_whole: count == 1 }
    };
    positions.into_iter().map(slice).collect()
}

impl Slice {
    fn holds(self, other: Span) -> bool {
        let Some(span) = self.span else { return true };
        // A span about as long as a slice must really overlap it, or it would also count in the
        // slices that it only touches.
        let is_short = other.seconds() < span.seconds() / 2.0;
        span.widened(if is_short || self.is_whole { CLOCK_SLACK } else { -TOUCHING })
            .overlaps(other)
    }
}
