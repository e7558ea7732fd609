//! A host's RoCE state. It is also the format that `rocemark snapshot` stores.
//!
//! `None` always means "could not be read", never "off" or zero.

mod limits;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Write};
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use self::limits::{MAX_CLASS_RULES, MAX_LINKS, at_most};
use super::{Neighbour, Netdev, Raw};
use crate::policy::{Tos, matches_any};

/// What Ethernet's payload holds besides RoCE's: IPv6, UDP, transport headers and ICRC.
const ROCE_OVERHEAD: u32 = 96;

/// One host's settings and counters at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "snapshot", default)]
pub struct Snapshot {
    pub version: u32,
    pub host: Option<String>,
    /// Seconds since the epoch.
    pub time: u64,
    /// And the microseconds after that at which the counters were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub microseconds: Option<u64>,
    pub kernel: Kernel,
    pub tcp: Tcp,
    /// Whether RDMA devices can be moved into network namespaces, out of the host's sight.
    pub exclusive_namespaces: Option<bool>,
    #[serde(deserialize_with = "limits::ports")]
    pub ports: Vec<Port>,
    /// `None` on a host without NVIDIA GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpudirect: Option<GpuDirect>,
    /// A command that is about some of its ports has left the others out.
    #[serde(skip)]
    pub lacks_ports: bool,
}

/// What lets a NIC reach a GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuDirect {
    PeerMemory,
    /// NVIDIA's open kernel module offers it without a further one.
    DmaBuf,
    Missing,
    /// The GPUs' driver is not in view.
    Unknown,
}

/// The kernel's release, and whether it can run the BPF programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub release: Option<String>,
    /// Whether its verifier took the datapath's programs, and if not, why.
    pub runs_datapath: Option<bool>,
    pub refusal: Option<String>,
}

/// The sysctls for ECN in TCP, now and at boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tcp {
    pub ecn: Option<u8>,
    pub ecn_fallback: Option<u8>,
    /// For each of the two sysctls that a file sets at boot: the value and that file.
    pub at_boot: Option<BTreeMap<String, (u8, String)>>,
}

/// One port of an RDMA device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    pub device: String,
    pub port: u32,
    pub link_layer: Option<String>,
    pub state: Option<String>,
    pub rate: Option<String>,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    /// Such as "ConnectX-7".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// NVIDIA's PSID, by which its firmware is chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub board_id: Option<String>,
    /// That of a vendor's module. The kernel's own has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    /// "pf", "vf" or "software".
    pub function: Option<String>,
    /// A VF's physical function: its RDMA device, or else its PCI address.
    pub pf: Option<String>,
    pub netdev: Option<String>,
    pub mtu: Option<u32>,
    pub is_bond: bool,
    /// The netdev itself, or the members of its bond.
    #[serde(deserialize_with = "at_most::<MAX_LINKS, _, _>")]
    pub links: Vec<Netdev>,
    pub vlans: Option<Vec<Vlan>>,
    pub gids: Option<Vec<Gid>>,
    pub default_roce_tos: Option<Tos>,
    /// The version of RoCE that RDMA CM connects with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_roce_version: Option<u8>,
    /// `None` where the driver has no device-wide class.
    pub forced_class: Option<ForcedClass>,
    pub counters: Raw,
    /// Then it stands for the uplink of an eSwitch, whose other ports are left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_switchdev: bool,
    /// iWARP is on Ethernet too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_iwarp: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie: Option<Pcie>,
    /// The IPv4 subnets that the main routing table has its interfaces on.
    #[serde(
        deserialize_with = "at_most::<MAX_LINKS, _, _>",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub subnets: Vec<Subnet>,
    /// `None` unless it shares a PCIe switch with a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_path: Option<GpuPath>,
    /// Whether its RDMA module is the kernel's own, where that matters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_inbox: Option<bool>,
    /// See [`super::Driver::takes_tos_as_dscp_before`], and [`Self::misreads_tos`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_tos_as_dscp: bool,
    /// A VF that waits on the host for a pod, with its interface not set up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_spare: bool,
    /// Then its interfaces' names mean nothing on the host.
    #[serde(skip)]
    pub is_in_pod: bool,
    /// RoCE's MTU, where that of the interface is not known.
    #[serde(skip)]
    pub active_mtu: Option<u32>,
    /// Whether `gids` may be only a part of the table.
    #[serde(skip)]
    pub has_more_gids: bool,
}

/// The way through PCIe switches from a NIC to its nearest GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuPath {
    /// The bridges on it whose ACS sends its traffic up to the CPU.
    pub redirecting: Option<Vec<String>>,
}

/// The link between a NIC and its host, as it is and as the NIC could have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pcie {
    pub lanes: u8,
    pub most_lanes: u8,
    /// In GT/s.
    pub speed: f32,
    pub highest_speed: f32,
    /// The PCI domain and bus, which the ports of one card share.
    pub bus: Option<(u32, u8)>,
    /// `None` where it was not asked for, as in pasted text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<PcieControl>,
}

