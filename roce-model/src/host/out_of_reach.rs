//! RDMA devices in pods that cannot be read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Why a device that has left this network namespace cannot be read in its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutOfReach {
    /// Entering a namespace takes `CAP_SYS_ADMIN`.
    NoCapability,
    /// A namespace could not be entered, or its sysfs not mounted, in spite of that.
    Refused,
    /// No namespace that is in view has it.
    NotFound,
    /// Ports are counted by their names, and another device has this one.
    SameName,
}

impl OutOfReach {
    /// The names of the devices for each reason.
    pub fn group<'a>(
        devices: impl Iterator<Item = (&'a String, Self)>,
    ) -> BTreeMap<Self, Vec<String>> {
        let mut groups: BTreeMap<Self, Vec<String>> = BTreeMap::new();
        devices.for_each(|(name, why)| groups.entry(why).or_default().push(name.clone()));
        groups
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::NoCapability => {
                "it is in another network namespace, and entering that takes CAP_SYS_ADMIN"
            }
            Self::Refused => {
                "it is in another network namespace, and rocemark was not allowed to enter one, or \
                 to mount its sysfs"
            }
            Self::NotFound => {
                "it is in a network namespace that neither /run/netns nor a process in view leads to"
            }
            Self::SameName => "it is in a pod, and another RDMA device has the same name",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::NoCapability => {
                "run as root, or grant that capability. Restart an agent that has no --rdma and \
                 started before the mode was exclusive"
            }
            Self::Refused => {
                "allow setns, fsopen, fsconfig and fsmount in its seccomp profile or its unit, which \
                 also needs RestrictNamespaces=net"
            }
            Self::NotFound => {
                "in a container, mount the node's /run/netns under --root with HostToContainer \
                 propagation. A namespace that only a process holds takes CAP_SYS_PTRACE and the \
                 host's process ids"
            }
            Self::SameName => "rename one of them with `rdma dev set`",
        }
    }
}
