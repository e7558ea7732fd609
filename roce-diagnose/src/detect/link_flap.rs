//! A link that went down.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Observation, Status};

use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::thresholds::LINK_DOWNS_IN_A_LIFE;

pub const KIND: &Kind = &Kind {
    id: "link-flap",
    course: Course::Events,
    statuses: "fail; warn for a port's whole life",
    raised: "A NIC's link went down between two readings, or 10 times in its life.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.window.ports.iter().filter_map(flapped).collect()
}

pub(super) fn flapped(port: &Observation<'_>) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let downs = place.get(Metric::LinkDowns)?;
    let least = if port.time.is_some() { 1 } else { LINK_DOWNS_IN_A_LIFE };
    if downs < least {
        return None;
    }
    let finding = place
        .finding(KIND, Status::Fail, &format!("the link went down {}", count(downs, "time")))
        .strength(downs)
        .evidence(place.values(&[Metric::LinkDowns]))
        .cause("a bad cable or transceiver, a switch that restarted, or a change of PFC settings")
        .fix("see dmesg and the switch's log for the times; clean or replace the link's parts");
    Some(finding)
}
