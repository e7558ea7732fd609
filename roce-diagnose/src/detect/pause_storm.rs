//! A priority that is paused for much of the time, by captured frames or by counters.

use std::time::Duration;

use roce_model::flows::{Pause, Pauser};
use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::{Course, Entity, Finding, Kind, Metric, Observation, PRIORITIES, Status, Values};

use crate::place::Place;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "pause-storm",
    course: Course::Bursts,
    statuses: "fail; unknown if [the clock](#pauses-in-captures) is in doubt",
    raised: "A priority is paused for `pause_ratio` of the time, or in a capture for 100 ms \
             at a stretch; where a NIC tells no time, by `pause_rate`.",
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
    let mut findings = in_frames(scene);
    for port in &scene.window.ports {
        for side in [RECEIVED, SENT] {
            let priorities = 0..PRIORITIES as u8;
            findings.extend(
                priorities
                    .filter_map(|priority| in_counters(port, &side, priority, scene.thresholds)),
            );
        }
    }
    findings
}

/// The pauses that a port received, or those that it sent.
struct Side {
    frames: Metric,
    time: Metric,
    what: &'static str,
    cause: &'static str,
    fix: &'static str,
}

const RECEIVED: Side = Side {
    frames: Metric::RxPause,
    time: Metric::RxPauseUs,
    what: "the switch paused",
    cause: "a queue further on does not drain, and ECN does not slow the senders in time",
    fix: "follow the pauses from switch to switch; set the ECN threshold below PFC's",
};

const SENT: Side = Side {
    frames: Metric::TxPause,
    time: Metric::TxPauseUs,
    what: "it paused the switch on",
    cause: "this host does not take packets as fast as they come",
    fix: "look at the NIC's PCIe link, and at the IOMMU and ACS settings",
};

fn in_counters(
    port: &Observation<'_>,
    side: &Side,
    priority: u8,
    thresholds: &Thresholds,
) -> Option<Finding> {
    let seconds = port.time?.as_secs_f64();
    let frames = port.values.get(side.frames.at(priority));
    let microseconds = port.values.get(side.time.at(priority));
    // The members of a bond are added up.
    let links = port.meter.port.links.len().max(1) as f64;
    let paused = Paused {
        share: microseconds.map(|time| time as f64 / 1e6 / seconds / links),
        frames_per_second: frames.map(|frames| frames as f64 / seconds),
        longest: None,
    };
    if !paused.is_storm(thresholds) {
        return None;
    }
    let extent = match paused.share {
        Some(share) => format!("for {:.1}% of the time", 100.0 * share),
        None => format!("with {}", count(frames?, "frame")),
    };
    let mut evidence = Values::default();
    evidence.set(side.frames.at(priority), frames);
    evidence.set(side.time.at(priority), microseconds);
    let finding = Place::Port(port)
        .finding(KIND, Status::Fail, &format!("{} priority {priority} {extent}", side.what))
        .strength(microseconds.or(frames).unwrap_or(0))
        .evidence(evidence)
        .cause(side.cause)
        .fix(side.fix);
    Some(finding)
}

/// Hosts come first, as pauses start there and switches pass them on.
fn in_frames(scene: &Scene<'_>) -> Vec<Finding> {
    let thresholds = scene.thresholds;
    let (mut storms, others): (Vec<&Pause>, Vec<&Pause>) = scene
        .window
        .pauses
        .iter()
        .partition(|pause| measure(pause, thresholds).is_storm(thresholds));
    let rank = |pause: &Pause| match pause.pauser {
        Pauser::Host(_) => 0,
        Pauser::Unknown => 1,
        Pauser::Switch { .. } => 2,
    };
    storms.sort_by(|a, b| rank(a).cmp(&rank(b)).then(ratio(b).total_cmp(&ratio(a))));

    let summary = &scene.summary;
    let is_unmarked = summary.roce_packets > 0 && summary.ce == 0 && summary.cnp == 0;
    let first = storms.first().map(|pause| pause.pauser);
    let mut findings = Vec::new();
    for pause in storms {
        let mut finding = storm(pause, first);
        if is_unmarked {
            finding.message += "; no CE mark or CNP is seen anywhere, so ECN is off or \
                                its threshold is above PFC's";
        }
        findings.push(finding);
    }
    findings.extend(others.into_iter().filter_map(|pause| untimed(pause, thresholds)));
    findings
}

