//! The policy: which class traffic belongs in, and when to raise a finding.

mod compile;
mod connections;
pub mod dscp;
mod file;
mod lanes;
mod one_job;
mod replacement;
mod section;
mod shape;
mod switch_metrics;
mod tenants;
mod thresholds;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use ipnet::IpNet;
use roce_common::key::Direction;
use roce_common::packet::Class;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

pub use compile::{Cgroup, Compiled};
pub use connections::{ClassJudge, Holds, PortNames, Wanted};
pub use dscp::{Dscp, Tos};
pub use lanes::Lane;
pub use one_job::Reached;
pub use shape::{Shape, WantedRails};
pub use switch_metrics::{Neighbours, SwitchMetrics};
pub use tenants::{Label, TenantKeys};
pub use thresholds::Thresholds;

/// What happens to a packet that differs from the policy.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    VariantArray,
    IntoStaticStr,
    EnumMessage,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Count it
    #[default]
    Observe,
    /// Give the policy's class to RoCE that has DSCP 0, and count the rest
    Fill,
    /// Correct its DSCP
    Rewrite,
    /// Discard it
    Drop,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Observe, Self::Fill, Self::Rewrite, Self::Drop];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub mode: Mode,
    pub roce: Roce,
    pub rules: Vec<Rule>,
    pub host: Host,
    pub thresholds: Thresholds,
    pub switch_metrics: Vec<SwitchMetrics>,
    /// The file that this was read from; empty for the default.
    pub text: String,
    pub path: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roce {
    pub dscp: Dscp,
    /// Other classes that RoCE may use on purpose.
    pub allow: Vec<Dscp>,
    /// Those of them whose priority the file gives.
    pub named_lanes: Vec<Lane>,
    pub priority: u8,
    pub cnp_dscp: Dscp,
    pub cnp_priority: u8,
    /// Whether the file gives either of those two. If not, a vendor's own choice may stay.
    pub names_cnp_class: bool,
    /// Set ECT(0) on RoCE that is not ECN-capable.
    pub ect: bool,
    /// Where other traffic goes when it is found in RoCE's class.
    pub remark_others: Option<Dscp>,
    /// The policy is one job's, and a rule gives that its class. Other jobs have others.
    pub is_of_rule: bool,
}

impl Default for Roce {
    fn default() -> Self {
        Self {
            dscp: Dscp::AF31,
            allow: Vec::new(),
            named_lanes: Vec::new(),
            priority: Dscp::AF31.default_priority(),
            cnp_dscp: Dscp::CS6,
            cnp_priority: Dscp::CS6.default_priority(),
            names_cnp_class: false,
            ect: false,
            remark_others: None,
            is_of_rule: false,
        }
    }
}

impl Roce {
    /// The byte that jobs should set.
    pub fn tos(&self) -> Tos {
        self.dscp.with_ect()
    }

    pub fn allows(&self, dscp: Dscp) -> bool {
        dscp == self.dscp || self.allow.contains(&dscp)
    }

    /// The other classes that a queue pair may keep. NCCL puts its clear-to-send messages and ACKs
    /// in `NCCL_IB_FIFO_TC`, and sites choose the CNPs' so that those do not wait behind the data
    /// (NCCL 2.30, src/transport/net_ib/connect.cc).
    pub fn kept_by_queue_pairs(&self) -> impl Iterator<Item = Dscp> {
        // DSCP 0 is no choice, but what a job gets that sets nothing.
        let of_cnps = Some(self.cnp_dscp).filter(|dscp| dscp.value() != 0);
        self.allow.iter().copied().chain(of_cnps)
    }
}

/// An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub name: String,
    pub classes: Vec<Class>,
    /// False if `classes` is the default, which includes TCP.
    pub names_protocol: bool,
    pub src: Vec<IpNet>,
    pub dst: Vec<IpNet>,
    pub port: Vec<RangeInclusive<u16>>,
    pub src_port: Vec<RangeInclusive<u16>>,
    pub dst_port: Vec<RangeInclusive<u16>>,
    pub vlan: Vec<u16>,
    pub interface: Vec<String>,
    pub direction: Option<Direction>,
    /// A path, or a pattern of paths.
    pub cgroup: Option<String>,
    pub tenant: TenantKeys,
    /// `None` keeps the packet's own.
    pub dscp: Option<Dscp>,
    pub ect: bool,
}

/// Which header a NIC takes a packet's priority from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    Dscp,
    Pcp,
}

impl Trust {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dscp => "dscp",
            Self::Pcp => "pcp",
        }
    }
}

/// What hosts are checked for and set to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub trust: Trust,
    /// One bit for each lossless priority.
    pub pfc: u8,
    pub mtu: Option<u32>,
    /// The longest cable in metres, which the headroom of a NIC's buffer must allow for.
    pub cable_length: Option<u16>,
    pub tcp_ecn: u8,
    /// Whether the file gives that. If not, the kernel's default makes no node unfit for a job.
    pub names_tcp_ecn: bool,
    pub shape: Shape,
    /// Force the class on every QP of a device, whatever jobs ask for.
    pub force_class: bool,
    /// Patterns of RDMA devices to leave alone and unread.
    pub exclude: Vec<String>,
    /// Patterns of RDMA devices whose driver takes a ToS byte, though its version says otherwise.
    pub takes_tos: Vec<String>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            trust: Trust::Dscp,
            pfc: 1 << Roce::default().priority,
            mtu: None,
            cable_length: None,
            tcp_ecn: 1,
            names_tcp_ecn: false,
            shape: Shape::default(),
            force_class: false,
            exclude: Vec::new(),
            takes_tos: Vec::new(),
        }
    }
}

/// The priorities in a bitmap, as "3,4" or "none".
pub fn priority_list(bitmap: u8) -> String {
    let set: Vec<String> =
        (0..8).filter(|bit| bitmap >> bit & 1 != 0).map(|bit| bit.to_string()).collect();
    if set.is_empty() { "none".into() } else { set.join(",") }
}

/// Whether `name` matches any of the shell-style `patterns`.
pub fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

pub fn matches(pattern: &str, name: &str) -> bool {
    // Most are plain names, and there can be a thousand.
    pattern == name || is_pattern(pattern) && wildmatch::WildMatch::new(pattern).matches(name)
}

pub fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}
