//! Takes a snapshot: the ports, and what holds for the host as a whole.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use roce_model::host::{Kernel, Port, Snapshot, Tcp};
use roce_model::policy::matches_any;
use roce_model::text;

use super::interface::Interface;
use super::pci::Gpus;
use super::{Configfs, inventory, lldp};
use crate::host::counters;
use crate::pods::{self, Locations, Pod};
use crate::{Root, nldev};

/// Where sysctl files are looked for. Of two with one name, the earlier hides the later.
const SYSCTL_DIRECTORIES: [&str; 5] = [
    "/etc/sysctl.d",
    "/run/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/lib/sysctl.d",
];

/// Without counters, without the ports that are in pods, and without trying the datapath.
pub fn read_settings(root: &Root, exclude: &[String], configfs: Configfs) -> Snapshot {
    read_settings_with_pods(&Locations::new(root.clone()), exclude, configfs)
}

/// For those who only watch: nothing on the host can be set or opened by a pod's names.
pub fn read_settings_with_pods(
    locations: &Locations,
    exclude: &[String],
    configfs: Configfs,
) -> Snapshot {
    complete_settings(Vec::new(), locations, exclude, configfs)
}

/// The same, but the devices of `ports` are not read again.
pub fn complete_settings(
    mut ports: Vec<Port>,
    locations: &Locations,
    exclude: &[String],
    configfs: Configfs,
) -> Snapshot {
    let root = locations.host();
    let host = root.text("/proc/sys/kernel/hostname").or_else(|| root.text("/etc/hostname"));
    let gpus = Gpus::find(root);
    let exclusive_namespaces = exclusive_namespaces(root);
    let known: HashSet<String> = ports.iter().map(|port| port.device.clone()).collect();
    let is_wanted = |device: &String| !known.contains(device) && !matches_any(exclude, device);
    let of_host: Vec<String> = root.list(nldev::DEVICES).into_iter().filter(is_wanted).collect();
    for mut port in inventory::ports(root, &of_host, configfs) {
        port.is_spare = exclusive_namespaces == Some(true) && is_unused_vf(root, &port);
        port.gpu_path = gpus.path_from(&format!("{}/{}/device", nldev::DEVICES, port.device));
        ports.push(port);
    }
    for (verbs, pod) in locations.in_pods().filter(|(verbs, _)| is_wanted(&verbs.name)) {
        ports.extend(pod.into_iter().flat_map(|pod| ports_in(pod, &verbs.name, root, configfs)));
    }
    ports.sort_by(|a, b| text::natural(&a.device).cmp(&text::natural(&b.device)));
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
        exclusive_namespaces,
        ports,
        gpudirect: gpus.direct_access(),
        lacks_ports: false,
    }
}

/// CNI sets a VF's interface down when it takes it from a pod, and moves it apart from its device.
fn is_unused_vf(root: &Root, port: &Port) -> bool {
    let is_used = |name: &str| {
        let interface = Interface::new(root, name);
        interface.exists() && interface.is_set_up() != Some(false)
    };
    port.is_vf() && port.is_roce() && !port.netdev.as_deref().is_some_and(is_used)
}

fn ports_in(pod: &Pod, device: &str, host: &Root, configfs: Configfs) -> Vec<Port> {
    // The pod is not shown the PF's RDMA device.
    let name_of_pf = |address: String| {
        let devices = host.list(&format!("/sys/bus/pci/devices/{address}/infiniband"));
        devices.into_iter().next().unwrap_or(address)
    };
    let ports = pod.enter(|root| inventory::ports(root, &[device.into()], configfs));
    let placed = |port: Port| Port { is_in_pod: true, pf: port.pf.map(name_of_pf), ..port };
    ports.into_iter().flatten().map(placed).collect()
}

/// Without lldpd, it listens for the ports' neighbours for at most `listen`.
pub fn take_snapshot(
    root: &Root,
    exclude: &[String],
    configfs: Configfs,
    listen: Duration,
) -> Snapshot {
    take_snapshot_with_pods(&Locations::new(root.clone()), exclude, configfs, listen)
}

/// The same, with the ports of the pods that `locations` knows.
pub fn take_snapshot_with_pods(
    locations: &Locations,
    exclude: &[String],
    configfs: Configfs,
    listen: Duration,
) -> Snapshot {
    let mut snapshot = read_settings_with_pods(locations, exclude, configfs);
    lldp::name_neighbours(locations.host(), &mut snapshot, listen);
    let mut rdma = locations.rdma();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    snapshot.time = now.as_secs();
    snapshot.microseconds = Some(now.subsec_micros().into());
    for port in &mut snapshot.ports {
        let read =
            |root: &Root| counters::read(root, rdma.as_mut(), port, counters::Extent::Useful);
        port.counters = counters::where_it_is(locations, port, read);
    }
    snapshot
}

fn exclusive_namespaces(root: &Root) -> Option<bool> {
    nldev::Rdma::open(root)
        .and_then(|mut rdma| rdma.is_exclusive())
        .or_else(|| pods::is_exclusive(root))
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
