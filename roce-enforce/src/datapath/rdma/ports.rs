//! Which RDMA ports the probe may act on.

use anyhow::{Result, ensure};
use roce_common::verbs::maps::{MAX_PORTS, PortEntry, watch};
use roce_linux::Root;
use roce_linux::host::inventory;
use roce_linux::nldev::DEVICES;
use roce_linux::pods::Locations;
use roce_linux::uverbs::VerbsDevice;
use roce_model::host::{Driver, OutOfReach};
use roce_model::policy::{Compiled, Host, Mode, Policy, PortNames, Trust, matches_any};
use serde::{Deserialize, Serialize};

/// The bus drivers whose library sends datagrams by the kernel's address handle. mlx5's and hns's
/// build their own from the caller's structure (rdma-core 65, `create_ah` of each provider).
const OBEY_ADDRESS_HANDLES: [&str; 5] = ["bnxt_en", "i40e", "ice", "idpf", "ionic"];

/// Whether a datagram has the class that the probe has written into its address handle. `driver` is
/// that of the device's bus.
pub fn obeys_address_handles(driver: &str, is_soft_roce: bool) -> bool {
    is_soft_roce || OBEY_ADDRESS_HANDLES.contains(&driver)
}

/// What the verbs kprobe was asked to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaSettings {
    /// Patterns of devices to leave alone, besides the policy's.
    pub(crate) excluded: Vec<String>,
    pub(crate) ports: Vec<RdmaPort>,
    /// By id, the devices whose ports could not be read, as they are in another network namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) out_of_reach: Vec<(u64, OutOfReach)>,
    /// It changes nothing, whatever the mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_observes: bool,
}

/// A port of a verbs device, as it was when the settings were made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    /// The name of the device.
    pub device: String,
    /// See [`roce_common::verbs::maps::PortKey`].
    pub(crate) id: u64,
    pub(crate) port: u32,
    /// `None` if it is not RoCE.
    pub(crate) names: Option<PortNames>,
    pub(crate) obeys_address_handles: bool,
    /// See [`Driver::takes_tos_as_dscp_before`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) takes_tos_as_dscp: bool,
}

impl RdmaSettings {
    /// The ports to act on, with their names.
    pub fn covered<'a>(
        &'a self,
        host: &'a Host,
    ) -> impl Iterator<Item = (&'a RdmaPort, &'a PortNames)> {
        let sound = self.ports.iter().filter(|port| !port.misreads_tos(host));
        sound.filter_map(|port| Some((port, self.names_if_chosen(port, host)?)))
    }

    /// The ports that would be covered, were it not for their driver.
    pub(crate) fn misreading<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a RdmaPort> {
        let misreading = self.ports.iter().filter(|port| port.misreads_tos(host));
        misreading.filter(|port| self.names_if_chosen(port, host).is_some())
    }

    pub(crate) fn excludes(&self, device: &str, host: &Host) -> bool {
        matches_any(&self.excluded, device) || matches_any(&host.exclude, device)
    }

    fn names_if_chosen<'a>(&self, port: &'a RdmaPort, host: &Host) -> Option<&'a PortNames> {
        if self.excludes(&port.device, host) { None } else { port.names.as_ref() }
    }

    /// Takes up every port that has a verbs device now.
    ///
    /// A device that begins to move while it is read shows no port. It has lost its verbs device by
    /// then (Linux 6.12, core/device.c, `rdma_dev_change_netns`), so another look tells.
    pub(super) fn look_up(&mut self, locations: &mut Locations) -> Result<()> {
        /// A pod has up to eight rails, which move one after another.
        const MOST_MOVES: usize = 16;
        self.read_ports(locations)?;
        for _ in 0..MOST_MOVES {
            if !locations.refresh() {
                break;
            }
            self.read_ports(locations)?;
        }
        Ok(())
    }

    fn read_ports(&mut self, locations: &Locations) -> Result<()> {
        let before = std::mem::take(&mut self.ports);
        self.out_of_reach.clear();
        for device in locations.devices() {
            let VerbsDevice { id, name, .. } = &device.verbs;
            let known = before.iter().filter(|port| port.id == *id && port.device == *name);
            match locations.root_of(device) {
                Ok(root) => self.ports.extend(ports_of(root, &device.verbs)),
                // It has not moved since it was read, or it would have another id.
                Err(_) if known.clone().next().is_some() => self.ports.extend(known.cloned()),
                Err(why) => self.out_of_reach.push((*id, why)),
            }
        }
        ensure!(
            self.ports.len() <= MAX_PORTS as usize,
            "this node has {} RDMA ports, and --rdma's limit is {MAX_PORTS}: use `rocemark exec`",
            self.ports.len()
        );
        Ok(())
    }

    pub(super) fn entry(
        &self,
        port: &RdmaPort,
        compiled: &Compiled<'_>,
        policy: &Policy,
        mode: Mode,
    ) -> PortEntry {
        let Some(names) = self.names_if_chosen(port, &policy.host) else {
            return PortEntry::default();
        };
        if port.misreads_tos(&policy.host) {
            return PortEntry { watch: watch::RECORD, ..PortEntry::default() };
        }
        // A NIC that trusts PCP takes the priority from the service level, which NCCL leaves at 0
        // (Linux 6.12, mlx5/qp.c, `mlx5_set_path`).
        let sets_priority = policy.host.trust == Trust::Pcp && mode != Mode::Observe;
        PortEntry {
            rules: compiled.rules_of_port(names),
            is_enforced: (!self.only_observes).into(),
            obeys_address_handles: port.obeys_address_handles.into(),
            watch: if self.only_observes { watch::JUDGE_AND_RECORD } else { watch::IGNORE },
            service_level: if sets_priority { policy.roce.priority } else { 0 },
            padding: 0,
        }
    }
}

