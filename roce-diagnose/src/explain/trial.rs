//! Which times are compared to tell what a fault cost, so that it is not charged for another's.

use roce_model::Span;

use super::onset::Presence;
use crate::thresholds::{READINGS_TOGETHER, SHORTEST_SLICE};

#[derive(Clone)]
pub struct Trial {
    /// The time whose throughput is measured.
    pub fault: Presence,
    /// The time that it may not be compared with.
    pub spoilt: Presence,
    /// From then on, another fault adds to its cost.
    pub alone_until: f64,
}

impl Trial {
    /// The time of one of `others` is no time to compare with, unless it lasted through `fault` too.
    pub fn of(fault: &Presence, others: &[&Presence]) -> Self {
        let is_apart = |other: &&&Presence| {
            fault.spans.iter().all(|it| other.within(*it) < it.seconds() / 2.0)
        };
        let spans = others.iter().filter(is_apart).flat_map(|it| it.spans.iter().copied());
        Self { fault: fault.clone(), spoilt: fault.clone(), alone_until: f64::MAX }.spoilt_by(spans)
    }

    /// A fault that began in the middle of other trouble is compared with the rest of that trouble,
    /// and not with the good time before both.
    pub fn amid<'a>(self, troubles: impl Iterator<Item = &'a Presence>) -> Self {
        let around = troubles.filter(|it| began_amid(&self.fault, it)).filter_map(Presence::whole);
        let outside = Vec::from_iter(around.flat_map(|Span { start, end }| {
            [Span { start: f64::MIN, end: start }, Span { start: end, end: f64::MAX }]
        }));
        self.spoilt_by(outside.into_iter())
    }

    fn spoilt_by(mut self, spans: impl Iterator<Item = Span>) -> Self {
        self.spoilt.spans = Span::merged(spans.chain(self.spoilt.spans).collect(), 0.0);
        self
    }
}

/// Whether `earlier` had been there for a while as `later` began, and stayed for most of its time.
pub fn began_amid(later: &Presence, earlier: &Presence) -> bool {
    let Some(own) = later.whole() else { return false };
    let reading = later.precision.max(earlier.precision).max(SHORTEST_SLICE);
    earlier.within(Span { start: f64::MIN, end: own.start }) > READINGS_TOGETHER * reading
        && earlier.within(own) >= own.seconds() / 2.0
}
