//! What a request changes in the settings.
//!
//! A command changes what it names, and only adds interfaces. The agent repeats its request at each
//! reload and restart, so only what differs from its last request counts. Otherwise a restart would
//! undo what the operator has done since, such as ending `drop` mode with `attach`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use roce_linux::netlink::link::LinkInfo;
use roce_model::policy::{Mode, is_pattern, matches, matches_any};
use roce_model::text::{printable, printable_path, quoted};
use serde::{Deserialize, Serialize};

use super::rdma::RdmaSettings;
use super::removal::require_same_namespace;
use super::trial::Trial;
use super::{AttachRequest, DEFAULT_IDLE_TIMEOUT, DatapathSettings, own_namespace};

/// What the agent asked for, as the settings remember it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct DaemonRequest {
    patterns: Vec<String>,
    policy_path: Option<PathBuf>,
    policy_checksum: Option<u32>,
    mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rdma: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rdma_only_observes: bool,
}

/// Tells one policy's text from another.
pub(super) fn checksum(policy_text: &str) -> u32 {
    crc32fast::hash(policy_text.as_bytes())
}

/// The parts of a request that are to be applied.
struct Delta<'a> {
    patterns: Vec<&'a String>,
    has_policy: bool,
    mode: Option<Mode>,
    rdma: RdmaDelta<'a>,
}

#[derive(Clone, Copy)]
enum RdmaDelta<'a> {
    None,
    On {
        excluded: &'a [String],
        only_observes: bool,
        /// `only_observes` holds only if the probe is not on yet. An agent that is told to observe
        /// must not end the rewriting that `attach` began.
        defers: bool,
    },
    /// The agent had asked for the probe, and has started without it.
    Off,
}

impl AttachRequest {
    /// The settings after this request. Their interfaces and cgroups are yet to be looked up.
    pub(super) fn applied_to(&self, before: Option<&DatapathSettings>) -> Result<DatapathSettings> {
        let mut after = match before {
            Some(before) => before.clone(),
            None => DatapathSettings {
                hook: self.hook.unwrap_or_default(),
                idle_timeout: DEFAULT_IDLE_TIMEOUT,
                namespace: own_namespace()?,
                ..DatapathSettings::default()
            },
        };
        require_same_namespace(&after)?;
        ensure!(
            self.hook.is_none_or(|hook| hook == after.hook),
            "ingress cannot move between tc and XDP without missing or doubling packets: run \
             `rocemark detach` first"
        );
        after.mirror = self.mirror;
        after.consumes = self.consumes;
        after.idle_timeout = self.idle_timeout.unwrap_or(after.idle_timeout);

        let mut delta = self.whole(before.is_none());
        if self.is_daemon() {
            if let Some(previous) = self.remember_in(&mut after) {
                delta = self.since(&previous);
            }
            self.respect_trial_and_mode(&mut delta, &after);
        }
        if delta.has_policy {
            self.policy.check_replaces(&after.policy()?)?;
        }
        match self.revert_after {
            Some(length) => Trial::start(&mut after, length),
            None => after.exempt_from_trial(self, &delta),
        }
        if delta.has_policy {
            after.policy_text.clone_from(&self.policy.text);
            after.policy_path.clone_from(&self.policy.path);
            after.undone_policy = None;
        }
        after.mode = delta.mode.unwrap_or(after.mode);
        after.take_rdma(delta.rdma, self.revert_after.is_some());
        for pattern in delta.patterns {
            if !self.follows {
                after.readmit(pattern, self.revert_after.is_some());
            }
            after.add_pattern(pattern, self.revert_after.is_some());
        }
        Ok(after)
    }

    /// Whether it asks for anything that `settings` do not have.
    pub(super) fn would_change(&self, settings: &DatapathSettings) -> bool {
        let daemons = settings.daemons.clone();
        !self
            .applied_to(Some(settings))
            .is_ok_and(|after| DatapathSettings { daemons, ..after } == *settings)
    }

