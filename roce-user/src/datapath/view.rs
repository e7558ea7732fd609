//! Looks at a datapath, our own or a pinned one, without changing what it does.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::hooks::Hooks;
use super::pins::Lock;
use super::reader::Reader;
use super::sys::GracePeriod;
use super::{PinDir, Settings, State, own_namespace};
use crate::flows::{LiveFlows, Totals};
use crate::text::printable_path;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HookStatus {
    pub interface: String,
    pub direction: &'static str,
    pub program: &'static str,
    /// "xdp", "tcx" or "clsact".
    pub hook: Option<&'static str>,
    /// `None` for a tc filter in another network namespace, which cannot be seen from here.
    pub attached: Option<bool>,
}

pub struct View {
    state: Arc<State>,
    reader: Reader,
    pins: Option<PinDir>,
    /// `None` without the privilege to wait out programs; such a view only reads.
    grace: Option<GracePeriod>,
    reclaim_lock: Option<Lock>,
}

impl View {
    pub(super) fn new(state: Arc<State>, pins: Option<PinDir>) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(state.clone())?,
            state,
            pins,
            grace: GracePeriod::new().ok(),
            reclaim_lock: None,
        })
    }

    pub fn open(pins: PinDir) -> Result<Self> {
        ensure!(
            pins.has_state()?,
            "nothing is attached in {}: start with `rocemark attach -i IFACE`, or give the \
             --pin-dir that was used",
            printable_path(pins.path())
        );
        Self::new(Arc::new(State::open(pins.path())?), Some(pins))
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn settings(&self) -> &Settings {
        self.reader.settings()
    }

    /// False once someone has run `detach`.
    pub fn is_current(&self) -> bool {
        self.pins.as_ref().is_none_or(|pins| pins.state_id() == Some(self.state.id))
    }

    /// Brings `flows` up to date. With `reclaim`, also frees idle slots unless another process has
    /// that job; this one then keeps it until [`Self::yield_reclaim`], so that it misses no count.
    pub fn read(&mut self, flows: &mut LiveFlows, reclaim: bool) -> Result<()> {
        if reclaim && self.reclaim_lock.is_none() && self.is_current() {
            self.reclaim_lock = self.pins.as_ref().and_then(PinDir::try_lock_reclaim);
        }
        let may_reclaim = reclaim && (self.pins.is_none() || self.reclaim_lock.is_some());
        self.reader.read(flows, self.grace.as_ref().filter(|_| may_reclaim))
    }

    pub fn yield_reclaim(&mut self) {
        self.reclaim_lock = None;
    }

    pub fn totals(&self) -> Totals {
        self.reader.totals()
    }

    /// The packets of every flow that [`Self::read`] has reported.
    pub fn listed_packets(&self) -> u64 {
        self.reader.listed_packets()
    }

    /// The hooks of a pinned datapath.
    pub fn hooks(&self) -> Result<Vec<HookStatus>> {
        hook_statuses(&self.state.settings()?, &mut Hooks::new(self.state.id, self.pins.clone())?)
    }
}

pub(super) fn hook_statuses(settings: &Settings, hooks: &mut Hooks) -> Result<Vec<HookStatus>> {
    let is_here = settings.namespace == own_namespace()?;
    let links = if is_here { hooks.links()? } else { Vec::new() };
    let mut statuses = Vec::new();
    for interface in &settings.interfaces {
        let present = links.iter().find(|link| link.index == interface.index);
        let name = present.map_or(&interface.name, |link| &link.name);
        for point in settings.hook.points() {
            let hook = hooks.mechanism(interface.index, point)?;
            // A link goes wherever its interface does, such as into a pod.
            let has_moved = is_here && present.is_none() && hook.is_some();
            let note = if has_moved { " (moved to another namespace)" } else { "" };
            statuses.push(HookStatus {
                interface: format!("{name}{note}"),
                direction: point.direction().name(),
                program: point.program_name(),
                hook,
                attached: (is_here || hook.is_some()).then_some(hook.is_some()),
            });
        }
    }
    Ok(statuses)
}
