//! Brings pinned maps of format 1 to format 2, which has one more map.
//!
//! The other maps stay as they are, so the programs on the hooks go on marking and counting until
//! each is swapped. A process that is killed here leaves format 1, and the next one goes on.

use anyhow::Result;
use aya::maps::MapInfo;
use roce_common::control::{FORMAT_VERSION, FORMAT_WITHOUT_ORDER, map};
use roce_model::policy::Mode;

use super::programs::{MapSource, Programs};
use super::removal::require_same_namespace;
use super::state::ControlMap;
use super::{DatapathSettings, PinDir};

/// Does nothing unless state of format 1 is pinned. Whoever opens the state next reports damage.
pub(super) fn upgrade(pins: &PinDir) -> Result<()> {
    let outdated = || {
        let control = ControlMap::pinned_in(pins.path()).ok()?;
        (control.version.get() == FORMAT_WITHOUT_ORDER).then_some(control)
    };
    if outdated().is_none() {
        return Ok(());
    }
    let _lock = pins.lock()?;
    // Another command may have upgraded or removed it while we waited.
    let Some(control) = outdated() else { return Ok(()) };
    require_same_namespace(&DatapathSettings::stored_in(&control)?)?;
    // Slot 0 is never used.
    let flows = MapInfo::from_pin(pins.path().join(map::SLOTS))?.max_entries() - 1;
    // The loader makes and pins any map that is missing.
    Programs::open(MapSource::PinnedIn { directory: pins.path(), flows }, Mode::Observe, false)?;
    control.version.set(FORMAT_VERSION);
    Ok(())
}
