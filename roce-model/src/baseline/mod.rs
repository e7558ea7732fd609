//! What is usual for a port: what its like do now, and what it did before.

mod levels;
mod past;

pub use levels::{ASSUMED_PACKET_BITS, Levels, Measure, PausedTraffic, median};
pub use past::Past;

#[derive(Clone, Copy, Debug, Default)]
pub struct Baseline<'a> {
    /// The medians of the ports in view that are in use on the same kind of node.
    pub like: Option<&'a Levels>,
    pub past: Option<&'a Past>,
}

impl Baseline<'_> {
    pub fn of_like(self, measure: Measure) -> Option<f64> {
        self.like?.get(measure)
    }

    pub fn of_past(self, measure: Measure) -> Option<f64> {
        self.past?.usual(measure)
    }

    /// Those of the two that are known.
    pub fn both(self, measure: Measure) -> impl Iterator<Item = f64> {
        self.of_like(measure).into_iter().chain(self.of_past(measure))
    }
}
