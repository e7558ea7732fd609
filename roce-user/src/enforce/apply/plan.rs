//! What the policy asks of a host.

use roce_model::host::{Netdev, Port, Snapshot, Tcp};
use roce_model::policy::{Dscp, Policy, Roce, Trust, priority_list};

use super::Setting;

/// Each setting with the value that it should have, in the order in which to write them.
pub fn plan(host: &Snapshot, policy: &Policy) -> Vec<(Setting, String)> {
    let mut plan =
        vec![file(Tcp::file(Tcp::ECN), policy.host.tcp_ecn), file(Tcp::file(Tcp::ECN_FALLBACK), 1)];
    for port in host.roce_ports() {
        let tos = policy.roce.tos().to_string();
        plan.push((
            Setting::CmDefault { device: port.device.clone(), path: port.default_tos_file() },
            tos.clone(),
        ));
        if policy.host.force_class {
            plan.push((Setting::ForcedClass { path: port.forced_class_file() }, tos));
        }
        // The link belongs to the physical function.
        if port.is_vf() {
            continue;
        }
        for step in port.links.iter().flat_map(|link| for_link(port, link, policy)) {
            if !plan.contains(&step) {
                plan.push(step);
            }
        }
    }
    plan
}

fn file(path: String, value: impl ToString) -> (Setting, String) {
    (Setting::File { path }, value.to_string())
}

/// The DSCPs that a NIC is given, each with its priority. Where CNPs share RoCE's, RoCE's holds.
pub fn classes_of(roce: &Roce) -> Vec<(Dscp, u8)> {
    let mut classes = vec![(roce.dscp, roce.priority)];
    if roce.cnp_dscp != roce.dscp {
        classes.push((roce.cnp_dscp, roce.cnp_priority));
    }
    classes
}

/// A driver trusts PCP once no DSCP has a priority.
fn classification(link: &Netdev, policy: &Policy) -> Vec<(Setting, String)> {
    let setting = |dscp| Setting::DscpPriority { netdev: link.name.clone(), dscp };
    if policy.host.trust == Trust::Dscp {
        let classes = classes_of(&policy.roce).into_iter();
        return classes.map(|(dscp, priority)| (setting(dscp), priority.to_string())).collect();
    }
    let Some(dcb) = &link.dcb else { return Vec::new() };
    let mapped = (0..64).map(Dscp::from_bits).filter(|dscp| !dcb.priorities_of(*dscp).is_empty());
    mapped.map(|dscp| (setting(dscp), priority_list(0))).collect()
}

fn for_link(port: &Port, link: &Netdev, policy: &Policy) -> Vec<(Setting, String)> {
    let roce = &policy.roce;
    let netdev = || link.name.clone();
    let mut plan = classification(link, policy);
    // Without PFC to take its place, link pause is all that keeps such a link lossless.
    if link.link_pause == Some(true)
        && policy.host.pfc != 0
        && link.dcb.as_ref().is_some_and(|dcb| dcb.pfc.is_some())
    {
        plan.push((Setting::LinkPause { netdev: netdev() }, "off".into()));
    }
    plan.push((Setting::Pfc { netdev: netdev() }, priority_list(policy.host.pfc)));
    if !port.is_software() {
        plan.extend(["np", "rp"].map(|role| file(link.dcqcn_file(role, roce.priority), 1)));
        let vendor = || {
            ["cnp_dscp", "cnp_802p_prio"]
                .map(|name| format!("/sys/class/net/{}/ecn/roce_np/{name}", link.name))
        };
        let [dscp, priority] = link.cnp_files.clone().unwrap_or_else(vendor);
        plan.extend([file(dscp, roce.cnp_dscp), file(priority, roce.cnp_priority)]);
    }
    plan
}
