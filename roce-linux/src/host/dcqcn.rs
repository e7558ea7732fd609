//! Reads the settings of DCQCN, wherever a driver keeps them.

use roce_model::host::wanted::Role;
use roce_model::host::{CongestionControl, Dcqcn, Driver, Netdev, Port};
use roce_model::policy::Dscp;

use crate::Root;
use crate::configfs::{self, Configfs};
use crate::nldev::DEVICES;

pub fn read(root: &Root, port: &Port, configfs: Configfs, link: &mut Netdev) {
    match Driver::of(port).congestion_control {
        CongestionControl::Mlx5 => of_mlx5(root, port, link),
        CongestionControl::Bnxt => {
            let _directory = configfs.open(root, configfs::BNXT_RE, &port.device);
            of_bnxt(root, port, link);
        }
        CongestionControl::Irdma | CongestionControl::OwnTool | CongestionControl::Absent => {}
    }
}

fn of_mlx5(root: &Root, port: &Port, link: &mut Netdev) {
    let enabled = |role| {
        let bit =
            |priority| Some((root.number::<u8>(&link.dcqcn_file(role, priority))? & 1) << priority);
        (0..8).filter_map(bit).reduce(|bits, bit| bits | bit)
    };
    let both = enabled(Role::Notification).zip(enabled(Role::Reaction));
    link.dcqcn = both.map(|(notifies, reacts)| Dcqcn { notifies, reacts });

    let base = format!("/sys/class/net/{}", link.name);
    let address = root
        .link_name(&format!("{base}/device"))
        .or_else(|| root.link_name(&format!("{DEVICES}/{}/device", port.device)));
    let debugfs = format!("/sys/kernel/debug/mlx5/{}/cc_params", address.unwrap_or_default());
    let (files, directories) = if root.exists(&format!("{base}/ecn/roce_np/cnp_dscp")) {
        let files = ["cnp_dscp", "cnp_802p_prio"].map(|file| format!("{base}/ecn/roce_np/{file}"));
        (files, vec![format!("{base}/ecn/roce_np"), format!("{base}/ecn/roce_rp")])
    } else if root.exists(&format!("{debugfs}/np_cnp_dscp")) {
        (["np_cnp_dscp", "np_cnp_prio"].map(|file| format!("{debugfs}/{file}")), vec![debugfs])
    } else {
        return;
    };
    link.cnp_dscp = root.number::<i64>(&files[0]).and_then(|dscp| Dscp::try_from(dscp).ok());
    link.cnp_priority = root.number(&files[1]);
    // Linux 6.12, mlx5/cong.c, clears this mode whenever it writes the priority.
    if root.number::<u8>(&format!("{}_mode", files[1])) > Some(0) {
        link.cnp_priority = None;
    }
    link.cnp_files = Some(files);
    for directory in directories {
        read_parameters(root, port, &directory, link);
    }
}

/// Broadcom's driver 233, bnxt_re/configfs.c. One switch serves both roles and all priorities.
fn of_bnxt(root: &Root, port: &Port, link: &mut Netdev) {
    let directory = port.bnxt_cc_directory();
    let value = |name: &str| u8::try_from(number(root, &format!("{directory}/{name}"))?).ok();
    let Some(enabled) = value("ecn_enable") else { return };
    // With no `ecn_marking`, its packets are not ECN-capable.
    let priorities = if enabled == 0 || value("ecn_marking") == Some(0) { 0 } else { u8::MAX };
    link.dcqcn = Some(Dcqcn { notifies: priorities, reacts: priorities });
    link.cnp_dscp = value("cnp_dscp").and_then(|dscp| Dscp::try_from(i64::from(dscp)).ok());
    link.cnp_priority = value("cnp_prio");
    link.cnp_files = Some(["cnp_dscp", "cnp_prio"].map(|name| format!("{directory}/{name}")));
    read_parameters(root, port, &directory, link);
}

fn read_parameters(root: &Root, port: &Port, directory: &str, link: &mut Netdev) {
    let known = Driver::of(port).parameters;
    for name in root.list(directory) {
        if known.contains(&name.as_str())
            && let Some(value) = number(root, &format!("{directory}/{name}"))
        {
            link.dcqcn_parameters.insert(name, value);
        }
    }
}

/// bnxt_re prints with `%#x`.
fn number(root: &Root, path: &str) -> Option<u64> {
    let text = root.text(path)?;
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