    fn whole(&self, is_first: bool) -> Delta<'_> {
        let has_policy = is_first || !self.keeps_policy;
        let mode = self.mode.or(has_policy.then_some(self.policy.mode));
        let rdma = self.rdma_on(self.follows);
        Delta { patterns: self.patterns.iter().collect(), has_policy, mode, rdma }
    }

    fn rdma_on(&self, may_defer: bool) -> RdmaDelta<'_> {
        let Some(excluded) = &self.rdma else { return RdmaDelta::None };
        let only_observes = self.rdma_only_observes;
        RdmaDelta::On { excluded, only_observes, defers: may_defer && only_observes }
    }

    fn as_remembered(&self) -> DaemonRequest {
        let has_policy = self.policy.path.is_some() || !self.keeps_policy;
        DaemonRequest {
            patterns: self.patterns.clone(),
            policy_path: self.policy.path.clone(),
            policy_checksum: has_policy.then(|| checksum(&self.policy.text)),
            mode: self.mode.or(has_policy.then_some(self.policy.mode)),
            rdma: self.rdma.clone(),
            rdma_only_observes: self.rdma_only_observes,
        }
    }

    /// Stores this as the agent's request, and returns the previous one.
    pub(super) fn remember_in(&self, settings: &mut DatapathSettings) -> Option<DaemonRequest> {
        let mut now = self.as_remembered();
        let previous = settings.daemons.pop();
        // A start with a damaged file must not make the mended file look new.
        if let Some(previous) = &previous
            && now.policy_checksum.is_none()
        {
            now.policy_path.clone_from(&previous.policy_path);
            now.policy_checksum = previous.policy_checksum;
            now.mode = now.mode.or(previous.mode);
        }
        settings.daemons = vec![now];
        previous
    }

    fn since(&self, previous: &DaemonRequest) -> Delta<'_> {
        let now = self.as_remembered();
        // The site's file, if it was not named, counts only for an agent that has had it before.
        let counts = !self.keeps_policy || now.policy_path == previous.policy_path;
        let is_same = (&now.policy_path, now.policy_checksum)
            == (&previous.policy_path, previous.policy_checksum);
        let mode = if counts { now.mode } else { self.mode };
        let had_enforced = previous.rdma.is_some() && !previous.rdma_only_observes;
        let rdma = if (&now.rdma, now.rdma_only_observes)
            == (&previous.rdma, previous.rdma_only_observes)
        {
            RdmaDelta::None
        } else if now.rdma.is_none() && now.patterns == previous.patterns {
            RdmaDelta::Off
        } else {
            self.rdma_on(!had_enforced)
        };
        let is_new = |pattern: &&String| !previous.patterns.contains(pattern);
        Delta {
            patterns: self.patterns.iter().filter(is_new).collect(),
            has_policy: counts && now.policy_checksum.is_some() && !is_same,
            mode: mode.filter(|_| mode != previous.mode),
            rdma,
        }
    }

    /// Keeps the agent's policy from ending a trial, or from inheriting `drop` mode.
    fn respect_trial_and_mode(&self, delta: &mut Delta<'_>, settings: &DatapathSettings) {
        if !delta.has_policy {
            return;
        }
        // The agent's policy is on trial, or was undone after one. Taking it up now would make the
        // trial final, or repeat it.
        let is_on_trial = settings.trial.is_some() && settings.policy_text == self.policy.text;
        if is_on_trial || settings.undone_policy == Some(checksum(&self.policy.text)) {
            delta.has_policy = false;
            if self.mode.is_none() {
                delta.mode = None;
            }
        } else if settings.mode == Mode::Drop && settings.policy_path != self.policy.path {
            // That mode was meant for another policy.
            delta.mode = self.as_remembered().mode;
        }
    }

    /// Says where another command's work has outlasted this agent's request.
    pub(super) fn warn_of_differences(&self, settings: &DatapathSettings) {
        if let Some(path) = &self.policy.path
            && !self.keeps_policy
            && settings.policy_text != self.policy.text
        {
            log::warn!(
                "the pinned policy stays, as another command set it after {} last changed. \
                 `rocemark attach --policy` replaces it",
                printable_path(path)
            );
        }
        if self.mode.is_some_and(|mode| mode != settings.mode) {
            log::warn!(
                "the mode stays {}, as another command set it. `rocemark attach --mode` changes it",
                settings.mode.name()
            );
        }
        if self.rdma.is_some() && settings.rdma.is_none() {
            log::warn!(
                "the verbs kprobe stays off, as another command left it. `rocemark attach --rdma` \
                 brings it back"
            );
        }
        let is_detached = |pattern: &&String| !matches_any(&settings.patterns, pattern);
        let excluded = settings.excluded.iter().filter(|name| matches_any(&self.patterns, name));
        for name in self.patterns.iter().filter(is_detached).chain(excluded) {
            log::warn!(
                "{} stays as `rocemark detach` left it. `rocemark attach -i {}` brings it back",
                printable(name),
                quoted(name)
            );
        }
    }
}