/// From a NIC's Device Control register, which only root can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PcieControl {
    /// In bytes.
    pub max_read_request: Option<u16>,
    pub has_relaxed_ordering: Option<bool>,
}

/// An IP subnet that a port's interface is in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnet {
    pub address: Ipv4Addr,
    pub length: u8,
    /// Whether ARP on its interface keeps to that interface's own addresses.
    pub has_strict_arp: Option<bool>,
    /// `None` where it was not asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverse_path: Option<ReversePath>,
}

/// What `rp_filter` does with a neighbour's packets, and so with its ARP requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReversePath {
    /// It is off, or loose.
    Accepts,
    /// It is strict, and the route back leaves by this interface.
    StrictAndRouted,
    /// It is strict, and the route back leaves by another.
    StrictAndMisrouted,
    /// It is strict, and the routes are out of view.
    Strict,
    Unknown,
}

/// A VLAN on a port's interface, with its egress priority map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vlan {
    pub name: String,
    /// Socket priority and PCP.
    pub egress: Vec<(u32, u8)>,
}

/// An entry of a port's GID table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u32,
    pub address: IpAddr,
    pub roce_version: Option<u8>,
    pub netdev: Option<String>,
}

/// The device-wide traffic class, which overrides that of each queue pair.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForcedClass {
    pub tos: Option<Tos>,
    /// Rules by address, which the global value beats.
    #[serde(deserialize_with = "at_most::<MAX_CLASS_RULES, _, _>")]
    pub rules: Vec<String>,
}

impl Snapshot {
    pub const VERSION: u32 = 1;

    /// Reads a stored snapshot of this format or an earlier one. `name` is its file's.
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let snapshot = serde_json::from_str::<Self>(text).map_err(|error| briefly(&error));
        // A later format may not even parse, and its version is the better message.
        let version = match &snapshot {
            Ok(snapshot) => Some(snapshot.version),
            Err(_) => serde_json::from_str(text).ok().map(|head: Head| head.version),
        };
        match version {
            Some(0) => bail!("{name} is not a snapshot: make one with `rocemark snapshot`"),
            Some(version) if version > Self::VERSION => bail!(
                "{name} has snapshot format {version}, and this rocemark knows {}: upgrade it",
                Self::VERSION
            ),
            _ => {}
        }
        let snapshot = snapshot.with_context(|| {
            format!("{name} is not a whole snapshot (make a new one with `rocemark snapshot`)")
        })?;
        limits::require_short_names(&snapshot).with_context(|| name.to_owned())?;
        Ok(snapshot)
    }

    /// When its counters were read, in seconds since the epoch.
    pub fn seconds(&self) -> f64 {
        self.time as f64 + self.microseconds.unwrap_or(0) as f64 / 1e6
    }

    pub fn roce_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| port.is_roce())
    }
}

/// serde quotes a string of the wrong type in full, however long it is.
fn briefly(error: &serde_json::Error) -> Error {
    let mut start = [0; 300];
    let mut buffer = Cursor::new(&mut start[..]);
    let is_whole = write!(buffer, "{error}").is_ok();
    let length = buffer.position() as usize;
    let start = String::from_utf8_lossy(&start[..length]);
    if is_whole {
        anyhow!("{start}")
    } else {
        anyhow!("{start}... at line {} column {}", error.line(), error.column())
    }
}

impl GpuDirect {
    /// `None` if it is not known.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::PeerMemory => Some("nvidia_peermem"),
            Self::DmaBuf => Some("DMA-BUF"),
            Self::Missing => Some("missing"),
            Self::Unknown => None,
        }
    }
}

impl GpuPath {
    /// `nic` and each of `gpus` are the bridges above it, from the root port down. Between two root
    /// ports all goes through the CPU, and there is no such way.
    pub fn between(
        nic: &[String],
        gpus: &[Vec<String>],
        redirects: impl Fn(&str) -> Option<bool>,
    ) -> Option<Self> {
        let shared = |gpu: &Vec<String>| nic.iter().zip(gpu).take_while(|(a, b)| a == b).count();
        let nearest = gpus.iter().map(shared).max().filter(|shared| *shared > 0)?;
        let to_gpus =
            gpus.iter().filter(|gpu| shared(gpu) == nearest).flat_map(|it| &it[nearest..]);
        let bridges: BTreeSet<&String> = nic[nearest..].iter().chain(to_gpus).collect();
        let known = bridges.into_iter().map(|it| Some(redirects(it)?.then(|| it.clone())));
        let known: Option<Vec<Option<String>>> = known.collect();
        Some(Self { redirecting: known.map(|all| all.into_iter().flatten().collect()) })
    }
}

impl Tcp {
    pub const ECN: &str = "tcp_ecn";
    pub const ECN_FALLBACK: &str = "tcp_ecn_fallback";
    /// The kernel's: it accepts ECN, and does not ask for it.
    pub const DEFAULT_ECN: u8 = 2;

    pub fn file(sysctl: &str) -> String {
        format!("/proc/sys/net/ipv4/{sysctl}")
    }
}

