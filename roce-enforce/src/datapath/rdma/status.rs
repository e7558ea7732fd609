//! Whether the probe does what the settings say.

use roce_linux::host::inventory;
use roce_linux::pods::{Located, Location, Locations};
use roce_linux::uverbs;
use roce_model::host::OutOfReach;
use roce_model::policy::Mode;
use serde::Serialize;

use super::probe::Kprobes;
use super::{Power, RdmaMaps, RdmaPort};
use crate::datapath::DatapathSettings;

/// Whether the kprobes are on `ib_uverbs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeState {
    /// All of them are.
    Attached,
    /// `ib_uverbs` is not loaded.
    NoModule,
    /// It was loaded after the kprobes were put on, or they were never put on.
    Outlived,
    /// Someone has removed a kprobe's pin.
    Detached,
}

/// The verbs kprobe as it was found, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RdmaStatus {
    /// Whether it sees requests.
    pub state: ProbeState,
    /// Whether it can write to them.
    pub power: Power,
    /// The mode that holds for queue pairs.
    pub mode: Mode,
    /// The mode would have it correct, and it was asked only to observe.
    pub is_held_back: bool,
    /// Verbs calls of any kind for which the kernel did not run the kprobes, where it tells.
    pub skipped_calls: u64,
    /// Whether this node has any RDMA device that is not excluded.
    pub has_devices: bool,
    /// The RoCE ports that it acts on.
    pub ports: Vec<String>,
    /// Those that it leaves alone, as their driver would take a ToS byte for a DSCP.
    pub misreading_ports: Vec<String>,
    /// Devices that have come since the settings were made. It records their queue pairs, and
    /// changes none.
    pub new_devices: Vec<String>,
    /// The same for devices that have been moved into a pod since then.
    pub moved_devices: Vec<String>,
    /// The same for devices in pods that could not be read when the settings were made.
    pub out_of_reach: Vec<(String, OutOfReach)>,
    /// Ports whose interfaces have changed since then, where a rule asks for an interface.
    pub renamed_ports: Vec<String>,
}

impl RdmaStatus {
    /// `None` if the settings do not ask for the probe.
    pub(crate) fn of(
        settings: &DatapathSettings,
        maps: &RdmaMaps,
        kprobes: Kprobes,
        locations: &Locations,
    ) -> Option<Self> {
        let root = locations.host();
        let rdma = settings.rdma.as_ref()?;
        let state = match uverbs::module(root) {
            None => ProbeState::NoModule,
            module if module != maps.module() => ProbeState::Outlived,
            Some(_) if kprobes.are_all_there => ProbeState::Attached,
            Some(_) => ProbeState::Detached,
        };
        let policy = settings.policy().unwrap_or_default();
        let devices = locations.devices();
        let is_present = |port: &RdmaPort| devices.iter().any(|it| it.verbs.id == port.id);
        let present: Vec<_> =
            rdma.covered(&policy.host).filter(|(port, _)| is_present(port)).collect();
        let misreading = rdma.misreading(&policy.host).filter(|port| is_present(port));
        let misreading_ports = misreading.map(RdmaPort::name).collect();
        let ports = present.iter().map(|(port, _)| port.name()).collect();
        let names_matter = policy.rules.iter().any(|rule| !rule.interface.is_empty());
        let renamed = present.iter().filter(|(port, _)| names_matter && port.is_renamed(locations));
        let renamed_ports = renamed.map(|(port, _)| port.name()).collect();
        let (mut new_devices, mut moved_devices, mut out_of_reach) = (vec![], vec![], vec![]);
        for Located { verbs, location } in devices {
            let is_known = rdma.ports.iter().any(|port| port.id == verbs.id);
            if is_known || rdma.excludes(&verbs.name, &policy.host) {
                continue;
            }
            // What counts is why the process that made the settings failed, and not this one.
            match rdma.out_of_reach.iter().find(|(id, _)| *id == verbs.id) {
                Some((_, why)) => out_of_reach.push((verbs.name.clone(), *why)),
                None if *location == Location::Host => new_devices.push(verbs.name.clone()),
                None => moved_devices.push(verbs.name.clone()),
            }
        }
        Some(Self {
            state,
            power: maps.power(),
            mode: settings.rdma_mode(),
            is_held_back: settings.rdma_mode() != settings.mode,
            skipped_calls: kprobes.skipped_calls,
            has_devices: inventory::devices(root, &[])
                .iter()
                .any(|device| !rdma.excludes(device, &policy.host)),
            ports,
            misreading_ports,
            new_devices,
            moved_devices,
            out_of_reach,
            renamed_ports,
        })
    }

    /// The ports whose queue pairs it sees connect now.
    pub fn covered(&self) -> &[String] {
        if self.state == ProbeState::Attached { &self.ports } else { &[] }
    }

    /// Whether it hands them on to steering, if that is on.
    pub fn writes_labels(&self) -> bool {
        self.rewrites() && self.power == Power::Rewrites
    }

    /// Whether queue pairs that connect now are corrected.
    pub fn rewrites(&self) -> bool {
        self.state == ProbeState::Attached && self.mode != Mode::Observe && self.power.can_write()
    }
}
