//! Looks at a datapath, our own or a pinned one, without changing what it does.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use roce_common::key::FlowKey;
use roce_linux::Root;
use roce_linux::pods::Locations;
use roce_model::flows::{LiveFlows, Totals};
use roce_model::text::printable_path;

use super::hooks::Hooks;
use super::pins::Lock;
use super::rdma::{RdmaMaps, RdmaStatus, VerbsCounts, VerbsProbe};
use super::reader::{FlowReader, Idle};
use super::sys::GracePeriod;
use super::{DatapathMaps, DatapathSettings, Inspection, PinDir};

/// Reads a datapath's flows, totals and settings. Any number of views can, in any processes.
pub struct DatapathView {
    state: Arc<DatapathMaps>,
    reader: FlowReader,
    pins: Option<PinDir>,
    /// See [`PinDir::identity`].
    identity: Option<u64>,
    /// `None` without the privilege to wait out programs; such a view only reads.
    grace: Option<GracePeriod>,
    reclaim_lock: Option<Lock>,
}

impl DatapathView {
    pub(super) fn new(state: Arc<DatapathMaps>, pins: Option<PinDir>) -> Result<Self> {
        Ok(Self {
            reader: FlowReader::new(state.clone())?,
            state,
            identity: pins.as_ref().map(PinDir::identity).transpose()?.flatten(),
            pins,
            grace: GracePeriod::new().ok(),
            reclaim_lock: None,
        })
    }

    /// Opens what is pinned there.
    pub fn open(pins: PinDir) -> Result<Self> {
        ensure!(
            pins.has_state()?,
            "nothing is attached in {}: start with `rocemark attach -i IFACE` or `--rdma`, or give the \
             --pin-dir that was used",
            printable_path(pins.path())
        );
        Self::new(Arc::new(DatapathMaps::open(pins.path())?), Some(pins))
    }

    /// The version of the maps' layout.
    pub fn format_version(&self) -> u32 {
        self.state.control().version.get()
    }

    /// How many flows the table has room for.
    pub fn capacity(&self) -> u32 {
        self.state.capacity()
    }

    /// How many it holds, idle ones included.
    pub fn slots_in_use(&self) -> u32 {
        self.state.slots_in_use()
    }

    /// See [`super::Attachment::renew_lease`].
    pub fn renew_lease(&self) {
        self.state.renew_lease();
    }

    /// The verbs kprobe's maps. It fails unless the probe has been asked for.
    pub fn rdma_maps(&self) -> Result<&Arc<RdmaMaps>> {
        self.state.rdma()
    }

    /// As of the last [`Self::read`] or [`Self::follow_settings`].
    pub fn settings(&self) -> &DatapathSettings {
        self.reader.settings()
    }

    /// The verbs kprobe's counts, if it is asked for.
    pub fn rdma_counts(&self) -> Option<VerbsCounts> {
        self.settings().rdma.as_ref()?;
        Some(self.state.rdma().ok()?.counts())
    }

    /// Where the datapath is pinned, if it is.
    pub fn pins(&self) -> Option<&PinDir> {
        self.pins.as_ref()
    }

    /// Whether the datapath outlives this process, and so may have counted before it.
    pub fn is_pinned(&self) -> bool {
        self.pins.is_some()
    }

    /// False once someone has run `detach`.
    pub fn is_current(&self) -> bool {
        self.pins.as_ref().is_none_or(|pins| !pins.has_lost(self.identity))
    }

    /// Takes up settings that another command or thread has published.
    pub fn follow_settings(&mut self, flows: &mut LiveFlows) -> Result<()> {
        self.reader.follow_settings(flows)
    }

    /// Adds to `flows` what was counted since the last call, and notes which flows are `idle`.
    ///
    /// Only one process frees idle flows. The first that asks keeps that job, so it misses no count.
    pub fn read(&mut self, flows: &mut LiveFlows, idle: Idle) -> Result<()> {
        if idle != Idle::Ignored && self.reclaim_lock.is_none() && self.is_current() {
            self.reclaim_lock = self.pins.as_ref().and_then(PinDir::try_lock_reclaim);
        }
        self.reader.read(flows, if self.may_free() { idle } else { Idle::Ignored })
    }

    /// Whether this process has the job of freeing idle flows.
    pub fn may_free(&self) -> bool {
        self.grace.is_some() && (self.pins.is_none() || self.reclaim_lock.is_some())
    }

    /// Finishes the idle flows that `is_chosen` picks. Their counts stay in the table for any
    /// reader until [`Self::free_finished`].
    pub fn finish_idle(
        &mut self,
        flows: &mut LiveFlows,
        is_chosen: impl Fn(&FlowKey) -> bool,
    ) -> Result<()> {
        match &self.grace {
            Some(grace) => self.reader.finish_idle(flows, is_chosen, grace),
            None => Ok(()),
        }
    }

    /// Frees the slots of the finished flows, once they have been reported.
    pub fn free_finished(&mut self) {
        self.reader.free_finished();
    }

    /// All packets since the maps were made, also those for which the table had no room.
    pub fn totals(&self) -> Totals {
        self.reader.totals()
    }

    /// The packets of every flow that [`Self::read`] has reported.
    pub fn listed_packets(&self) -> u64 {
        self.reader.listed_packets()
    }

    /// The hooks and rules of a pinned datapath. `root` holds the cgroup tree.
    pub fn inspect(&self, root: &Path) -> Result<Inspection> {
        let mut hooks = Hooks::new(self.state.id, self.pins.clone())?;
        let links = hooks.links().ok();
        let settings = self.state.settings()?;
        let mut inspection = Inspection::of(&settings, &mut hooks, links.as_deref(), root);
        if settings.rdma.is_some() {
            let kprobes = self.pins.as_ref().map(VerbsProbe::kprobes_in).unwrap_or_default();
            let locations = Locations::find(&Root::new(root)?);
            inspection.rdma = RdmaStatus::of(&settings, self.state.rdma()?, kprobes, &locations);
        }
        // Where the cgroups are out of view, each such rule is reported as idle.
        if let Ok(Some(status)) = self.state.inspect_jobs(root) {
            let owner = self.pins.as_ref().map(PinDir::owner).transpose()?;
            inspection.tenants = Some(self.state.with_counts(status, owner != Some(None))?);
        }
        Ok(inspection)
    }
}
