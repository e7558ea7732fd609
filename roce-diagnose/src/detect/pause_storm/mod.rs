//! A priority that is paused for much of the time, by captured frames or by counters.

mod counters;
mod frames;
mod held_back;

use roce_model::policy::Thresholds;
use roce_model::{Course, Finding, Kind};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "pause-storm",
    course: Course::Bursts,
    statuses: "fail; unknown if [the clock](#pauses-in-captures) is in doubt",
    raised: "A priority or a whole link is paused for `pause_ratio` of the time, or by its frames for 100 ms \
             at a stretch; where a port tells no time, by `pause_rate`; or a \
             PFC watchdog stepped in.",
};

/// How much one priority of a link was paused, by the best evidence that there is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Paused {
    /// The share of the time.
    Share(f64),
    /// Frames a second, where their time is not counted.
    Frames(f64),
    /// For so long at a stretch that a PFC watchdog steps in.
    Stalled,
}

impl Paused {
    pub(crate) fn of(share: Option<f64>, frames_per_second: Option<f64>) -> Option<Self> {
        // Priorities that are paused at once can add up to more than all of the time.
        share.map(|share| Self::Share(share.min(1.0))).or(frames_per_second.map(Self::Frames))
    }

    /// From 0 to 1, where `pause_rate` frames count as `pause_ratio` of the time.
    pub(crate) fn level(self, thresholds: &Thresholds) -> f64 {
        let Thresholds { pause_ratio, pause_rate, .. } = *thresholds;
        match self {
            Self::Share(share) => share,
            Self::Frames(frames) => (frames / pause_rate as f64 * pause_ratio).min(1.0),
            Self::Stalled => 1.0,
        }
    }

    pub(crate) fn is_storm(self, thresholds: &Thresholds) -> bool {
        match self {
            Self::Share(share) => share > 0.0 && share >= thresholds.pause_ratio,
            Self::Frames(frames) => frames >= thresholds.pause_rate as f64,
            Self::Stalled => true,
        }
    }
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = frames::detect(scene);
    for port in &scene.window.ports {
        findings.extend(counters::detect(port, scene.thresholds));
    }
    findings
}
