//! A priority that is paused for much of the time, by captured frames or by counters.

mod counters;
mod frames;
mod held_back;

use std::time::Duration;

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

/// PFC watchdogs step in after about this long.
const STALL: Duration = Duration::from_millis(100);

/// How much one priority of a link was paused, as far as the evidence tells.
#[derive(Default)]
struct Paused {
    share: Option<f64>,
    longest: Option<Duration>,
    frames_per_second: Option<f64>,
}

impl Paused {
    fn is_storm(&self, thresholds: &Thresholds) -> bool {
        if self.longest >= Some(STALL) {
            return true;
        }
        match (self.share, self.frames_per_second) {
            (Some(share), _) => share > 0.0 && share >= thresholds.pause_ratio,
            (None, Some(rate)) => rate >= thresholds.pause_rate as f64,
            (None, None) => false,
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
