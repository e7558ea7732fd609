//! A NIC's PCIe link, and its way to the GPUs.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use roce_model::host::{GpuDirect, GpuPath, Pcie, PcieControl};

use crate::Root;

const FUNCTIONS: &str = "/sys/bus/pci/devices";
const NVIDIA: &str = "0x10de";
const AMD: &str = "0x1002";
/// Display controllers, and the accelerators that AMD's Instinct counts as.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

// Linux 6.12, include/uapi/linux/pci_regs.h.
const PCI_CAPABILITY_LIST: u32 = 0x34;
const PCI_CAP_ID_EXP: u32 = 0x10;
const PCI_EXP_DEVCTL: u32 = 0x08;
const PCI_EXP_DEVCTL_RELAX_EN: u32 = 0x0010;
const PCI_EXP_DEVCTL_READRQ: u32 = 0x7000;
const PCI_STD_HEADER_SIZEOF: u32 = 64;
const PCI_CFG_SPACE_SIZE: u32 = 256;
const PCI_EXT_CAP_ID_ACS: u32 = 0x0d;
const PCI_ACS_RR: u32 = 0x04;
const PCI_ACS_CR: u32 = 0x08;
/// As in `pci_find_next_ext_capability`, so that a loop in the list ends.
const MOST_CAPABILITIES: usize = 480;

/// Linux 6.12, drivers/pci/pci-sysfs.c. A VF has no lanes, and the speed "Unknown".
pub fn link(root: &Root, base: &str) -> Option<Pcie> {
    let lanes = |file| root.number(&format!("{base}/device/{file}")).filter(|lanes| *lanes > 0);
    let speed = |file| root.text(&format!("{base}/device/{file}"))?.split(' ').next()?.parse().ok();
    Some(Pcie {
        lanes: lanes("current_link_width")?,
        most_lanes: lanes("max_link_width")?,
        speed: speed("current_link_speed")?,
        highest_speed: speed("max_link_speed")?,
        bus: root.link_name(&format!("{base}/device")).as_deref().and_then(bus_of),
        control: Some(device_control(root, base).map_or_else(PcieControl::default, |word| {
            PcieControl {
                max_read_request: Some(128 << ((word & PCI_EXP_DEVCTL_READRQ) >> 12)),
                has_relaxed_ordering: Some(word & PCI_EXP_DEVCTL_RELAX_EN != 0),
            }
        })),
    })
}

/// A function's configuration space. Only root can read past its first 64 bytes.
struct Config(File);

impl Config {
    fn open(root: &Root, function: &str) -> Option<Self> {
        let path = root.path(&format!("{function}/config"));
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok().map(Self)
    }

    /// A function that has fallen off the bus reads as all ones.
    fn word(&self, offset: u32) -> Option<u32> {
        let mut bytes = [0; 4];
        self.0.read_exact_at(&mut bytes, offset.into()).ok()?;
        Some(u32::from_le_bytes(bytes)).filter(|word| *word != u32::MAX)
    }
}

fn device_control(root: &Root, base: &str) -> Option<u32> {
    let config = Config::open(root, &format!("{base}/device"))?;
    let mut offset = config.word(PCI_CAPABILITY_LIST)? & 0xfc;
    for _ in 0..MOST_CAPABILITIES {
        if offset < PCI_STD_HEADER_SIZEOF {
            break;
        }
        let header = config.word(offset)?;
        if header & 0xff == PCI_CAP_ID_EXP {
            return config.word(offset + PCI_EXP_DEVCTL);
        }
        offset = header >> 8 & 0xfc;
    }
    None
}

/// From "0000:08:00.1".
fn bus_of(address: &str) -> Option<(u32, u8)> {
    let mut parts = address.split(':');
    let domain = u32::from_str_radix(parts.next()?, 16).ok()?;
    Some((domain, u8::from_str_radix(parts.next()?, 16).ok()?))
}

pub struct Gpus<'a> {
    root: &'a Root,
    /// The bridges above each, from the root port down.
    branches: Vec<Vec<String>>,
    has_nvidia: bool,
}

impl<'a> Gpus<'a> {
    pub fn find(root: &'a Root) -> Self {
        let mut gpus = Self { root, branches: Vec::new(), has_nvidia: false };
        for address in root.list(FUNCTIONS) {
            let function = format!("{FUNCTIONS}/{address}");
            let class = root.text(&format!("{function}/class")).unwrap_or_default();
            if !GPU_CLASSES.iter().any(|start| class.starts_with(start)) {
                continue;
            }
            let vendor = root.text(&format!("{function}/vendor")).unwrap_or_default();
            if [NVIDIA, AMD].contains(&vendor.as_str()) {
                gpus.has_nvidia |= vendor == NVIDIA;
                gpus.branches.push(bridges_above(root, &function));
            }
        }
        gpus
    }

    /// `device` is a link to a NIC's function. Between two root ports all goes through the CPU.
    pub fn path_from(&self, device: &str) -> Option<GpuPath> {
        let redirects =
            |bridge: &str| Some(acs_control(self.root, bridge)? & (PCI_ACS_RR | PCI_ACS_CR) != 0);
        GpuPath::between(&bridges_above(self.root, device), &self.branches, redirects)
    }

    /// The files are those that NCCL 2.27 looks for (src/transport/net_ib.cc,
    /// `ibGdrSupportInitOnce`).
    pub fn direct_access(&self) -> Option<GpuDirect> {
        const PEER_MEMORY: [&str; 3] = [
            "/sys/kernel/mm/memory_peers/nv_mem/version",
            "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
            "/sys/module/nvidia_peermem/version",
        ];
        if !self.has_nvidia {
            return None;
        }
        if PEER_MEMORY.iter().any(|file| self.root.exists(file)) {
            return Some(GpuDirect::PeerMemory);
        }
        Some(match self.root.text("/proc/driver/nvidia/version") {
            Some(version) if version.contains("Open Kernel Module") => self.dma_buf(),
            Some(_) => GpuDirect::Missing,
            None => GpuDirect::Unknown,
        })
    }

    /// RDMA has taken DMA-BUF since Linux 5.12, and older vendor kernels may have it too.
    fn dma_buf(&self) -> GpuDirect {
        let release = self.root.text("/proc/sys/kernel/osrelease").unwrap_or_default();
        let version: Vec<u32> =
            release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        if version.is_empty() || version[..] >= [5, 12][..] {
            GpuDirect::DmaBuf
        } else {
            GpuDirect::Unknown
        }
    }
}

/// sysfs nests a function's directory in those of its bridges.
fn bridges_above(root: &Root, function: &str) -> Vec<String> {
    let path = root.path(function).canonicalize().unwrap_or_default();
    let names = path.parent().into_iter().flatten().filter_map(|name| name.to_str());
    names.filter(|name| bus_of(name).is_some()).map(String::from).collect()
}

/// 0 for a bridge without ACS.
fn acs_control(root: &Root, bridge: &str) -> Option<u32> {
    let config = Config::open(root, &format!("{FUNCTIONS}/{bridge}"))?;
    let mut offset = PCI_CFG_SPACE_SIZE;
    for _ in 0..MOST_CAPABILITIES {
        let header = config.word(offset)?;
        if header & 0xffff == PCI_EXT_CAP_ID_ACS {
            return Some(config.word(offset + 4)? >> 16);
        }
        offset = header >> 20 & 0xffc;
        if offset < PCI_CFG_SPACE_SIZE {
            return Some(0);
        }
    }
    None
}