impl RdmaPort {
    /// Such as "mlx5_0/1".
    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }

    /// Whether its interfaces are known to be others now.
    pub(super) fn is_renamed(&self, locations: &Locations) -> bool {
        let device = locations.devices().iter().find(|device| device.verbs.id == self.id);
        let root = device.and_then(|device| locations.root_of(device).ok());
        root.zip(self.names.as_ref()).is_some_and(|(root, names)| {
            inventory::port_names(root, &self.device, self.port) != *names
        })
    }

    fn misreads_tos(&self, host: &Host) -> bool {
        self.takes_tos_as_dscp && !matches_any(&host.takes_tos, &self.device)
    }
}

fn ports_of(root: &Root, VerbsDevice { id, name: device, .. }: &VerbsDevice) -> Vec<RdmaPort> {
    let base = format!("{DEVICES}/{device}");
    // iWARP is on Ethernet too, but its node type is "4: RNIC".
    let is_adapter = root.text(&format!("{base}/node_type")).as_deref() == Some("1: CA");
    let is_soft_roce = root.exists(&format!("{base}/parent"));
    let driver = root.link_name(&format!("{base}/device/driver")).unwrap_or_default();
    let obeys_address_handles = obeys_address_handles(&driver, is_soft_roce);
    let takes_tos_as_dscp = inventory::takes_tos_as_dscp(root, Driver::named(&driver));
    let port = |port| {
        let layer = root.text(&format!("{base}/ports/{port}/link_layer"));
        let is_roce = is_adapter && layer.as_deref() == Some("Ethernet");
        RdmaPort {
            device: device.clone(),
            id: *id,
            port,
            names: is_roce.then(|| inventory::port_names(root, device, port)),
            obeys_address_handles,
            takes_tos_as_dscp,
        }
    };
    root.list(&format!("{base}/ports"))
        .iter()
        .filter_map(|name| name.parse().ok())
        .map(port)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The texts are those of Linux 6.12, `node_type_show` and `link_layer_show`.
    #[test]
    fn only_roce_ports_are_covered() {
        let tree = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = tree.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        let devices = [
            ("mlx4_0", "1: CA", &["InfiniBand", "Ethernet"][..]),
            ("irdma0", "4: RNIC", &["Ethernet"]),
            ("efa_0", "7: unspecified", &["Unknown"]),
            ("mlx5_0", "1: CA", &[""]),
        ];
        for (at, (device, node_type, layers)) in devices.iter().enumerate() {
            write(format!("sys/class/infiniband_verbs/uverbs{at}/ibdev"), device);
            write(format!("sys/class/infiniband/{device}/node_type"), node_type);
            for (layer, port) in layers.iter().zip(1..) {
                write(format!("sys/class/infiniband/{device}/ports/{port}/link_layer"), layer);
            }
        }
        let mut settings = RdmaSettings::default();
        settings.look_up(&mut Locations::find(&Root::new(tree.path()).unwrap())).unwrap();
        let host = Host::default();
        let covered: Vec<&RdmaPort> = settings.covered(&host).map(|(port, _)| port).collect();
        assert_eq!((settings.ports.len(), covered.len()), (5, 1));
        assert_eq!((&*covered[0].name(), covered[0].obeys_address_handles), ("mlx4_0/2", false));
    }

    #[test]
    fn a_device_in_a_pod_is_covered_only_if_it_is_seen_to_be_roce() {
        let tree = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = tree.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let devices =
            [("run/netns/a", "Ethernet"), ("run/netns/b", "InfiniBand"), ("unseen", "Ethernet")];
        for (at, (pod, layer)) in devices.iter().enumerate() {
            let base = format!("{pod}/sys/class/infiniband/mlx5_{at}");
            write(format!("sys/class/infiniband_verbs/uverbs{at}/ibdev"), &format!("mlx5_{at}"));
            write(format!("{base}/node_type"), "1: CA");
            write(format!("{base}/ports/1/link_layer"), layer);
            write(format!("{base}/ports/1/gid_attrs/ndevs/0"), "net1");
        }
        let (mut settings, host) = (RdmaSettings::default(), Host::default());
        let mut look_up = || {
            settings.look_up(&mut Locations::find(&Root::new(tree.path()).unwrap())).unwrap();
            let covered = settings.covered(&host).map(|(_, names)| names.own.join(" "));
            let reasons = settings.out_of_reach.iter().map(|(_, why)| *why);
            (Vec::from_iter(covered), Vec::from_iter(reasons))
        };
        let expected = (vec!["mlx5_0 net1".into()], vec![OutOfReach::NotFound]);
        assert_eq!(look_up(), expected);
        // A command that cannot reach it must not take away what another has found.
        std::fs::rename(tree.path().join("run/netns/a"), tree.path().join("hidden")).unwrap();
        assert_eq!(look_up(), expected);
    }

    #[test]
    fn a_device_that_moves_while_it_is_read_is_read_again() {
        let tree = tempfile::tempdir().unwrap();
        let place = |namespace: &str, verbs: &str| {
            let base = tree.path().join(namespace).join("sys/class/infiniband/mlx5_0");
            let verbs = tree.path().join("sys/class/infiniband_verbs").join(verbs);
            std::fs::create_dir_all(base.join("ports/1")).unwrap();
            std::fs::create_dir_all(&verbs).unwrap();
            std::fs::write(verbs.join("ibdev"), "mlx5_0").unwrap();
            [base, verbs]
        };
        let on_host = place("", "uverbs0");
        let mut locations = Locations::find(&Root::new(tree.path()).unwrap());
        place("run/netns/a", "uverbs1");
        on_host.iter().for_each(|path| std::fs::remove_dir_all(path).unwrap());
        let mut settings = RdmaSettings::default();
        settings.look_up(&mut locations).unwrap();
        assert_eq!(Vec::from_iter(settings.ports.iter().map(RdmaPort::name)), ["mlx5_0/1"]);
    }

    #[test]
    fn a_driver_that_misreads_the_byte_is_recorded_and_never_written_to() {
        let port = RdmaPort {
            device: "bnxt_re0".into(),
            id: 1,
            port: 1,
            names: Some(PortNames::default()),
            obeys_address_handles: true,
            takes_tos_as_dscp: true,
        };
        let entry = |text| {
            let policy = Policy::parse(text, "the test").unwrap();
            let compiled = Compiled::new(&policy, |_| None);
            let entry = RdmaSettings::default().entry(&port, &compiled, &policy, Mode::Rewrite);
            (entry.is_enforced, entry.watch)
        };
        assert_eq!(entry(""), (0, watch::RECORD));
        assert_eq!(entry("[host]\ntakes_tos = 'bnxt_re*'"), (1, watch::IGNORE));
        assert_eq!(entry("[host]\nexclude = 'bnxt_re0'"), (0, watch::IGNORE));
    }
}
