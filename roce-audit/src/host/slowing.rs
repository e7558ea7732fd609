//! The part of `check host` that bears on why a job is slow.

use std::collections::BTreeSet;

use roce_diagnose::detect::{link_down, slow_link};
use roce_diagnose::explain::{Symptom, SymptomClass};
use roce_model::policy::Policy;
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Kind, Status};

use super::Rails;
use crate::kinds;

/// Even a warning of these can slow a job.
const SLOWING: [&Kind; 10] = [
    kinds::RAILS,
    kinds::MAX_READ_REQUEST,
    kinds::RELAXED_ORDERING,
    kinds::RP_FILTER,
    kinds::PCIE_LINK,
    kinds::PCIE_ACS,
    kinds::GPUDIRECT,
    kinds::SHARED_SUBNET,
    kinds::LINK_PAUSE,
    kinds::RECEIVE_BUFFER,
];
/// Those that a cause can account for.
const CLASSES: [(&Kind, SymptomClass); 2] =
    [(kinds::PCIE_LINK, SymptomClass::SlowHost), (kinds::PCIE_ACS, SymptomClass::SlowHost)];

/// What is wrong in the latest snapshot of each machine.
pub fn slowing_settings(timeline: &Timeline, policy: &Policy) -> Vec<Symptom> {
    let mut symptoms = Vec::new();
    for machine in &timeline.machines {
        let Some(host) = &machine.snapshot else { continue };
        for finding in super::check(host, policy) {
            let is_slowing = finding.status == Status::Warn && SLOWING.contains(&finding.kind);
            // The detectors see these too, and know whether the port has work. They do not know the
            // policy's speed.
            let is_detected = finding.kind == link_down::KIND && finding.found.is_some()
                || finding.kind == slow_link::KIND && policy.host.shape.speed_gbps.is_none();
            if (finding.status == Status::Fail || is_slowing) && !is_detected {
                let class = CLASSES.iter().find(|(kind, _)| *kind == finding.kind);
                let mut symptom = Symptom::at_node(timeline, machine.node, finding);
                symptom.class = class.map(|(_, class)| *class).or(symptom.class);
                symptoms.push(symptom);
            }
        }
    }
    symptoms
}

/// The PFs that `check` does not take for rails, by the latest snapshot of each machine.
pub fn not_rails(timeline: &Timeline, policy: &Policy) -> BTreeSet<PortId> {
    let mut ports = BTreeSet::new();
    for machine in &timeline.machines {
        let Some(host) = &machine.snapshot else { continue };
        let rails = Rails::of(host, policy);
        let others = rails.other_whole_ports();
        ports.extend(others.filter_map(|port| timeline.port_named(machine.node, &port.name())));
    }
    ports
}
