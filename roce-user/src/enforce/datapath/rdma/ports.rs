//! Which RDMA ports the probe may act on.

use anyhow::{Result, ensure};
use roce_common::verbs::maps::{MAX_PORTS, PortEntry};
use roce_model::policy::{Compiled, PortNames, matches_any};
use serde::{Deserialize, Serialize};

use crate::sources::host::inventory;
use crate::sys::nldev::DEVICES;
use crate::sys::{Root, uverbs};

/// The bus drivers whose library sends datagrams by the kernel's address handle. mlx5's and hns's
/// build their own from the caller's structure (rdma-core 65, `create_ah` of each provider).
const OBEY_ADDRESS_HANDLES: [&str; 5] = ["bnxt_en", "i40e", "ice", "idpf", "ionic"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaSettings {
    /// Patterns of devices to leave alone, besides the policy's.
    pub excluded: Vec<String>,
    pub ports: Vec<RdmaPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    pub device: String,
    /// See [`roce_common::verbs::maps::PortKey`].
    pub id: u64,
    pub port: u32,
    /// `None` if it is not RoCE.
    pub names: Option<PortNames>,
    pub obeys_address_handles: bool,
}

impl RdmaSettings {
    /// The ports to act on, with their names. `also_excluded` is the policy's list.
    pub fn covered<'a>(
        &'a self,
        also_excluded: &'a [String],
    ) -> impl Iterator<Item = (&'a RdmaPort, &'a PortNames)> {
        self.ports
            .iter()
            .filter_map(|port| Some((port, self.names_if_covered(port, also_excluded)?)))
    }

    pub fn excludes(&self, device: &str, also_excluded: &[String]) -> bool {
        matches_any(&self.excluded, device) || matches_any(also_excluded, device)
    }

    fn names_if_covered<'a>(
        &self,
        port: &'a RdmaPort,
        also_excluded: &[String],
    ) -> Option<&'a PortNames> {
        if self.excludes(&port.device, also_excluded) { None } else { port.names.as_ref() }
    }

    pub(super) fn entry(
        &self,
        port: &RdmaPort,
        compiled: &Compiled<'_>,
        also_excluded: &[String],
    ) -> PortEntry {
        let Some(names) = self.names_if_covered(port, also_excluded) else {
            return PortEntry::default();
        };
        PortEntry {
            rules: compiled.rules_of_port(names),
            is_covered: 1,
            obeys_address_handles: port.obeys_address_handles.into(),
        }
    }
}

impl RdmaPort {
    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }
}

/// Every port that has a verbs device now.
pub(super) fn find(root: &Root) -> Result<Vec<RdmaPort>> {
    let mut ports = Vec::new();
    for uverbs::Device { id, name: device } in uverbs::devices(root) {
        let base = format!("{DEVICES}/{device}");
        // iWARP is on Ethernet too, but its node type is "4: RNIC".
        let is_adapter = root.text(&format!("{base}/node_type")).as_deref() == Some("1: CA");
        let is_soft_roce = root.exists(&format!("{base}/parent"));
        let driver = root.link_name(&format!("{base}/device/driver")).unwrap_or_default();
        let obeys_address_handles = is_soft_roce || OBEY_ADDRESS_HANDLES.contains(&&*driver);
        for port in root.list(&format!("{base}/ports")).iter().filter_map(|name| name.parse().ok())
        {
            let layer = root.text(&format!("{base}/ports/{port}/link_layer"));
            let is_roce = is_adapter && layer.as_deref() == Some("Ethernet");
            let names = is_roce.then(|| inventory::port_names(root, &device, port));
            ports.push(RdmaPort { device: device.clone(), id, port, names, obeys_address_handles });
        }
    }
    ensure!(
        ports.len() <= MAX_PORTS as usize,
        "this node has {} RDMA ports, and --rdma's limit is {MAX_PORTS}: use `rocemark exec`",
        ports.len()
    );
    Ok(ports)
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
        let ports = find(&Root::new(tree.path()).unwrap()).unwrap();
        let settings = RdmaSettings { excluded: Vec::new(), ports };
        let covered: Vec<&RdmaPort> = settings.covered(&[]).map(|(port, _)| port).collect();
        assert_eq!((settings.ports.len(), covered.len()), (5, 1));
        assert_eq!((&*covered[0].name(), covered[0].obeys_address_handles), ("mlx4_0/2", false));
    }
}
