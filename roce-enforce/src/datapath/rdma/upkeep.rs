//! Keeps the probe as the settings want it, while the module and its devices come and go.

use std::fmt;

use anyhow::{Context, Result};
use roce_linux::{Root, uverbs};

use super::{RdmaStatus, VerbsProbe, ports};
use crate::datapath::programs::Programs;
use crate::datapath::{DatapathMaps, DatapathSettings, PinDir};

/// Marks the errors of a kernel that does not take the probe.
#[derive(Debug)]
pub struct Unavailable;

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the verbs probe cannot be attached")
    }
}

pub struct ProbeUpkeep {
    root: Root,
    pins: Option<PinDir>,
    /// `None` until the settings ask for it.
    probe: Option<VerbsProbe>,
    /// The devices when the ports were last looked up.
    devices: Vec<uverbs::VerbsDevice>,
}

impl ProbeUpkeep {
    pub fn new(root: Root, pins: Option<PinDir>) -> Self {
        Self { root, pins, probe: None, devices: Vec::new() }
    }

    pub fn has_module(&self) -> bool {
        uverbs::module(&self.root).is_some()
    }

    /// Fills in the ports that there are now.
    pub fn look_up(&mut self, settings: &mut DatapathSettings) -> Result<()> {
        if let Some(rdma) = &mut settings.rdma {
            self.devices = uverbs::devices(&self.root);
            rdma.ports = ports::find(&self.root)?;
        }
        Ok(())
    }

    /// Whether devices have changed, or the module is there and the kprobes are not on it.
    pub fn is_behind(&self, settings: &DatapathSettings, state: &DatapathMaps) -> bool {
        if settings.rdma.is_none() {
            return false;
        }
        self.is_outlived(state) || uverbs::devices(&self.root) != self.devices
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

    pub fn status(&self, settings: &DatapathSettings, state: &DatapathMaps) -> Option<RdmaStatus> {
        settings.rdma.as_ref()?;
        let kprobes = match &self.pins {
            Some(pins) => VerbsProbe::kprobes_in(pins),
            None => self.probe.as_ref().map(VerbsProbe::own_kprobes).unwrap_or_default(),
        };
        RdmaStatus::of(settings, state.rdma().ok()?, kprobes, &self.root)
    }

    /// It detaches, unless it is pinned.
    pub fn stop(&mut self) {
        self.probe = None;
    }
}
