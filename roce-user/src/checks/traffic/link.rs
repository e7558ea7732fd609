//! Findings below IP: DCBX and RoCEv1.

use roce_common::packet::ROCE_PORT;
use roce_model::flows::{Application, Dcbx, Ets, Pfc, Totals};
use roce_model::policy::{Policy, priority_list};
use roce_model::text::count;
use roce_model::{Finding, Status};

/// How a station's DCB settings contradict the policy.
pub fn dcbx_faults(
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

pub fn dcbx_mismatch(dcbx: &Dcbx, policy: &Policy) -> Option<Finding> {
    let faults = dcbx_faults(dcbx.pfc, dcbx.ets, &dcbx.applications, policy);
    (!faults.is_empty()).then(|| {
        Finding::new(
            "dcbx-mismatch",
            Status::Fail,
            dcbx.sender,
            format!("it advertises that {}", faults.join("; ")),
        )
        .cause(
            "that station is set up for another policy, and a willing neighbour takes its \
             settings over",
        )
        .fix("on a switch see `rocemark render sonic`; on a host run `rocemark apply`")
    })
}

pub fn roce_v1(totals: &Totals) -> Option<Finding> {
    let packets = Some(totals.summary().rocev1_packets).filter(|packets| *packets > 0)?;
    let message = format!(
        "{} (EtherType 0x8915): they have no IP header, so no DSCP or ECN, and cannot be routed",
        count(packets, "RoCEv1 packet")
    );
    let finding = Finding::new("rocev1", Status::Warn, "RoCEv1", message)
        .cause("a job uses a GID index of type RoCE v1");
    Some(finding.fix("choose a RoCE v2 GID; `rocemark check job` names one"))
}
