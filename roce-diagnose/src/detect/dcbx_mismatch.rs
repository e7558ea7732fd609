//! A station whose DCB settings contradict the policy.

use roce_common::packet::ROCE_PORT;
use roce_model::flows::{Application, Dcbx, Ets, Pfc};
use roce_model::policy::{Policy, priority_list};
use roce_model::{Course, Entity, Finding, Kind, Rocemark, Status, fix};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "dcbx-mismatch",
    course: Course::Persistent,
    statuses: "fail",
    raised: "IEEE DCBX leaves out the policy's PFC, starves its priority, or maps RoCE \
             elsewhere. The older CEE is not read.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let finding = |dcbx: &&Dcbx| {
        let faults = faults(dcbx.pfc, dcbx.ets, &dcbx.applications, scene.policy);
        if faults.is_empty() {
            return None;
        }
        let station = Entity::Station { mac: dcbx.sender.to_string() };
        let message = format!("it advertises that {}", faults.join("; "));
        let finding = Finding::about(KIND, Status::Fail, station, message)
            .cause(
                "that station is set up for another policy, and a willing neighbour takes its \
                 settings over",
            )
            .fix(fix![
                "on a switch see ",
                Rocemark::Render("sonic"),
                "; on a host run ",
                Rocemark::Apply
            ]);
        Some(finding)
    };
    scene.window.dcbx.iter().filter_map(finding).collect()
}

/// How a station's DCB settings contradict the policy.
pub fn faults(
    pfc: Option<Pfc>,
    ets: Option<Ets>,
    applications: &[Application],
    policy: &Policy,
) -> Vec<String> {
    let roce = &policy.roce;
    let mut faults = Vec::new();
    if let Some(pfc) = pfc.filter(|pfc| pfc.enabled & policy.host.pfc != policy.host.pfc) {
        faults.push(format!(
            "PFC is on for {}, and the policy needs {}",
            priority_list(pfc.enabled),
            priority_list(policy.host.pfc)
        ));
    }
    if ets.is_some_and(|ets| ets.starves(roce.priority)) {
        faults.push(format!("ETS gives priority {} no bandwidth", roce.priority));
    }
    for entry in applications {
        let (what, wanted) = match (entry.selector, entry.protocol) {
            (Application::UDP_PORT | Application::ANY_PORT, ROCE_PORT) => {
                (format!("UDP port {ROCE_PORT}"), roce.priority)
            }
            (Application::DSCP, dscp) if dscp == u16::from(roce.dscp.value()) => {
                (format!("DSCP {dscp}"), roce.priority)
            }
            (Application::DSCP, dscp) if dscp == u16::from(roce.cnp_dscp.value()) => {
                (format!("DSCP {dscp}"), roce.cnp_priority)
            }
            _ => continue,
        };
        if entry.priority != wanted {
            faults.push(format!(
                "{what} maps to priority {}, and the policy says {wanted}",
                entry.priority
            ));
        }
    }
    faults
}
