//! What happened in some time, whichever sources saw it. Detectors read nothing else.

use std::time::Duration;

use crate::baseline::{Baseline, Levels, Measure};
use crate::flows::{Dcbx, Flow, Pause, Totals};
use crate::host::QueuePair;
use crate::probe::Path;
use crate::{Gap, Meter, Span, Values};

#[derive(Clone, Debug, Default)]
pub struct Window<'a> {
    /// `None` if the counts began at some unknown time.
    pub span: Option<Span>,
    /// A flow that was seen at several places is here once for each.
    pub flows: Vec<&'a Flow>,
    pub totals: Totals,
    pub pauses: Vec<&'a Pause>,
    pub dcbx: Vec<&'a Dcbx>,
    /// Whether a mirror's pause frames are read live.
    pub watches_pauses: bool,
    pub ports: Vec<Observation<'a>>,
    pub queue_pairs: Vec<&'a QueuePair>,
    /// The paths that were probed.
    pub probed: Vec<&'a Path>,
    pub gaps: Vec<Gap>,
}

/// What one port counted in a window.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub meter: &'a Meter,
    pub values: &'a Values,
    /// How long it counted. `None` is since its counters started.
    pub time: Option<Duration>,
    pub baseline: Baseline<'a>,
}

impl Observation<'_> {
    /// All are unknown if it is not known for how long the port counted.
    pub fn levels(&self) -> Levels {
        let (megabits, role) = (self.meter.port.megabits(), self.meter.role());
        let of = |time: Duration| Levels::of(self.values, time.as_secs_f64(), megabits, role);
        self.time.map(of).unwrap_or_default()
    }

    /// Its link's megabits a second lately and now, if that is slower now, or down.
    pub fn fall_in_speed(&self) -> Option<(u64, u64)> {
        let megabits = |bits: f64| (bits / 1e6).round() as u64;
        let before = megabits(self.baseline.past?.top_speed()?);
        let now = megabits(self.levels().get(Measure::Speed)?);
        (now < before).then_some((before, now))
    }
}
