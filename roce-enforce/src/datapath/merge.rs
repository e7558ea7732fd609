//! What a request changes in the settings.
//!
//! Pinned settings are the one truth. A command changes what it names and only adds interfaces. A
//! daemon repeats its request at each reload and restart, so it changes only what differs from the
//! last time that it asked: anything else would undo what other commands did meanwhile.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use roce_linux::netlink::link::Link;
use roce_model::policy::{Mode, is_pattern, matches, matches_any};
use roce_model::text::{printable, printable_path, quoted};
use serde::{Deserialize, Serialize};

use super::rdma::RdmaSettings;
use super::removal::require_same_namespace;
use super::trial::Trial;
use super::{DEFAULT_IDLE_TIMEOUT, Request, Settings, own_namespace};

/// The settings have a fixed size, so only the latest daemons are remembered.
const MAX_DAEMONS: usize = 8;

/// What a daemon asked for.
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

/// The parts of a request that are new.
struct News<'a> {
    patterns: Vec<&'a String>,
    has_policy: bool,
    mode: Option<Mode>,
    rdma: RdmaNews<'a>,
}

#[derive(Clone, Copy)]
enum RdmaNews<'a> {
    None,
    On {
        excluded: &'a [String],
        only_observes: bool,
        /// A probe that is on already goes on as it is. So a daemon that is upgraded to one that
        /// observes does not end the rewriting that another command began.
        defers: bool,
    },
    /// A daemon that had asked for the probe has started without it.
    Off,
}

impl Request {
    /// The settings after this request. Their interfaces and cgroups are yet to be looked up.
    pub(super) fn merged(&self, before: Option<&Settings>) -> Result<Settings> {
        self.merged_since(None, before)
    }

    /// The same for a running daemon, which knows its `earlier` request best.
    pub(super) fn reloaded(&self, earlier: &Self, before: &Settings) -> Result<Settings> {
        let has_file = earlier.policy.path.is_some();
        self.merged_since(has_file.then(|| earlier.as_daemon()), Some(before))
    }

    fn merged_since(
        &self,
        earlier: Option<DaemonRequest>,
        before: Option<&Settings>,
    ) -> Result<Settings> {
        let mut after = match before {
            Some(before) => before.clone(),
            None => Settings {
                hook: self.hook.unwrap_or_default(),
                idle_timeout: DEFAULT_IDLE_TIMEOUT,
                namespace: own_namespace()?,
                ..Settings::default()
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

        let mut news = self.as_news(before.is_none());
        if self.follows && self.pins.is_some() {
            let stored = self.remember_in(&mut after);
            if let Some(earlier) = earlier.or(stored) {
                news = self.news_since(&earlier);
            }
            self.keep_in_step(&mut news, &after);
        }
        if news.has_policy {
            self.policy.check_replaces(&after.policy()?)?;
        }
        match self.revert_after {
            Some(length) => Trial::start(&mut after, length),
            None => after.exempt_from_trial(self, &news),
        }
        if news.has_policy {
            after.policy_text.clone_from(&self.policy.text);
            after.policy_path.clone_from(&self.policy.path);
            after.undone_policy = None;
        }
        after.mode = news.mode.unwrap_or(after.mode);
        after.take_rdma(news.rdma, self.revert_after.is_some());
        for pattern in news.patterns {
            if !self.follows {
                after.readmit(pattern, self.revert_after.is_some());
            }
            after.add_pattern(pattern, self.revert_after.is_some());
        }
        Ok(after)
    }

    fn as_news(&self, is_first: bool) -> News<'_> {
        let has_policy = is_first || !self.keeps_policy;
        let mode = self.mode.or(has_policy.then_some(self.policy.mode));
        let rdma = self.rdma_news(None);
        News { patterns: self.patterns.iter().collect(), has_policy, mode, rdma }
    }

    fn rdma_news(&self, earlier: Option<&DaemonRequest>) -> RdmaNews<'_> {
        let Some(excluded) = &self.rdma else { return RdmaNews::None };
        let only_observes = self.rdma_only_observes;
        let had_enforced =
            earlier.is_some_and(|earlier| earlier.rdma.is_some() && !earlier.rdma_only_observes);
        let defers = self.follows && only_observes && !had_enforced;
        RdmaNews::On { excluded, only_observes, defers }
    }

    fn as_daemon(&self) -> DaemonRequest {
        let has_file = self.policy.path.is_some();
        DaemonRequest {
            patterns: self.patterns.clone(),
            policy_path: self.policy.path.clone(),
            policy_checksum: has_file.then(|| checksum(&self.policy.text)),
            mode: self.mode.or(has_file.then_some(self.policy.mode)),
            rdma: self.rdma.clone(),
            rdma_only_observes: self.rdma_only_observes,
        }
    }