impl Port {
    /// Two values of `state`, which has the kernel's names.
    pub const ACTIVE: &str = "ACTIVE";
    pub const DOWN: &str = "DOWN";

    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }

    pub fn is_roce(&self) -> bool {
        let layer = self.link_layer.as_deref();
        !self.is_iwarp && layer.is_none_or(|layer| layer.eq_ignore_ascii_case("ethernet"))
    }

    /// Whether it can carry traffic. `None` if its state is unknown.
    pub fn is_active(&self) -> Option<bool> {
        self.state.as_ref().map(|state| state == Self::ACTIVE)
    }

    /// Whether it is known to have no link. A port can also be on its way from here to active.
    pub fn is_down(&self) -> bool {
        self.state.as_deref() == Some(Self::DOWN)
    }

    /// From the like of "400 Gb/sec (4X NDR)". A port that is down shows some rate too.
    pub fn gigabits(&self) -> Option<f32> {
        if self.is_active() != Some(true) {
            return None;
        }
        self.rate.as_ref()?.split(' ').next()?.parse().ok()
    }

    /// The same, but none for Soft-RoCE, whose rate is made up.
    pub fn hardware_gigabits(&self) -> Option<f32> {
        if self.is_software() { None } else { self.gigabits() }
    }

    /// Zero for a port that is down. A VF or Soft-RoCE has no link of its own.
    pub fn megabits(&self) -> Option<u64> {
        if self.is_down() {
            return Some(0);
        }
        if self.is_software() || self.is_vf() {
            return None;
        }
        Some((self.gigabits()? * 1000.0) as u64)
    }

    /// That of its one link. A bond's counters are those of all its members, and a VF has only a
    /// part of its link's.
    pub fn neighbour(&self) -> Option<&Neighbour> {
        match &self.links[..] {
            [link] if !self.is_vf() => link.neighbour.as_ref(),
            _ => None,
        }
    }

    /// Whether the NIC chooses a bond's member for each queue pair, and not the kernel.
    pub fn spreads_over_a_bond(&self) -> bool {
        self.links.len() > 1 && !self.is_software()
    }

    pub fn is_software(&self) -> bool {
        self.function.as_deref() == Some("software")
    }

    pub fn is_vf(&self) -> bool {
        self.function.as_deref() == Some("vf")
    }

    /// The largest RoCE payload that fits the netdev's MTU.
    pub fn roce_mtu(&self) -> Option<u32> {
        let Some(mtu) = self.mtu else { return self.active_mtu };
        let room = mtu.saturating_sub(ROCE_OVERHEAD);
        [4096, 2048, 1024, 512, 256].into_iter().find(|size| *size <= room)
    }

    /// The entry that a job should use: RoCE v2 and routable, IPv4 first.
    pub fn best_gid(&self) -> Option<&Gid> {
        let usable = self
            .gids
            .iter()
            .flatten()
            .filter(|gid| gid.roce_version == Some(2) && !gid.is_link_local());
        usable.min_by_key(|gid| (gid.address.is_ipv6(), gid.index))
    }

    /// Whether no ToS byte is known to give the class that it names. `takes_tos` is the policy's.
    pub fn misreads_tos(&self, takes_tos: &[String]) -> bool {
        self.takes_tos_as_dscp && !matches_any(takes_tos, &self.device)
    }

    pub fn forced_tos(&self) -> Option<Tos> {
        self.forced_class.as_ref()?.tos
    }

    pub fn link_names(&self) -> impl Iterator<Item = &str> {
        self.links.iter().map(|link| link.name.as_str())
    }

    /// Every interface that its packets can be seen on.
    pub fn interfaces(&self) -> impl Iterator<Item = &str> {
        let upper = self.gids.iter().flatten().filter_map(|gid| gid.netdev.as_deref());
        self.netdev.as_deref().into_iter().chain(self.link_names()).chain(upper)
    }

    /// What `--interface` can call it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.interfaces().chain([self.device.as_str()])
    }

    pub fn default_tos_file(&self) -> String {
        format!("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_tos", self.device, self.port)
    }

    pub fn default_mode_file(&self) -> String {
        format!("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_mode", self.device, self.port)
    }

    /// Where Broadcom's driver has the settings of DCQCN.
    pub fn bnxt_cc_directory(&self) -> String {
        format!("/sys/kernel/config/bnxt_re/{}/ports/{}/cc", self.device, self.port)
    }

    pub fn forced_class_file(&self) -> String {
        format!("/sys/class/infiniband/{}/tc/{}/traffic_class", self.device, self.port)
    }
}

impl Gid {
    pub fn is_link_local(&self) -> bool {
        matches!(self.address, IpAddr::V6(address) if address.is_unicast_link_local())
    }
}

impl ForcedClass {
    pub fn parse(text: &str) -> Self {
        let global = |line: &str| {
            let value = line.trim_start_matches("Global ").trim_start_matches("tclass=");
            value.parse::<i32>().ok().map(|value| u8::try_from(value).ok().map(Tos))
        };
        let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
        Self {
            tos: lines().find_map(global).flatten(),
            rules: lines().filter(|line| global(line).is_none()).map(String::from).collect(),
        }
    }
}
