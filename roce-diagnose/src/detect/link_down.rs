//! A RoCE port that carries nothing now.

use roce_model::flows::SourceKind;
use roce_model::{Course, Finding, Kind, Observation, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "link-down",
    course: Course::Persistent,
    statuses: "warn; fail for a rail in `check`",
    raised: "A NIC's RoCE port is not active, so its calm counters prove nothing. In `check`, also a bond that has lost a member. \
             `check`, `nic`, `run` and `top` pass over one that is no rail and seems to have no cable.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.window.ports.iter().filter_map(at_port).collect()
}

fn at_port(port: &Observation<'_>) -> Option<Finding> {
    let state = port.meter.port.state.as_deref()?;
    let is_meant_to_work = port.meter.source == SourceKind::Nic && !port.meter.port.is_spare;
    if !is_meant_to_work || port.meter.port.is_active()? {
        return None;
    }
    let message = format!("the port is {state}, so it carries nothing");
    let finding = Finding::about(KIND, Status::Warn, port.meter.entity(), message)
        .fix("bring its link up, or list it under exclude in [host]");
    Some(finding)
}
