//! What a finding is about, by names that hold across a cluster.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::flows::Flow;
use crate::host::{Owner, QueuePair};

/// A node, port, flow or other thing that a finding can be about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Entity {
    /// A host or a switch, by its name or its address.
    Node {
        node: String,
    },
    Port {
        node: Option<String>,
        port: String,
    },
    /// A port of which only the MAC address is known.
    Station {
        mac: String,
    },
    QueuePair {
        device: String,
        qp: u32,
    },
    /// With no queue pair, TCP or all that one host sends to another.
    Flow {
        src: Option<IpAddr>,
        dst: Option<IpAddr>,
        dest_qp: Option<u32>,
    },
    Job(Box<JobProcess>),
    /// Anything else, such as a file or a setting.
    Named {
        name: String,
    },
}

/// A process and its job. With a name and no PID, it is a part of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobProcess {
    pid: Option<u32>,
    comm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

impl fmt::Display for JobProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(job) = &self.job {
            write!(f, "job {job}, ")?;
        }
        match (&self.namespace, &self.pod_name) {
            (Some(namespace), Some(name)) => write!(f, "pod {namespace}/{name}, ")?,
            (None, Some(name)) => write!(f, "pod {name}, ")?,
            (_, None) => {}
        }
        if let Some(rank) = self.rank {
            write!(f, "rank {rank}, ")?;
        }
        match (self.pid, &self.comm) {
            (Some(pid), comm) => write!(f, "pid {pid} ({})", comm.as_deref().unwrap_or("?")),
            (None, Some(module)) => write!(f, "the kernel ({module})"),
            (None, None) => f.write_str("an unknown process"),
        }
    }
}

/// A NIC's own counters can leave an end of a flow unknown. Its key then has the unspecified address.
pub fn known_address(address: IpAddr) -> Option<IpAddr> {
    (!address.is_unspecified()).then_some(address)
}

pub fn address_text(address: Option<IpAddr>) -> String {
    address.map_or_else(|| "?".into(), |address| address.to_string())
}

impl Entity {
    pub fn node(name: impl ToString) -> Self {
        Self::Node { node: name.to_string() }
    }

    pub fn host(address: IpAddr) -> Self {
        match known_address(address) {
            Some(address) => Self::node(address),
            None => Self::named("an unknown host"),
        }
    }

    pub fn named(name: impl ToString) -> Self {
        Self::Named { name: name.to_string() }
    }

    pub fn flow(flow: &Flow) -> Self {
        let (src, dst) = flow.known_hosts();
        Self::Flow { src, dst, dest_qp: flow.dest_qp() }
    }

    pub fn path(src: IpAddr, dst: IpAddr) -> Self {
        Self::Flow { src: known_address(src), dst: known_address(dst), dest_qp: None }
    }

    pub fn queue_pair(qp: &QueuePair) -> Self {
        Self::QueuePair { device: qp.device.to_string(), qp: qp.qp }
    }

    pub fn job(owner: &Owner) -> Self {
        let Owner { pid, comm, job, rank, pod_name, namespace, .. } = owner.clone();
        Self::Job(Box::new(JobProcess { pid, comm, job, rank, pod_name, namespace }))
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node { node: name }
            | Self::Port { port: name, .. }
            | Self::Station { mac: name }
            | Self::Named { name } => f.write_str(name),
            Self::QueuePair { device, qp } => write!(f, "{device}#{qp:#x}"),
            Self::Flow { src, dst, dest_qp } => {
                write!(f, "{} > {}", address_text(*src), address_text(*dst))?;
                dest_qp.map_or(Ok(()), |qp| write!(f, "#{qp:#x}"))
            }
            Self::Job(process) => process.fmt(f),
        }
    }
}