fn ratio(pause: &Pause) -> f64 {
    pause.paused_ratio.unwrap_or(0.0)
}

fn measure(pause: &Pause, thresholds: &Thresholds) -> Paused {
    if pause.paused_ratio.is_none() {
        return Paused::default();
    }
    // A few frames fill much of a short capture.
    let share = if pause.frames >= thresholds.min_marks { pause.paused_ratio } else { None };
    Paused { share, longest: Some(pause.longest), frames_per_second: None }
}

fn about(pause: &Pause, status: Status, message: String) -> Finding {
    let finding =
        Finding::about(KIND, status, Entity::Station { mac: pause.sender.to_string() }, message);
    match pause.pauser {
        Pauser::Host(address) => finding.involving([Entity::host(address)]),
        _ => finding,
    }
}

fn who_paused_what(pause: &Pause) -> String {
    let who = match pause.pauser {
        Pauser::Host(address) => format!("host {address}"),
        Pauser::Switch { facing: Some(host) } => format!("the switch port facing {host}"),
        Pauser::Switch { facing: None } => "a switch".into(),
        Pauser::Unknown => "it".into(),
    };
    match pause.priority {
        Some(priority) => format!("{who} paused priority {priority}"),
        None => format!("{who} paused the whole link"),
    }
}

/// `first` is the sender of the storm that is listed first.
fn storm(pause: &Pause, first: Option<Pauser>) -> Finding {
    let assumed =
        if pause.is_link_speed_assumed { ", assuming 100 Gb/s (see --link-speed)" } else { "" };
    let message = format!(
        "{} for {:.1}% of the time, up to {:.1?} at a stretch, with {}{assumed}",
        who_paused_what(pause),
        100.0 * ratio(pause),
        pause.longest,
        count(pause.frames, "frame")
    );
    let finding = about(pause, Status::Fail, message).strength(pause.paused.as_micros() as u64);
    let follow = "follow the pauses to the port that starts them; set the ECN threshold below \
                  PFC's, and turn the PFC watchdog on";
    match (pause.pauser, first) {
        (Pauser::Host(address), _) => finding
            .cause("the host takes packets in slower than its link brings them: pauses start here")
            .fix(format!(
                "on {address}, look at the NIC's PCIe link, its NUMA node and the memory's load; \
                 turn the PFC watchdog on at its switch port"
            )),
        (Pauser::Switch { .. }, Some(Pauser::Host(origin))) => finding
            .cause(format!(
                "the switch cannot forward fast enough, and may be passing \
                 on the pauses of {origin}"
            ))
            .fix(format!("see to {origin} first; if these pauses stay, {follow}")),
        (Pauser::Switch { .. }, _) => finding
            .cause("the switch cannot forward fast enough: a port further on is full or paused")
            .fix(follow),
        (Pauser::Unknown, _) => finding
            .cause("it cannot drain that queue, and ECN does not slow the senders in time")
            .fix(follow),
    }
}

/// Pauses that may be a storm, for all that the capture's clock tells.
fn untimed(pause: &Pause, thresholds: &Thresholds) -> Option<Finding> {
    if pause.frames < thresholds.min_marks {
        return None;
    }
    let doubt = if pause.paused_ratio.is_none() || 4 * pause.untimed > 3 * pause.frames {
        "their timestamps do not tell for how long".into()
    } else {
        let ratio = pause.ratio_without_steps.filter(|ratio| *ratio >= thresholds.pause_ratio)?;
        format!(
            "that is {:.1}% of the time without a gap in the capture, which may be a step of its clock",
            100.0 * ratio
        )
    };
    let message =
        format!("{} with {}; {doubt}", who_paused_what(pause), count(pause.frames, "frame"));
    let finding = about(pause, Status::Unknown, message)
        .cause("the capture has no usable clock, its clock was set, or the link was idle");
    Some(
        finding
            .fix("capture again with a steady clock, or read the pause time with `rocemark nic`"),
    )
}
