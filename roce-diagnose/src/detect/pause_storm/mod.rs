//! A priority that is paused for much of the time, by captured frames or by counters.

mod counters;
mod frames;
mod held_back;

use roce_model::baseline::{Baseline, Measure, PausedTraffic};
use roce_model::policy::Thresholds;
use roce_model::{Course, Finding, Kind};

use crate::scene::Scene;
use crate::thresholds::{HARMFUL_WAIT, IDLE_LOAD, NOTABLE_PAUSES, UNUSUAL_WAIT};
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "pause-storm",
    course: Course::Bursts,
    statuses: "fail; unknown if [the clock](#pauses-in-captures) is in doubt",
    raised: "Pauses [hold a port's traffic back](#busy-is-not-sick); captured frames pause for \
             `pause_ratio` of the time, or for 100 ms at a stretch; or a PFC watchdog stepped in.",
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

    /// The pause time for each second on the wire. `None` if the traffic is unknown or next to none.
    pub(crate) fn wait(self, traffic: Option<PausedTraffic>) -> Option<f64> {
        let is_flowing =
            |it: &PausedTraffic| it.speed.is_none_or(|speed| it.rate >= IDLE_LOAD * speed);
        match self {
            Self::Share(share) => traffic.filter(is_flowing)?.wait_by_time(share),
            Self::Frames(frames) => traffic.filter(is_flowing)?.wait_by_frames(frames),
            Self::Stalled => None,
        }
    }

    /// The share of the time, or an estimate of it.
    pub(crate) fn level(self, traffic: Option<PausedTraffic>, thresholds: &Thresholds) -> f64 {
        let Thresholds { pause_ratio, pause_rate, .. } = *thresholds;
        let by_traffic = || Some(self.wait(traffic)? * traffic?.rate / traffic?.speed?);
        match self {
            Self::Share(share) => share,
            Self::Frames(frames) => {
                by_traffic().unwrap_or(frames / pause_rate as f64 * pause_ratio).min(1.0)
            }
            Self::Stalled => 1.0,
        }
    }

    /// Whether it holds `traffic` back. `baseline` has the usual waits under `measure`.
    pub(crate) fn is_storm(
        self,
        traffic: Option<PausedTraffic>,
        (baseline, measure): (Baseline<'_>, Measure),
        thresholds: &Thresholds,
    ) -> bool {
        let Thresholds { pause_ratio, pause_rate, .. } = *thresholds;
        let wait = self.wait(traffic);
        let is_much = match self {
            Self::Stalled => return true,
            Self::Frames(frames) => frames >= pause_rate as f64,
            Self::Share(share) if wait.is_none() => share > 0.0 && share >= pause_ratio,
            Self::Share(share) => share > 0.0 && share >= NOTABLE_PAUSES * pause_ratio,
        };
        let limit = UNUSUAL_WAIT * pause_ratio;
        let is_unusual = |wait: f64| {
            let is_unlike = usual::stands_out(wait, baseline.of_like(measure));
            // A port that is always just below the limit crosses it now and then.
            match baseline.of_past(measure) {
                Some(past) => usual::stands_out(wait, Some(past)) || past >= limit && is_unlike,
                None => is_unlike,
            }
        };
        let holds_back =
            |wait: f64| wait >= HARMFUL_WAIT * pause_ratio || wait >= limit && is_unusual(wait);
        is_much && wait.is_none_or(holds_back)
    }
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = frames::detect(scene);
    for port in &scene.ports {
        findings.extend(counters::detect(port, scene.thresholds));
    }
    findings
}