impl DatapathSettings {
    /// A device that was left alone stays so, until a request names others.
    fn take_rdma(&mut self, delta: RdmaDelta<'_>, is_on_trial: bool) {
        match delta {
            RdmaDelta::None => {}
            RdmaDelta::Off => self.rdma = None,
            RdmaDelta::On { excluded, only_observes, defers } => {
                if let Some(trial) = &mut self.trial {
                    trial.added_rdma = is_on_trial && (trial.added_rdma || self.rdma.is_none());
                }
                let rdma =
                    self.rdma.get_or_insert(RdmaSettings { only_observes, ..Default::default() });
                if !defers {
                    let replaced = std::mem::replace(&mut rdma.only_observes, only_observes);
                    if let Some(trial) = &mut self.trial {
                        let previous = trial.rdma_only_observed.unwrap_or(replaced);
                        trial.rdma_only_observed =
                            (is_on_trial && previous != only_observes).then_some(previous);
                    }
                }
                if excluded.is_empty() {
                    return;
                }
                let replaced = std::mem::replace(&mut rdma.excluded, excluded.to_vec());
                if let Some(trial) = &mut self.trial {
                    let previous = trial.rdma_excluded.take().unwrap_or(replaced);
                    trial.rdma_excluded = (is_on_trial && previous != excluded).then_some(previous);
                }
            }
        }
    }

    /// Brings back what `detach` took out.
    fn readmit(&mut self, pattern: &str, is_on_trial: bool) {
        let is_named = |name: &String| matches(pattern, name);
        let readmitted: Vec<String> = self.excluded.extract_if(.., |name| is_named(name)).collect();
        match &mut self.trial {
            Some(trial) if is_on_trial => trial.excluded.extend(readmitted),
            Some(trial) => trial.excluded.retain(|name| !is_named(name)),
            None => {}
        }
    }

    fn add_pattern(&mut self, pattern: &String, is_on_trial: bool) {
        let mut covering = self.patterns.clone();
        if !is_on_trial && let Some(trial) = &mut self.trial {
            // What is added for good must not depend on a pattern that the trial takes back.
            trial.added_patterns.retain(|added| added != pattern);
            covering.retain(|known| !trial.added_patterns.contains(known));
        }
        let is_covered = if is_pattern(pattern) {
            covering.contains(pattern)
        } else {
            matches_any(&covering, pattern)
        };
        if is_covered {
            return;
        }
        self.patterns.push(pattern.clone());
        if is_on_trial && let Some(trial) = &mut self.trial {
            trial.added_patterns.push(pattern.clone());
        }
    }

    /// What a command sets for good during a trial is still there after the trial is undone.
    fn exempt_from_trial(&mut self, request: &AttachRequest, delta: &Delta<'_>) {
        let Some(trial) = &mut self.trial else { return };
        if delta.has_policy {
            trial.policy_text.clone_from(&request.policy.text);
            trial.policy_path.clone_from(&request.policy.path);
        }
        // A mode that was chosen for the policy on trial could do harm under the earlier one.
        let fits_previous_policy = delta.has_policy || trial.policy_text == self.policy_text;
        if let Some(mode) = delta.mode
            && (fits_previous_policy || mode == Mode::Observe)
        {
            trial.mode = mode;
        }
    }

    /// Keeps interfaces covered that were renamed while no process was following them.
    pub(super) fn keep_renamed(&mut self, links: &[LinkInfo]) {
        for link in links {
            if self.interface(link.index).is_some() && !self.selects(link) {
                self.readmit(&link.name, false);
                self.add_pattern(&link.name, false);
            }
        }
    }
}
