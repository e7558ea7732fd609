//! A change that is undone unless it is confirmed in time, in case it cut its author off.
//!
//! The deadline and the previous settings are pinned with the settings, so any process can undo it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use roce_model::policy::{Mode, matches_any};
use roce_model::text::printable_path;
use serde::{Deserialize, Serialize};

use super::delta::checksum;
use super::hooks::Hooks;
use super::removal::{release, remove_all, require_same_namespace};
use super::sys::GracePeriod;
use super::{DatapathMaps, DatapathSettings, PinDir, cgroups, monotonic_time};

/// A process gets this long to undo an overdue trial before the kernel stops dropping.
const MARGIN: Duration = Duration::from_secs(2);

/// When a trial ends, and what there was before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    /// On the kernel's monotonic clock.
    deadline: Duration,
    pub(super) mode: Mode,
    pub(super) policy_path: Option<PathBuf>,
    pub(super) policy_text: String,
    pub(super) added_patterns: Vec<String>,
    pub(super) excluded: Vec<String>,
    #[serde(default)]
    pub(super) added_rdma: bool,
    /// The RDMA devices that were left alone, if the trial names others.
    #[serde(default)]
    pub(super) rdma_excluded: Option<Vec<String>>,
    /// Whether the verbs kprobe only observed, if the trial changes that.
    #[serde(default)]
    pub(super) rdma_only_observed: Option<bool>,
}

impl Trial {
    /// Puts `settings` on trial. A second trial goes back to what there was before the first.
    pub(super) fn start(settings: &mut DatapathSettings, length: Duration) {
        let deadline = monotonic_time() + length;
        let trial = settings.trial.get_or_insert_with(|| Self {
            deadline,
            mode: settings.mode,
            policy_path: settings.policy_path.clone(),
            policy_text: settings.policy_text.clone(),
            added_patterns: Vec::new(),
            excluded: Vec::new(),
            added_rdma: false,
            rdma_excluded: None,
            rdma_only_observed: None,
        });
        trial.deadline = deadline;
    }

    /// Until it is due to be undone. Zero if it is overdue.
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_sub(monotonic_time())
    }

    /// Whether no process was there to undo it.
    pub fn is_abandoned(&self) -> bool {
        monotonic_time() > self.lease()
    }

    /// Whether undoing it would change nothing in `settings`.
    pub(super) fn is_empty(&self, settings: &DatapathSettings) -> bool {
        self.mode == settings.mode
            && self.policy_text == settings.policy_text
            && self.added_patterns.is_empty()
            && self.excluded.is_empty()
            && !self.added_rdma
            && self.rdma_excluded.is_none()
            && self.rdma_only_observed.is_none()
    }

    pub(super) fn lease(&self) -> Duration {
        self.deadline + MARGIN
    }

    pub(super) fn undone(self, mut settings: DatapathSettings) -> DatapathSettings {
        if settings.policy_text != self.policy_text {
            settings.undone_policy = Some(checksum(&settings.policy_text));
        }
        settings.mode = self.mode;
        settings.policy_path = self.policy_path;
        settings.policy_text = self.policy_text;
        settings.patterns.retain(|pattern| !self.added_patterns.contains(pattern));
        settings.excluded.extend(self.excluded);
        settings.interfaces.retain(|interface| {
            matches_any(&settings.patterns, &interface.name)
                && !settings.excluded.contains(&interface.name)
        });
        if let Some(rdma) = &mut settings.rdma {
            rdma.only_observes = self.rdma_only_observed.unwrap_or(rdma.only_observes);
            if let Some(excluded) = self.rdma_excluded {
                rdma.excluded = excluded;
            }
        }
        if self.added_rdma {
            settings.rdma = None;
        }
        DatapathSettings { trial: None, ..settings }
    }
}

/// The trial that is under way, if any.
pub fn pending(pins: &PinDir) -> Result<Option<Trial>> {
    Ok(pins.settings()?.and_then(|settings| settings.trial))
}

/// Keeps the change. Fails if there is none, or if it is too late.
pub fn confirm(pins: &PinDir, root: &Path) -> Result<()> {
    let nothing = format!(
        "no change in {} waits to be confirmed: it was confirmed or undone already. See \
         `rocemark status`",
        printable_path(pins.path())
    );
    ensure!(pins.has_state()?, "{nothing}");
    let _lock = pins.lock()?;
    let state = DatapathMaps::open(pins.path())?;
    let settings = state.settings()?;
    match &settings.trial {
        None => bail!("{nothing}"),
        Some(trial) if trial.time_left().is_zero() => {
            undo(pins, &state, root)?;
            bail!("it is too late to confirm: the change is undone. Attach again");
        }
        Some(_) => {
            state.publish(&DatapathSettings { trial: None, ..settings }, None, &GracePeriod::new()?)
        }
    }
}

/// Undoes the trial if at most `time_left` of it is left, and tells whether it did.
pub fn revert(pins: &PinDir, root: &Path, time_left: Duration) -> Result<bool> {
    let is_due = |trial: Trial| trial.time_left() <= time_left;
    if !pending(pins)?.is_some_and(is_due) {
        return Ok(false);
    }
    let _lock = pins.lock()?;
    // It may have been confirmed while we waited.
    if !pending(pins)?.is_some_and(is_due) {
        pins.remove_if_empty();
        return Ok(false);
    }
    undo(pins, &DatapathMaps::open(pins.path())?, root)?;
    Ok(true)
}

/// The caller holds the lock.
fn undo(pins: &PinDir, state: &DatapathMaps, root: &Path) -> Result<()> {
    let before = state.settings()?;
    let Some(trial) = before.trial.clone() else { return Ok(()) };
    require_same_namespace(&before)?;
    let mut after = trial.undone(before.clone());
    // Nothing may keep the earlier policy from coming back. A rule without its cgroup is reported.
    after.cgroups = cgroups::find(&after.policy()?, root).unwrap_or_default();
    let mut hooks = Hooks::new(state.id, Some(pins.clone()))?;
    release(&mut hooks, &before, &after)?;
    if after.patterns.is_empty() && after.rdma.is_none() {
        return remove_all(pins);
    }
    state.publish(&after, Some(root), &GracePeriod::new()?)
}
