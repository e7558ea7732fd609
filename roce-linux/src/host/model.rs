//! What a vendor calls a NIC, and which driver it has.

use roce_model::host::{Driver, Port};

use crate::Root;

const NVIDIA_NETWORKING: u16 = 0x15b3;
const BROADCOM: u16 = 0x14e4;
const INTEL: u16 = 0x8086;
const PENSANDO: u16 = 0x1dd8;

/// From the drivers' tables of PCI ids (Linux 6.12: `mlx5_core_pci_table`, `bnxt_pci_tbl` and
/// ice_devids.h). Many hosts and images have no pci.ids, or one that is older than their NICs.
const MODELS: [(u16, &[u16], &str); 21] = [
    (NVIDIA_NETWORKING, &[0x1013, 0x1014], "ConnectX-4"),
    (NVIDIA_NETWORKING, &[0x1015, 0x1016], "ConnectX-4 Lx"),
    (NVIDIA_NETWORKING, &[0x1017, 0x1018], "ConnectX-5"),
    (NVIDIA_NETWORKING, &[0x1019, 0x101a], "ConnectX-5 Ex"),
    (NVIDIA_NETWORKING, &[0x101b, 0x101c], "ConnectX-6"),
    (NVIDIA_NETWORKING, &[0x101d], "ConnectX-6 Dx"),
    (NVIDIA_NETWORKING, &[0x101e], "ConnectX VF"),
    (NVIDIA_NETWORKING, &[0x101f], "ConnectX-6 Lx"),
    (NVIDIA_NETWORKING, &[0x1021], "ConnectX-7"),
    (NVIDIA_NETWORKING, &[0x1023], "ConnectX-8"),
    (NVIDIA_NETWORKING, &[0x1025], "ConnectX-9"),
    (NVIDIA_NETWORKING, &[0xa2d6], "BlueField-2"),
    (NVIDIA_NETWORKING, &[0xa2dc], "BlueField-3"),
    (NVIDIA_NETWORKING, &[0xa2df], "BlueField-4"),
    (BROADCOM, &[0x16d7], "BCM57414"),
    (BROADCOM, &[0x1750], "BCM57508"),
    (BROADCOM, &[0x1751], "BCM57504"),
    (BROADCOM, &[0x1760], "BCM57608"),
    (INTEL, &[0x1591, 0x1592, 0x1593], "E810-C"),
    (INTEL, &[0x1599, 0x159a, 0x159b], "E810-XXV"),
    (PENSANDO, &[0x1002, 0x1003], "Pensando DSC"),
];

/// `base` is the RDMA device's directory. A NIC that has no name here goes by its PCI id.
pub(super) fn of(root: &Root, base: &str, port: &Port) -> Option<String> {
    if port.is_software() {
        return Some("software".into());
    }
    let id = |file: &str| {
        let text = root.text(&format!("{base}/device/{file}"))?;
        u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
    };
    // mlx5 prints its PCI id as "MT%d", also for a subfunction (Linux 6.12, `hca_type_show`).
    let of_type = || {
        let text = root.text(&format!("{base}/hca_type"))?;
        Some((NVIDIA_NETWORKING, text.strip_prefix("MT")?.parse().ok()?))
    };
    let (vendor, device) = id("vendor").zip(id("device")).or_else(of_type)?;
    let known = MODELS.iter().find(|(own, ids, _)| *own == vendor && ids.contains(&device));
    Some(
        known.map_or_else(|| format!("PCI {vendor:04x}:{device:04x}"), |(.., name)| (*name).into()),
    )
}

/// Only a vendor's own module has a version. The kernel's go by its release.
pub(super) fn driver_version(root: &Root, port: &Port) -> Option<String> {
    let modules = Driver::of(port).module.into_iter().chain(port.driver.as_deref());
    let mut versions = modules.filter_map(|name| root.text(&format!("/sys/module/{name}/version")));
    versions.find(|version| !version.is_empty())
}
