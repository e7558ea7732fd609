//! Whether the probe does what the settings say.

use roce_model::policy::Mode;
use serde::Serialize;

use super::{Power, RdmaMaps};
use crate::enforce::datapath::Settings;
use crate::sources::host::inventory;
use crate::sys::{Root, uverbs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeState {
    Attached,
    /// `ib_uverbs` is not loaded.
    NoModule,
    /// It was loaded after the kprobes were put on, or they were never put on.
    Outlived,
    /// Someone has removed a kprobe's pin.
    Detached,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RdmaStatus {
    pub state: ProbeState,
    pub power: Power,
    /// Whether the mode asks it to correct.
    pub should_rewrite: bool,
    /// The RoCE ports that it acts on.
    pub ports: Vec<String>,
    /// Devices that have come since the settings were made. It records their queue pairs, and
    /// changes none.
    pub new_devices: Vec<String>,
    /// Ports whose interfaces have changed since then, where a rule asks for an interface.
    pub renamed_ports: Vec<String>,
}

impl RdmaStatus {
    /// `None` if the settings do not ask for the probe.
    pub fn of(settings: &Settings, maps: &RdmaMaps, has_hooks: bool, root: &Root) -> Option<Self> {
        let rdma = settings.rdma.as_ref()?;
        let state = match uverbs::module(root) {
            None => ProbeState::NoModule,
            module if module != maps.module() => ProbeState::Outlived,
            Some(_) if has_hooks => ProbeState::Attached,
            Some(_) => ProbeState::Detached,
        };
        let policy = settings.policy().unwrap_or_default();
        let excluded = &policy.host.exclude;
        let mut devices = uverbs::devices(root);
        let mut present: Vec<_> = rdma.covered(excluded).collect();
        present.retain(|(port, _)| devices.iter().any(|device| device.id == port.id));
        let ports = present.iter().map(|(port, _)| port.name()).collect();
        let names_matter = policy.rules.iter().any(|rule| !rule.interface.is_empty());
        let renamed = present.iter().filter(|(port, names)| {
            names_matter && inventory::port_names(root, &port.device, port.port) != **names
        });
        let renamed_ports = renamed.map(|(port, _)| port.name()).collect();
        devices.retain(|device| {
            rdma.ports.iter().all(|port| port.id != device.id)
                && !rdma.excludes(&device.name, excluded)
        });
        Some(Self {
            state,
            power: maps.power(),
            should_rewrite: settings.mode != Mode::Observe,
            ports,
            new_devices: devices.into_iter().map(|device| device.name).collect(),
            renamed_ports,
        })
    }

    /// The ports whose queue pairs it sees connect now.
    pub fn covered(&self) -> &[String] {
        if self.state == ProbeState::Attached { &self.ports } else { &[] }
    }

    pub fn rewrites(&self) -> bool {
        self.state == ProbeState::Attached && self.should_rewrite && self.power == Power::Rewrites
    }
}
