//! Cuts a fabric's time into the slices that are explained one by one.

use roce_model::Span;
use roce_model::timeline::{Port, Step, Timeline, Transfer};

/// Clocks differ by seconds, and so a shorter slice would part a cause from its symptoms.
const SHORTEST: f64 = 10.0;
const CLOCK_SLACK: f64 = 2.0;
const MOST_SLICES: usize = 2000;
/// Of slices times ports.
const MOST_WORK: usize = 4_000_000;
/// Readings that are further apart than this many seconds do not tell of one event.
const SAME_TIME: f64 = 120.0;

pub struct Slices {
    span: Option<Span>,
    length: f64,
    count: usize,
    /// The longest step of any port.
    longest: f64,
    pub are_of_different_times: bool,
}

#[derive(Clone, Copy)]
pub struct Slice {
    /// `None` for all of the time.
    span: Option<Span>,
    longest: f64,
}

impl Slices {
    pub fn of(timeline: &Timeline) -> Self {
        let steps =
            || timeline.ports.iter().flat_map(|port| &port.steps).filter(|step| step.seconds > 0.0);
        let longest = steps().map(|step| step.span.seconds()).fold(0.0, f64::max);
        let mut slices = Self {
            span: timeline.span(),
            length: 0.0,
            count: 1,
            longest,
            are_of_different_times: false,
        };
        let is_series = |port: &Port| {
            port.steps
                .windows(2)
                .any(|pair| pair[0].witness == pair[1].witness && pair[0].seconds > 0.0)
        };
        match slices.span {
            Some(span) if timeline.ports.iter().any(is_series) => {
                let mut lengths: Vec<f64> = timeline
                    .ports
                    .iter()
                    .filter(|port| is_series(port))
                    .map(usual_length)
                    .collect();
                lengths.sort_by(f64::total_cmp);
                let most = (MOST_WORK / timeline.ports.len()).clamp(1, MOST_SLICES);
                slices.length =
                    lengths[lengths.len() / 2].max(SHORTEST).max(span.seconds() / most as f64);
                slices.count = (span.seconds() / slices.length).round().max(1.0) as usize;
            }
            _ => {
                let last_start = steps().map(|step| step.span.start).fold(f64::MIN, f64::max);
                let first_end = steps().map(|step| step.span.end).fold(f64::MAX, f64::min);
                slices.are_of_different_times = last_start > first_end + SAME_TIME;
            }
        }
        slices
    }

    pub fn iter(&self) -> impl Iterator<Item = Slice> {
        (0..self.count).map(|at| {
            let part = |whole: Span| {
                let start = whole.start + at as f64 * self.length;
                Span {
                    start,
                    end: if at + 1 == self.count { whole.end } else { start + self.length },
                }
            };
            Slice {
                span: if self.count > 1 { self.span.map(part) } else { None },
                longest: self.longest,
            }
        })
    }
}

fn usual_length(port: &Port) -> f64 {
    port.steps[port.steps.len() / 2].span.seconds()
}

impl Slice {
    pub fn span(self) -> Option<Span> {
        self.span
    }

    /// A step that lies across two slices is in both.
    pub fn steps(self, port: &Port) -> impl Iterator<Item = &Step> {
        let mut steps = &port.steps[..];
        if let Some(span) = self.span
            && steps.len() > 1
        {
            let from = |time: f64| port.steps.partition_point(|step| step.span.start < time);
            steps =
                &steps[from(span.start - self.longest - CLOCK_SLACK)..from(span.end + CLOCK_SLACK)];
        }
        steps.iter().filter(move |step| step.seconds == 0.0 || self.holds(step.span))
    }

    pub fn has(self, transfer: &Transfer) -> bool {
        self.holds(transfer.span)
    }

    fn holds(self, other: Span) -> bool {
        let Some(span) = self.span else { return true };
        // A span about as long as a slice must really overlap it, or it would also count in the
        // slices that it only touches.
        let slack = if other.seconds() < span.seconds() / 2.0 { CLOCK_SLACK } else { -0.01 };
        other.start < span.end + slack && other.end > span.start - slack
    }
}
