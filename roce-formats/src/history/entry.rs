//! What the agent hands over to be recorded.

use std::sync::Arc;
use std::time::Duration;

use roce_model::flows::{Flow, SourceKind};
use roce_model::host::{Port, QueuePair, Snapshot};
use roce_model::{Entity, Episode, Metric, Moment, Values};

/// Everything about one interval.
#[derive(Clone, Debug)]
pub struct IntervalEntry {
    pub end: Moment,
    /// The time since the entry before.
    pub length: Duration,
    pub counts: Vec<IntervalCounts>,
    pub host: Option<Arc<Snapshot>>,
    /// `None` if they could not be listed, which ends none of them.
    pub queue_pairs: Option<Arc<[QueuePair]>>,
    /// rocemark's own settings, by name.
    pub own_settings: Vec<(&'static str, String)>,
    /// Those that are open, and those that have just ended.
    pub episodes: Vec<Episode>,
}

impl IntervalEntry {
    /// What is left of it if all that began before `moment` has been recorded by another agent.
    pub fn after(mut self, moment: Moment) -> Option<Self> {
        let room = self.end.monotonic.checked_sub(moment.monotonic)?;
        self.counts.retain(|counted| counted.seconds <= room.as_secs_f64());
        // If the clock has been set back since, the episodes' times are not comparable.
        if moment.wall <= self.end.wall {
            self.episodes.retain(|episode| episode.end.is_none_or(|end| end > moment.wall));
            for episode in &mut self.episodes {
                episode.start = episode.start.max(moment.wall);
            }
        }
        (self.length <= room).then_some(self)
    }
}

/// What one port or flow counted in the `seconds` before the entry's end.
#[derive(Clone, Debug)]
pub struct IntervalCounts {
    pub entity: Entity,
    pub seconds: f64,
    pub values: Values,
    /// A port's source and settings.
    pub port: Option<(SourceKind, Arc<Port>)>,
}

impl IntervalCounts {
    /// `flow` has what it did in those seconds.
    pub fn of_flow(flow: &Flow, seconds: f64) -> Self {
        let counts = flow.counts();
        let (naks, rnr_naks) = flow.received().and_then(|received| received.naks()).unzip();
        let mut values = Values::default();
        for (metric, value, is_uncounted) in [
            (Metric::RxPackets, Some(counts.packets()), flow.uncounted().packets),
            (Metric::RxBytes, Some(counts.bytes()), flow.uncounted().bytes),
            (Metric::CeReceived, Some(counts.ce()), flow.uncounted().ce),
            (Metric::CnpHandled, flow.received().map(|received| received.cnp), false),
            (Metric::NakReceived, naks, false),
            (Metric::RnrNakReceived, rnr_naks, false),
            (Metric::Retransmits, flow.resent(), false),
        ] {
            if !is_uncounted {
                values.set(metric, value);
            }
        }
        Self { entity: Entity::flow(flow), seconds, values, port: None }
    }
}
