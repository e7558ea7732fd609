//! What sysfs says about a network interface: whose it is, what lies on it, and whether it is up.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::nldev::DEVICES;
use crate::{Root, ethtool};

const INTERFACES: &str = "/sys/class/net";
/// `LACP_STATE_COLLECTING | LACP_STATE_DISTRIBUTING` (Linux 6.12, uapi/linux/if_bonding.h).
const LACP_IN_SERVICE: u8 = 0x30;

/// How far a link is towards carrying traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    Down,
    /// It has carrier, and its bond, if it is in one, has noticed.
    Up,
    /// The switch has also taken it into service with LACP.
    Aggregated,
}

#[derive(Clone, Copy)]
pub struct Interface<'a> {
    root: &'a Root,
    pub name: &'a str,
}

impl<'a> Interface<'a> {
    pub fn new(root: &'a Root, name: &'a str) -> Self {
        Self { root, name }
    }

    pub fn path(self, inside: &str) -> String {
        format!("{INTERFACES}/{}/{inside}", self.name)
    }

    pub fn exists(self) -> bool {
        self.root.exists(&self.path(""))
    }

    /// The bus address of its device. A virtual interface has none.
    pub fn address(self) -> Option<String> {
        self.root.link_name(&self.path("device"))
    }

    pub fn driver(self) -> Option<String> {
        self.root.link_name(&self.path("device/driver"))
    }

    /// The bond, team or bridge that it is a member of.
    pub fn master(self) -> Option<String> {
        self.root.link_name(&self.path("master"))
    }

    /// `None` unless it is a bond.
    pub fn members(self) -> Option<Vec<String>> {
        let list = self.root.text(&self.path("bonding/slaves"))?;
        Some(list.split_whitespace().map(String::from).collect())
    }

    /// The directories of its device's virtual functions.
    pub fn virtual_functions(self) -> Vec<String> {
        let entries = self.root.list(&self.path("device"));
        let functions = entries.iter().filter(|entry| entry.starts_with("virtfn"));
        functions.map(|entry| self.path(&format!("device/{entry}"))).collect()
    }

    /// The other members of its master.
    pub fn siblings(self) -> Vec<String> {
        let Some(master) = self.master() else { return Vec::new() };
        let mut names = self.root.list(INTERFACES);
        names.retain(|name| {
            name != self.name && Interface::new(self.root, name).master().as_ref() == Some(&master)
        });
        names
    }

    /// Itself, and every bond, VLAN or bridge that is stacked on it at any height.
    pub fn stack(self) -> BTreeSet<String> {
        let mut stack = BTreeSet::new();
        let mut unvisited = vec![self.name.to_owned()];
        while let Some(name) = unvisited.pop() {
            if stack.insert(name.clone()) {
                unvisited.extend(Interface::new(self.root, &name).adjacent("upper_"));
            }
        }
        stack
    }

    /// Whether it has neither a device nor an interface under it, as an Open vSwitch bridge.
    pub fn stands_alone(self) -> bool {
        self.address().is_none() && self.adjacent("lower_").is_empty()
    }

    fn adjacent(self, prefix: &str) -> Vec<String> {
        let entries = self.root.list(&self.path(""));
        entries.iter().filter_map(|entry| entry.strip_prefix(prefix)).map(String::from).collect()
    }

    /// Whether someone has set it up, with or without a link.
    pub fn is_set_up(self) -> Option<bool> {
        let flags = self.root.text(&self.path("flags"))?;
        Some(i32::from_str_radix(flags.strip_prefix("0x")?, 16).ok()? & libc::IFF_UP != 0)
    }

    pub fn is_up(self) -> bool {
        self.readiness() != Readiness::Down
    }

    pub fn readiness(self) -> Readiness {
        let has_carrier = self.root.number(&self.path("carrier")) == Some(1);
        let in_bond = self.root.text(&self.path("bonding_slave/mii_status"));
        if !has_carrier || in_bond.is_some_and(|status| status != "up") {
            return Readiness::Down;
        }
        match self.root.number::<u8>(&self.path("bonding_slave/ad_partner_oper_port_state")) {
            Some(partner) if partner & LACP_IN_SERVICE == LACP_IN_SERVICE => Readiness::Aggregated,
            _ => Readiness::Up,
        }
    }

    /// Whether netlink and ethtool reach this very interface by its name. They speak to the
    /// caller's network namespace, and the tree may show another, as a container's /host does.
    pub fn is_within_reach(self) -> bool {
        if !self.root.is_live() || !self.exists() {
            return false;
        }
        let is_pci = self.root.link_name(&self.path("device/subsystem")).as_deref() == Some("pci");
        !is_pci || ethtool::bus_address(self.name).ok() == self.address()
    }
}

/// The interface of an RDMA port, and the physical links under it that are the device's.
pub struct PortNetdevs {
    pub netdev: String,
    pub is_bond: bool,
    pub links: Vec<String>,
}

impl PortNetdevs {
    /// `None` if the interface that has this name here is not the device's. The kernel names a
    /// port's interface even if that is in another network namespace, where the name means
    /// something else (Linux 6.12, drivers/infiniband/core/sysfs.c, `print_ndev`).
    ///
    /// The boot script, render/lossless.sh, follows the same rules.
    pub fn of(root: &Root, device: &str, name: &str) -> Option<Self> {
        let named = Interface::new(root, name);
        let device = BusDevice {
            root,
            name: device,
            address: root.link_name(&format!("{DEVICES}/{device}/device")),
        };
        if let Some(members) = named.members() {
            let links = device.share_of(members);
            let is_foreign = links.is_empty() && device.address.is_some();
            return (!is_foreign).then(|| Self { netdev: name.into(), is_bond: true, links });
        }
        if named.exists() && !device.may_own(name) {
            return None;
        }
        // A device that spans a bond may name only its first member.
        if let Some(bond) = named.master()
            && let Some(members) = Interface::new(root, &bond).members()
        {
            let links = device.share_of(members);
            if device.is_named_for_a_bond() || (device.address.is_some() && links.len() > 1) {
                return Some(Self { netdev: bond, is_bond: true, links });
            }
        }
        Some(Self { netdev: name.into(), is_bond: false, links: vec![name.into()] })
    }
}

struct BusDevice<'a> {
    root: &'a Root,
    name: &'a str,
    /// A software device has none, so its word is taken.
    address: Option<String>,
}

impl BusDevice<'_> {
    fn may_own(&self, netdev: &str) -> bool {
        self.address.is_none() || Interface::new(self.root, netdev).address() == self.address
    }

    fn is_named_for_a_bond(&self) -> bool {
        self.name.contains("bond")
    }

    /// Those of a bond's members that the device sends on.
    fn share_of(&self, mut members: Vec<String>) -> Vec<String> {
        if !members.iter().any(|member| self.may_own(member)) {
            return Vec::new();
        }
        members.retain(|member| {
            self.is_named_for_a_bond() || self.may_own(member) || self.has_absorbed(member)
        });
        members
    }

    /// When a card bonds its ports, one RDMA device replaces those of all its functions.
    fn has_absorbed(&self, netdev: &str) -> bool {
        let slot = |address: &str| address.rsplit_once('.').map(|(slot, _)| slot.to_owned());
        let interface = Interface::new(self.root, netdev);
        let own_slot = self.address.as_deref().and_then(slot);
        own_slot.is_some()
            && interface.address().as_deref().and_then(slot) == own_slot
            && self.root.list(&interface.path("device/infiniband")).is_empty()
    }
}
