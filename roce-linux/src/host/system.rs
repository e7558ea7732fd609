//! Takes a snapshot: the ports, and what holds for the host as a whole.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use roce_model::host::{Kernel, Snapshot, Tcp};

use super::pci::Gpus;
use super::{Configfs, inventory, lldp};
use crate::host::counters;
use crate::{Root, nldev};

/// Where sysctl files are looked for. Of two with one name, the earlier hides the later.
const SYSCTL_DIRECTORIES: [&str; 5] = [
    "/etc/sysctl.d",
    "/run/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/lib/sysctl.d",
];

/// Without counters, and without trying the datapath.
pub fn read_settings(root: &Root, exclude: &[String], configfs: Configfs) -> Snapshot {
    let host = root.text("/proc/sys/kernel/hostname").or_else(|| root.text("/etc/hostname"));
    let mut ports = inventory::ports(root, exclude, configfs);
    let gpus = Gpus::find(root);
    for port in &mut ports {
        port.gpu_path = gpus.path_from(&format!("{}/{}/device", nldev::DEVICES, port.device));
    }
    Snapshot {
        version: Snapshot::VERSION,
        host: host.filter(|host| !host.is_empty()),
        time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs()),
        microseconds: None,
        kernel: Kernel { release: root.text("/proc/sys/kernel/osrelease"), ..Kernel::default() },
        tcp: Tcp {
            ecn: root.number(&Tcp::file(Tcp::ECN)),
            ecn_fallback: root.number(&Tcp::file(Tcp::ECN_FALLBACK)),
            at_boot: sysctls_at_boot(root),
        },
        exclusive_namespaces: exclusive_namespaces(root),
        ports,
        gpudirect: gpus.direct_access(),
    }
}

/// Without lldpd, it listens for the ports' neighbours for at most `listen`.
pub fn take_snapshot(
    root: &Root,
    exclude: &[String],
    configfs: Configfs,
    listen: Duration,
) -> Snapshot {
    let mut snapshot = read_settings(root, exclude, configfs);
    lldp::name_neighbours(root, &mut snapshot, listen);
    let mut rdma = nldev::Rdma::open(root);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    snapshot.time = now.as_secs();
    snapshot.microseconds = Some(now.subsec_micros().into());
    for port in &mut snapshot.ports {
        port.counters = counters::read(root, rdma.as_mut(), port, counters::Extent::Useful);
    }
    snapshot
}

fn exclusive_namespaces(root: &Root) -> Option<bool> {
    let at_load = || {
        root.text("/sys/module/ib_core/parameters/netns_mode")
            .map(|shared| shared == "N" || shared == "0")
    };
    nldev::Rdma::open(root).and_then(|mut rdma| rdma.is_exclusive()).or_else(at_load)
}

fn sysctls_at_boot(root: &Root) -> Option<BTreeMap<String, (u8, String)>> {
    let mut files = BTreeMap::new();
    for directory in SYSCTL_DIRECTORIES {
        for name in root.list(directory).into_iter().filter(|name| name.ends_with(".conf")) {
            files.entry(name.clone()).or_insert_with(|| format!("{directory}/{name}"));
        }
    }
    let mut values = BTreeMap::new();
    for file in files.into_values().chain(["/etc/sysctl.conf".into()]) {
        // A file too large to read may set anything.
        let text = root.settings(&file).ok()?.unwrap_or_default();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let key = key.trim().trim_start_matches(['-', '\u{feff}']).replace('/', ".");
            let name = key
                .strip_prefix("net.ipv4.")
                .filter(|name| [Tcp::ECN, Tcp::ECN_FALLBACK].contains(name));
            if let Some((name, value)) = name.zip(value.trim().parse().ok()) {
                values.insert(name.into(), (value, file.clone()));
            }
        }
    }
    root.exists("/etc").then_some(values)
}
