//! Storms by the pause frames in a capture or a mirror.

use roce_model::baseline::{Baseline, Measure};
use roce_model::flows::{Pause, Pauser};
use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::{Entity, Finding, Rocemark, Status, fix};

use super::held_back::HeldBack;
use super::{KIND, Paused};
use crate::scene::Scene;
use crate::thresholds::{STALL, UNTIMED_PAUSES};

/// Hosts come first, as pauses start there and switches pass them on.
pub fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let thresholds = scene.thresholds;
    let (mut storms, others): (Vec<&Pause>, Vec<&Pause>) =
        scene.window.pauses.iter().partition(|pause| {
            measure(pause, thresholds).is_some_and(|it| {
                it.is_storm(None, (Baseline::default(), Measure::Paused), thresholds)
            })
        });
    let rank = |pause: &Pause| match pause.pauser {
        Pauser::Host(_) => 0,
        Pauser::Unknown => 1,
        Pauser::Switch { .. } => 2,
    };
    storms.sort_by(|a, b| rank(a).cmp(&rank(b)).then(ratio(b).total_cmp(&ratio(a))));

    let summary = &scene.summary;
    let is_unmarked = summary.roce_packets > 0 && summary.ce == 0 && summary.cnp == 0;
    let first = storms.first().map(|pause| pause.pauser);
    let held_back = HeldBack::by(&storms, scene);
    let mut findings = Vec::new();
    for pause in storms {
        let mut finding = held_back.name_in(storm(pause, first), pause);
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

fn measure(pause: &Pause, thresholds: &Thresholds) -> Option<Paused> {
    let share = pause.paused_ratio?;
    if pause.longest >= STALL {
        return Some(Paused::Stalled);
    }
    // A few frames fill much of a short capture.
    (pause.frames >= thresholds.min_marks).then_some(Paused::Share(share))
}

fn about(pause: &Pause, status: Status, message: String) -> Finding {
    let station = Entity::Station { mac: pause.sender.to_string() };
    let finding = Finding::about(KIND, status, station, message).during(pause.span);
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
    let assumed = if pause.is_link_speed_assumed {
        format!(", assuming {} Gb/s (see --link-speed)", pause.link_bits_per_second as f64 / 1e9)
    } else {
        String::new()
    };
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
    let doubt = if pause.paused_ratio.is_none()
        || pause.untimed as f64 > UNTIMED_PAUSES * pause.frames as f64
    {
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
    Some(finding.fix(fix![
        "capture again with a steady clock, or read the pause time with ",
        Rocemark::Nic
    ]))
}
