//! Keeps the probe as the settings want it, while the module and its devices come and go.

use std::fmt;

use anyhow::{Context, Result};
use roce_linux::pods::{Located, Location, Locations};
use roce_linux::{Root, uverbs};

use super::{RdmaStatus, VerbsProbe};
use crate::datapath::programs::Programs;
use crate::datapath::{DatapathMaps, DatapathSettings, PinDir};

/// Marks the errors of a kernel that does not take the probe.
#[derive(Debug)]
pub struct Unavailable;

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the verbs kprobe cannot be attached")
    }
}

pub struct ProbeUpkeep {
    root: Root,
    pins: Option<PinDir>,
    /// `None` until the settings ask for it.
    probe: Option<VerbsProbe>,
    locations: Locations,
    /// The devices when the ports were last looked up.
    devices: Vec<Located>,
}

impl ProbeUpkeep {
    pub fn new(root: Root, pins: Option<PinDir>) -> Self {
        Self {
            locations: Locations::new(root.clone()),
            root,
            pins,
            probe: None,
            devices: Vec::new(),
        }
    }

    pub fn has_module(&self) -> bool {
        uverbs::module(&self.root).is_some()
    }

    /// Fills in the ports that there are now.
    pub fn look_up(&mut self, settings: &mut DatapathSettings) -> Result<()> {
        if let Some(rdma) = &mut settings.rdma {
            self.locations.refresh();
            rdma.look_up(&mut self.locations)?;
            self.devices = self.locations.devices().to_vec();
        }
        Ok(())
    }

    /// Whether devices have changed, or the module is there and the kprobes are not on it.
    pub fn is_behind(&mut self, settings: &DatapathSettings, state: &DatapathMaps) -> bool {
        let Some(rdma) = &settings.rdma else { return false };
        self.locations.refresh();
        // No link event tells of a pod's interfaces.
        let in_pods = self.devices.iter().filter(|it| matches!(it.location, Location::Pod(_)));
        let mut of_pods =
            in_pods.flat_map(|it| rdma.ports.iter().filter(|port| port.id == it.verbs.id));
        self.is_outlived(state)
            || self.locations.devices() != self.devices
            || of_pods.any(|port| port.is_renamed(&self.locations))
    }

    pub fn is_outlived(&self, state: &DatapathMaps) -> bool {
        let attached_to = state.rdma().ok().and_then(|maps| maps.module());
        uverbs::module(&self.root).is_some_and(|module| attached_to != Some(module))
    }

    /// Gets maps and programs ready, before `settings` are published.
    pub fn prepare(
        &mut self,
        settings: &DatapathSettings,
        state: &DatapathMaps,
        programs: &Programs,
    ) -> Result<()> {
        if settings.rdma.is_none() {
            return Ok(());
        }
        let probe = match &mut self.probe {
            Some(probe) => probe,
            none => none.insert(VerbsProbe::open(programs, self.pins.clone())?),
        };
        state.adopt_rdma(probe.maps());
        if uverbs::module(&self.root).is_some() {
            probe.arm(&self.root, settings).context(Unavailable)?;
        }
        Ok(())
    }

    /// Puts the kprobes on, after `settings` are published.
    pub fn attach(&mut self, settings: &DatapathSettings) -> Result<()> {
        if settings.rdma.is_some()
            && let Some(probe) = &mut self.probe
            && let Some(module) = uverbs::module(&self.root)
        {
            probe.attach(module).context(Unavailable)?;
        }
        Ok(())
    }

    /// If it `follows`, the devices are those of its last look: one that came since is no fault.
    pub fn status(
        &mut self,
        settings: &DatapathSettings,
        state: &DatapathMaps,
        follows: bool,
    ) -> Option<RdmaStatus> {
        settings.rdma.as_ref()?;
        if !follows {
            self.locations.refresh();
        }
        let kprobes = match &self.pins {
            Some(pins) => VerbsProbe::kprobes_in(pins),
            None => self.probe.as_ref().map(VerbsProbe::own_kprobes).unwrap_or_default(),
        };
        RdmaStatus::of(settings, state.rdma().ok()?, kprobes, &self.locations)
    }

    /// It detaches, unless it is pinned.
    pub fn stop(&mut self) {
        self.probe = None;
    }
}
