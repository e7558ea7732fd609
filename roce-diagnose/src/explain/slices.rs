//! Cuts a timeline into the slices of time that are explained one by one.

use std::cell::Cell;
use std::collections::BTreeSet;

use roce_model::timeline::{Builder, NO_TIME, Port, PortId, Step, Timeline};
use roce_model::{Metric, Span};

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
    /// For each port: the seconds of its longest step, and how many steps the slices have passed.
    cursors: Vec<(f64, Cell<usize>)>,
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
        let counted: Vec<Span> = of_ports.chain(of_flows()).collect();
        let span = counted.iter().copied().reduce(Span::join);
        let mut periods = Span::merged(counted, ANOTHER_MATTER);
        let is_apart = |down: &Span| {
            span.is_some() && !periods.iter().any(|it| it.widened(ANOTHER_MATTER).overlaps(*down))
        };
        let downs: Vec<Span> = ports()
            .flat_map(|port| &port.steps)
            .filter_map(seen_down_at)
            .filter(is_apart)
            .collect();
        periods = Span::merged([periods, downs.clone()].concat(), ANOTHER_MATTER);
        let mut slices = Self {
            all: periods.iter().map(|&span| Slice { span: Some(span), is_whole: true }).collect(),
            span,
            cursors: ports()
                .map(|port| (timed(port).map(Span::seconds).fold(0.0, f64::max), Cell::new(0)))
                .collect(),
            are_of_different_times: false,
            stretched_to: None,
        };
        let Some(finest) = finest_step(timeline) else {
            let last_start = ports().flat_map(timed).map(|it| it.start).fold(f64::MIN, f64::max);
            let first_end = ports().flat_map(timed).map(|it| it.end).fold(f64::MAX, f64::min);
            slices.are_of_different_times = last_start > first_end + SAME_EVENT;
            if periods.is_empty() {
                slices.all.push(Slice { span: None, is_whole: true });
            }
            return slices;
        };
        let most = (MOST_WORK / timeline.ports.len()).max(periods.len());
        let mut length = finest.max(SHORTEST_SLICE);
        loop {
            let spans = ports().flat_map(timed).chain(of_flows()).chain(downs.iter().copied());
            slices.all = cut(&periods, length, spans);
            if slices.all.len() <= most {
                return slices;
            }
            length *= (slices.all.len() as f64 / most as f64).max(2.0);
            slices.stretched_to = Some(length);
        }
    }

    /// A step that lies across two slices is in both. The slices must be asked for in order.
    pub fn steps<'a>(
        &self,
        slice: Slice,
        timeline: &'a Timeline,
        port: PortId,
    ) -> impl Iterator<Item = &'a Step> {
        let mut steps = &timeline.ports[port].steps[..];
        if let Some(span) = slice.span.filter(|_| steps.len() > 1 && self.all.len() > 1) {
            let span = span.widened(CLOCK_SLACK);
            let (longest, passed) = &self.cursors[port];
            let until =
                |steps: &[Step], time| steps.iter().take_while(|it| it.span.start < time).count();
            passed.set(passed.get() + until(&steps[passed.get()..], span.start - longest));
            steps = &steps[passed.get()..];
            steps = &steps[..until(steps, span.end)];
        }
        let is_near = move |down: Span| {
            slice.span.is_none_or(|span| span.widened(ANOTHER_MATTER).overlaps(down))
        };
        steps.iter().filter(move |step| {
            if step.seconds == 0.0 {
                seen_down_at(step).is_none_or(is_near)
            } else {
                slice.holds(step.span)
            }
        })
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

/// The seconds of the shortest step that a port takes twice running. `None` if none takes two.
fn finest_step(timeline: &Timeline) -> Option<f64> {
    let pairs = timeline.ports.iter().flat_map(|port| port.steps.array_windows());
    let running = pairs.filter(|[a, b]| a.source == b.source && a.seconds > 0.0);
    running.map(|[a, b]| a.span.seconds().max(b.span.seconds())).reduce(f64::min)
}

/// A link that was seen down just once tells nothing of other days.
fn seen_down_at(step: &Step) -> Option<Span> {
    let is_once = step.seconds == 0.0 && step.span.end != NO_TIME;
    (is_once && step.counts.unpack().get(Metric::SpeedMbps) == Some(0)).then_some(step.span)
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
