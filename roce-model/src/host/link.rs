//! The settings of one physical link. `None` means "could not be read".

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::wanted::Role;
use crate::flows::{Application, Ets, Pfc};
use crate::policy::{Dscp, Policy, Trust};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Netdev {
    pub name: String,
    pub mtu: Option<u32>,
    pub dcb: Option<Dcb>,
    /// Whether link pause is on in either direction.
    pub link_pause: Option<bool>,
    pub dcqcn: Option<Dcqcn>,
    pub cnp_dscp: Option<Dscp>,
    pub cnp_priority: Option<u8>,
    /// The files that those two come from.
    pub cnp_files: Option<[String; 2]>,
    /// By the names in [`super::Driver::parameters`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dcqcn_parameters: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neighbour: Option<Neighbour>,
    /// `None` where it was not asked for, as for a VF.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fec: Option<Fec>,
    /// It is a member of a bond that has taken it out of service.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_down_in_bond: bool,
    /// The speed of a bond's member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_mbps: Option<u32>,
}

/// The forward error correction that a link uses now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fec {
    Off,
    BaseR,
    ReedSolomon,
    LowLatencyReedSolomon,
    Unknown,
}

impl Fec {
    /// As ethtool has it. `None` if it is not known.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Off => Some("Off"),
            Self::BaseR => Some("BaseR"),
            Self::ReedSolomon => Some("RS"),
            Self::LowLatencyReedSolomon => Some("LLRS"),
            Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dcb {
    /// The kernel's `DCB_CAP_DCBX_` flags.
    pub dcbx: Option<u8>,
    pub pfc: Option<u8>,
    pub ets: Option<Ets>,
    pub applications: Vec<Application>,
    pub peer_pfc: Option<Pfc>,
    pub peer_ets: Option<Ets>,
    pub peer_applications: Vec<Application>,
    /// See [`super::Driver::has_cable_length`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pfc_delay: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffers: Option<Buffers>,
    /// The most that each traffic class may send, in kb/s. Zero is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rates: Option<[u64; 8]>,
}

/// A port's receive buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buffers {
    /// The buffer of each priority.
    pub of_priority: [u8; 8],
    pub bytes: [u32; 8],
}

/// The other end of a link, as it names itself in LLDP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub switch: String,
    pub port: String,
}

/// One bit for each priority on which the NIC sends CNPs, and on which it obeys them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dcqcn {
    pub notifies: u8,
    pub reacts: u8,
}

impl Netdev {
    /// OFED's switch for one end of DCQCN.
    pub fn dcqcn_file(&self, role: Role, priority: u8) -> String {
        let point = match role {
            Role::Notification => "np",
            Role::Reaction => "rp",
        };
        format!("/sys/class/net/{}/ecn/roce_{point}/enable/{priority}", self.name)
    }
}

impl fmt::Display for Neighbour {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.switch, self.port)
    }
}

impl Dcb {
    /// Where PFC works by traffic class, RoCE in class 0 would make all ordinary traffic lossless
    /// (Linux 6.12, bnxt_dcb.c, `bnxt_hwrm_queue_pfc_cfg`).
    pub fn lacks_class_for(&self, priority: u8, policy: &Policy) -> bool {
        let is_among_the_rest = self.ets.is_some_and(|ets| ets.classes[usize::from(priority)] == 0);
        self.lacks_ets() || is_among_the_rest && priority != 0 && policy.is_lossless(priority)
    }

    const HOST_MANAGED: u8 = 0x01;

    /// Drivers have no flag for it: they trust DSCP once the table has an entry for one.
    pub fn trust(&self) -> Trust {
        if self.applications.iter().any(|entry| entry.selector == Application::DSCP) {
            Trust::Dscp
        } else {
            Trust::Pcp
        }
    }

    pub fn priorities_of(&self, dscp: Dscp) -> Vec<u8> {
        let is_for_it = |entry: &&Application| {
            entry.selector == Application::DSCP && entry.protocol == u16::from(dscp.value())
        };
        self.applications.iter().filter(is_for_it).map(|entry| entry.priority).collect()
    }

    /// bnxt_en reports zeros until the host has set it (Linux 6.12, `bnxt_dcbnl_ieee_getets`).
    pub fn lacks_ets(&self) -> bool {
        self.ets == Some(Ets::default())
    }

    pub fn is_firmware_managed(&self) -> Option<bool> {
        self.dcbx.map(|flags| flags & Self::HOST_MANAGED == 0)
    }
}
