//! What each driver calls its counters, and how it is set.

mod bnxt;
mod hns;
mod ionic;
mod irdma;
mod mlx5;
mod rxe;
mod standard;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Linux, Port};
use crate::Metric;

/// What it takes to set a driver's ports.
#[derive(Debug, PartialEq, Eq)]
pub struct Driver {
    /// How the names of its modules and of its RDMA devices start.
    pub names: &'static [&'static str],
    /// Its provider for libibverbs, and the newest ABI of the kernel's driver that rdma-core's own
    /// takes (rdma-core 65, `match_max_abi_version` in providers/).
    pub provider: Option<(&'static str, u32)>,
    /// A link's settings, in the order in which it takes them.
    pub order: &'static [Stage],
    pub congestion_control: CongestionControl,
    /// The parameters of that, by the names of their files.
    pub parameters: &'static [&'static str],
    /// The priority that its vendor's package gives CNPs, where that is not the usual one.
    pub cnp_priority: Option<u8>,
    /// Whether it may send a queue pair's packets in another class than was asked for.
    pub replaces_class: bool,
    /// Whether the kernel's list of queue pairs has their PSNs as they are now.
    pub lists_psns: bool,
    /// `None` if its queue pairs cannot have counters of their own.
    pub counter_sets: Option<CounterSets>,
    /// Whether a raw queue pair can get a copy of the port's frames.
    pub has_sniffer: bool,
    /// How old the port's counters can be that ethtool shows.
    pub port_counters_lag: Duration,
    pub datagrams: Datagrams,
    pub flow_labels: FlowLabels,
    /// Its RDMA module, where the kernel's own differs from the vendor's.
    pub module: Option<&'static str>,
    /// Until which Linux the kernel's own module gives the firmware a whole ToS byte as the DSCP.
    pub takes_tos_as_dscp_before: Option<Linux>,
    /// Whether the delay of its PFC settings is the cable's length in metres.
    pub has_cable_length: bool,
    /// The tool that sets its links, if dcbnl and ethtool cannot.
    pub own_tool: Option<&'static str>,
    /// How the host takes DCB over from the firmware, if not with `dcb dcbx`.
    pub host_dcbx: Option<&'static str>,
}

/// How a driver counts for chosen queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterSets {
    /// The counters that a set counts only if they are on when it is bound.
    pub optional: &'static [&'static str],
    /// One of those that a driver has from the version on in which its sets count CE marks.
    pub sign_of_ecn: Option<&'static str>,
    /// The counters that a set lists, and leaves at 0.
    pub never_filled: &'static [&'static str],
    /// The port's counters that tell whether it is marked, and how busy it is.
    pub watched: &'static [&'static str],
    /// Whether a set's packets and bytes leave out its CE marks and CNPs.
    pub counts_marks_apart: bool,
    /// The counter of a set that any RDMA write to its queue pair moves, if one is known to.
    pub writes_received: Option<&'static str>,
}

/// How a NIC chooses the UDP source port of a UD packet. Probes carry it by its position here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Datagrams {
    ByFlowLabel,
    ByQueuePair,
    Unknown,
    /// All have the same, and so take one path.
    OnePort {
        clears_ecn: bool,
    },
}

/// Whether a connection's flow label chooses its UDP source port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowLabels {
    Choose,
    ChooseSince(Linux),
    Ignored,
    Unknown,
}

impl FlowLabels {
    /// Since when irdma (69e609ba9662), hns (93f8df548187) and Soft-RoCE (104f062fd1b9) call
    /// `rdma_get_udp_sport`.
    const GET_UDP_SPORT: Self = Self::ChooseSince(Linux(5, 17));

    pub fn choose_port(self, linux: Option<Linux>) -> bool {
        match self {
            Self::Choose => true,
            Self::ChooseSince(first) => linux >= Some(first),
            Self::Ignored | Self::Unknown => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Give RoCE and CNPs a traffic class each, on a port that has no ETS yet.
    FirstEts,
    /// The priorities of the DSCPs.
    Classification,
    /// Give back the bandwidth that the first DSCP entry takes away.
    SharesAfterDscp,
    /// Link pause off, and PFC on.
    FlowControl,
}

/// Where DCQCN is switched on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CongestionControl {
    /// Under the interface's `ecn/` with OFED, or in `cc_params` in debugfs.
    Mlx5,
    /// In the device's `cc/` in configfs.
    Bnxt,
    /// Nowhere in the kernel's own driver, which leaves it off.
    Irdma,
    /// With [`Driver::own_tool`].
    OwnTool,
    /// It has none.
    Absent,
}

impl Driver {
    pub const ALL: &[&Self] =
        &[&mlx5::DRIVER, &bnxt::DRIVER, &irdma::DRIVER, &ionic::DRIVER, &hns::DRIVER, &rxe::DRIVER];

    /// What is assumed of any other. A file that it lacks is reported as such.
    pub const OTHER: Self = Self {
        names: &[],
        provider: None,
        order: &[Stage::Classification, Stage::FlowControl],
        congestion_control: CongestionControl::Mlx5,
        parameters: &[],
        cnp_priority: None,
        replaces_class: false,
        lists_psns: false,
        counter_sets: None,
        has_sniffer: false,
        port_counters_lag: Duration::ZERO,
        datagrams: Datagrams::Unknown,
        flow_labels: FlowLabels::Unknown,
        module: None,
        takes_tos_as_dscp_before: None,
        has_cable_length: false,
        own_tool: None,
        host_dcbx: None,
    };

    pub fn of(port: &Port) -> &'static Self {
        if port.is_software() {
            return &rxe::DRIVER;
        }
        Self::named(port.driver.as_deref().unwrap_or(&port.device))
    }

    /// By the name of a module or of an RDMA device.
    pub fn named(name: &str) -> &'static Self {
        let is_its = |driver: &&Self| driver.names.iter().any(|start| name.starts_with(start));
        Self::ALL.iter().copied().find(is_its).unwrap_or(&Self::OTHER)
    }
}

/// A metric, and the counters whose sum it is. `#` stands for the priority.
pub type Table = &'static [(Metric, &'static [&'static str])];

/// Whose counter it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// The RDMA device.
    Device,
    /// Its interface, through ethtool.
    Netdev,
}

/// Of the entries for one metric, the first that a port has counts.
pub const TABLES: &[(Holder, Table)] = &[
    (Holder::Device, mlx5::DEVICE),
    (Holder::Device, bnxt::DEVICE),
    (Holder::Device, irdma::DEVICE),
    (Holder::Device, ionic::DEVICE),
    (Holder::Device, rxe::DEVICE),
    (Holder::Netdev, mlx5::NETDEV),
    (Holder::Netdev, bnxt::NETDEV),
    (Holder::Netdev, irdma::NETDEV),
    (Holder::Netdev, ionic::NETDEV),
    (Holder::Netdev, standard::NETDEV),
    (Holder::Device, standard::DEVICE),
    (Holder::Device, mlx5::OPTIONAL),
];
