//! A port whose counters cannot show trouble.

use roce_model::flows::SourceKind;
use roce_model::{Course, Finding, Kind, Metric, Observation, Status};

use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::visibility::Detectable;

pub const KIND: &Kind = &Kind {
    id: "counters-missing",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "A port shows no ECN or CNP counters.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let of_nics = scene.window.ports.iter().filter(|port| port.meter.source == SourceKind::Nic);
    of_nics.filter_map(at_port).collect()
}

fn at_port(port: &Observation<'_>) -> Option<Finding> {
    // A counter that was reset is missing from a window, though the port has it.
    let all = Observation { values: &port.meter.totals, ..*port };
    let place = PortOrPair::Port(&all);
    if Detectable::Congestion.shows_at(place) || place.get(Metric::CnpSent).is_some() {
        return None;
    }
    let message = if !Detectable::Loss.shows_at(place) {
        "it shows no ECN, CNP or sequence counters, so congestion and loss are unknown"
    } else if port.meter.port.is_software() {
        return None;
    } else {
        "it shows no ECN or CNP counters, so congestion is unknown"
    };
    let finding = Finding::about(KIND, Status::Unknown, port.meter.entity(), message)
        .cause("containers and VFs are not shown them, and some firmware has none")
        .fix("run on the host, or mount its /sys and give --root");
    Some(finding)
}
