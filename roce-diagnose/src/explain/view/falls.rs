//! What rose in a slice as throughput fell.

use roce_model::baseline::Measure;
use roce_model::flows::Signal;
use roce_model::timeline::PortId;
use roce_model::{Cause, CauseId};

use super::View;
use crate::thresholds::PORTS_OF_ONE_FAULT;
use crate::usual;

impl View<'_> {
    /// The share of packets with `signal`, if that rose at `port` while throughput has fallen.
    pub fn rise_with_a_fall(&self, port: PortId, signal: Signal) -> Option<f64> {
        if !self.has_fall || !self.levels[port].is_in_use() {
            return None;
        }
        Some(usual::rise_of_marks(self.pasts.of(port)?, signal, self.thresholds)?.1)
    }

    /// Whether throughput has fallen, and none of the `known` causes is new enough to be why.
    pub fn has_open_fall(&self, known: &[Cause]) -> bool {
        let is_new = |(port, measure): (PortId, Measure)| match (
            self.levels[port].get(measure),
            self.baseline(port).of_past(measure),
        ) {
            (Some(now), Some(before)) if measure == Measure::Speed => now < before,
            (Some(now), Some(before)) => usual::stands_out(now, Some(before)),
            _ => false,
        };
        let slowing = known.iter().filter(|cause| cause.id != CauseId::LinkWear);
        self.has_fall
            && !slowing.filter_map(|cause| cause.signal).any(is_new)
            && !self.is_new_work()
    }

    /// Whether marks rose at most of the ports that fell. A queue that fills marks the flows of a few,
    /// so this is another phase of the job, unless the user has said that the times are alike.
    fn is_new_work(&self) -> bool {
        let fallen = || self.timeline.hosts().filter(|&host| self.pasts.has_fallen(host));
        let risen =
            fallen().filter(|&host| self.rise_with_a_fall(host, Signal::Ce).is_some()).count();
        !self.pasts.are_chosen && risen >= PORTS_OF_ONE_FAULT && 2 * risen > fallen().count()
    }
}