    /// Stores this daemon's request, and returns its last one. A daemon is known by its
    /// interfaces, or else by its policy file.
    fn remember_in(&self, settings: &mut Settings) -> Option<DaemonRequest> {
        let mut now = self.as_daemon();
        let daemons = &mut settings.daemons;
        let has_same_file = |known: &DaemonRequest| {
            now.policy_path.is_some() && known.policy_path == now.policy_path
        };
        let position = daemons.iter().position(|known| known.patterns == now.patterns);
        let position = position.or_else(|| daemons.iter().rposition(has_same_file));
        let earlier = position.map(|position| daemons[position].clone());
        if let Some(earlier) = &earlier
            && now.policy_path.is_none()
        {
            now.policy_path.clone_from(&earlier.policy_path);
            now.policy_checksum = earlier.policy_checksum;
            now.mode = now.mode.or(earlier.mode);
        }
        daemons.retain(|known| known.patterns != now.patterns);
        daemons.push(now);
        daemons.drain(..daemons.len().saturating_sub(MAX_DAEMONS));
        earlier
    }

    fn news_since(&self, earlier: &DaemonRequest) -> News<'_> {
        let now = self.as_daemon();
        let is_same_policy = now.policy_path == earlier.policy_path
            && now.policy_checksum == earlier.policy_checksum;
        let is_new = |pattern: &&String| !earlier.patterns.contains(pattern);
        let rdma =
            if now.rdma == earlier.rdma && now.rdma_only_observes == earlier.rdma_only_observes {
                RdmaNews::None
            } else if now.rdma.is_none() && now.patterns == earlier.patterns {
                RdmaNews::Off
            } else {
                self.rdma_news(Some(earlier))
            };
        News {
            rdma,
            patterns: self.patterns.iter().filter(is_new).collect(),
            has_policy: now.policy_path.is_some() && !is_same_policy,
            mode: if now.mode == earlier.mode { None } else { now.mode },
        }
    }

    /// Fits a daemon's news to what other commands have done to the policy.
    fn keep_in_step(&self, news: &mut News<'_>, settings: &Settings) {
        if !news.has_policy {
            return;
        }
        // The daemon's policy is on trial, or was undone after one. Taking it up now would make the
        // trial final, or repeat it.
        let is_on_trial = settings.trial.is_some() && settings.policy_text == self.policy.text;
        if is_on_trial || settings.undone_policy == Some(checksum(&self.policy.text)) {
            news.has_policy = false;
            if self.mode.is_none() {
                news.mode = None;
            }
        } else if settings.mode == Mode::Drop && settings.policy_path != self.policy.path {
            // That mode was meant for another policy.
            news.mode = self.as_daemon().mode;
        }
    }

    /// Says where another command's work has outlasted this daemon's request.
    pub(super) fn warn_of_differences(&self, settings: &Settings) {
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
                "the verbs probe stays off, as another command left it. `rocemark attach --rdma` \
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

impl Settings {
    /// A device that was left alone stays so, until a request names others.
    fn take_rdma(&mut self, news: RdmaNews<'_>, is_on_trial: bool) {
        match news {
            RdmaNews::None => {}
            RdmaNews::Off => self.rdma = None,
            RdmaNews::On { excluded, only_observes, defers } => {
                if let Some(trial) = &mut self.trial {
                    trial.added_rdma = is_on_trial && (trial.added_rdma || self.rdma.is_none());
                }
                let rdma =
                    self.rdma.get_or_insert(RdmaSettings { only_observes, ..Default::default() });
                if !defers {
                    let earlier = std::mem::replace(&mut rdma.only_observes, only_observes);
                    if let Some(trial) = &mut self.trial {
                        let way_back = trial.rdma_only_observed.unwrap_or(earlier);
                        trial.rdma_only_observed =
                            (is_on_trial && way_back != only_observes).then_some(way_back);
                    }
                }
                if excluded.is_empty() {
                    return;
                }
                let earlier = std::mem::replace(&mut rdma.excluded, excluded.to_vec());
                if let Some(trial) = &mut self.trial {
                    let way_back = trial.rdma_excluded.take().unwrap_or(earlier);
                    trial.rdma_excluded = (is_on_trial && way_back != excluded).then_some(way_back);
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
    fn exempt_from_trial(&mut self, request: &Request, news: &News<'_>) {
        let Some(trial) = &mut self.trial else { return };
        if news.has_policy {
            trial.policy_text.clone_from(&request.policy.text);
            trial.policy_path.clone_from(&request.policy.path);
        }
        // A mode that was chosen for the policy on trial could do harm under the earlier one.
        let is_for_the_way_back = news.has_policy || trial.policy_text == self.policy_text;
        if let Some(mode) = news.mode
            && (is_for_the_way_back || mode == Mode::Observe)
        {
            trial.mode = mode;
        }
    }

    /// Keeps interfaces covered that were renamed while no process was following them.
    pub(super) fn keep_renamed(&mut self, links: &[Link]) {
        for link in links {
            if self.interface(link.index).is_some() && !self.selects(link) {
                self.readmit(&link.name, false);
                self.add_pattern(&link.name, false);
            }
        }
    }
}
