//! Turns what the policy asks of a host into settings to write.

use roce_model::host::wanted::{self, OfLink, OfPort};
use roce_model::host::{CongestionControl, Driver, Netdev, Port, Snapshot, Tcp};
use roce_model::policy::{Dscp, Policy, Trust};

use super::{Setting, SettingValue};

type Planned = (Setting, SettingValue);

/// Each setting with the value that it should have, in the order in which to write them.
pub fn plan(host: &Snapshot, policy: &Policy) -> Vec<Planned> {
    let mut plan =
        wanted::of_host(policy).map(|(name, value)| file(Tcp::file(name), value)).to_vec();
    for port in host.roce_ports() {
        plan.extend(wanted::of_port(port, policy).into_iter().map(|one| for_port(port, one)));
        // The link belongs to the physical function.
        if port.is_vf() {
            continue;
        }
        let driver = Driver::of(port);
        for link in &port.links {
            let wanted = wanted::of_link(driver, link, policy).into_iter();
            for step in wanted.flat_map(|one| for_link(driver, link, one, policy)) {
                if !plan.contains(&step) {
                    plan.push(step);
                }
            }
        }
    }
    plan
}

fn file(path: String, value: impl ToString) -> Planned {
    (Setting::File { path }, SettingValue::Text(value.to_string()))
}

fn for_port(port: &Port, wanted: OfPort) -> Planned {
    match wanted {
        OfPort::DefaultTos(tos) => {
            let setting =
                Setting::CmDefault { device: port.device.clone(), path: port.default_tos_file() };
            (setting, SettingValue::Text(tos.to_string()))
        }
        OfPort::ForcedClass(tos) => (
            Setting::ForcedClass { path: port.forced_class_file() },
            SettingValue::ForcedClass(Some(tos)),
        ),
    }
}

fn for_link(driver: &Driver, link: &Netdev, wanted: OfLink, policy: &Policy) -> Vec<Planned> {
    let netdev = link.name.clone();
    let has_pfc = policy.host.pfc != 0 && link.dcb.as_ref().is_some_and(|dcb| dcb.pfc.is_some());
    match wanted {
        OfLink::Shares(wanted) => {
            vec![(Setting::Shares { netdev }, SettingValue::shares_of(&wanted))]
        }
        OfLink::TrafficClasses(classes) => {
            vec![(Setting::TrafficClasses { netdev }, SettingValue::TrafficClasses(classes))]
        }
        OfLink::Trust(Trust::Dscp) => Vec::new(),
        OfLink::Trust(Trust::Pcp) => unmap_all(link),
        OfLink::DscpPriority { dscp, priority } => {
            vec![(Setting::DscpPriority { netdev, dscp }, SettingValue::Priorities(1 << priority))]
        }
        OfLink::NoLinkPause if link.link_pause == Some(true) && has_pfc => {
            vec![(Setting::LinkPause { netdev }, SettingValue::LinkPause(None))]
        }
        // Without PFC to take its place, link pause is all that keeps a link lossless.
        OfLink::NoLinkPause => Vec::new(),
        OfLink::Pfc(lossless) => {
            vec![(Setting::Pfc { netdev }, SettingValue::Priorities(lossless))]
        }
        // The other drivers' congestion control is left to their vendors' tools.
        _ if driver.congestion_control != CongestionControl::Mlx5 => Vec::new(),
        OfLink::Dcqcn { role, priority } => vec![file(link.dcqcn_file(role, priority), 1)],
        OfLink::CnpDscp(dscp) => {
            let [path, _] = cnp_files(link);
            vec![file(path, dscp)]
        }
        OfLink::CnpPriority(priority) => {
            let [_, path] = cnp_files(link);
            let mut steps = Vec::new();
            // Writing the priority zeroes this too (Linux 6.12, mlx5/cong.c), so its value is kept.
            if path.ends_with("/np_cnp_prio") {
                steps.push(file(format!("{path}_mode"), 0));
            }
            steps.push(file(path, priority));
            steps
        }
    }
}

fn unmap_all(link: &Netdev) -> Vec<Planned> {
    let Some(dcb) = &link.dcb else { return Vec::new() };
    let mapped = (0..64).map(Dscp::from_bits).filter(|dscp| !dcb.priorities_of(*dscp).is_empty());
    let unmap = |dscp| {
        (Setting::DscpPriority { netdev: link.name.clone(), dscp }, SettingValue::Priorities(0))
    };
    mapped.map(unmap).collect()
}

/// Those that the link has, or else OFED's, which are then reported as lacking.
fn cnp_files(link: &Netdev) -> [String; 2] {
    let of_ofed = |name| format!("/sys/class/net/{}/ecn/roce_np/{name}", link.name);
    link.cnp_files.clone().unwrap_or_else(|| ["cnp_dscp", "cnp_802p_prio"].map(of_ofed))
}
