//! What a command asks of the datapath.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::removal::require_same_namespace;
use super::{Hook, PinDir, Settings, State, TcAttach, interfaces};
use crate::netlink::link::Link;
use crate::policy::{Mode, Policy, matches_any};

#[derive(Clone, Debug)]
pub struct Request {
    pub patterns: Vec<String>,
    pub policy: Policy,
    pub policy_path: Option<PathBuf>,
    pub mode: Mode,
    /// The policy, or the mode, is only a default, and that of pinned state goes first.
    pub keeps_policy: bool,
    pub keeps_mode: bool,
    /// The next three keep what pinned state has, if `None`.
    pub hook: Option<Hook>,
    pub max_flows: Option<u32>,
    pub idle_timeout: Option<Duration>,
    pub tc_attach: TcAttach,
    pub mirror: bool,
    pub pins: Option<PinDir>,
    /// Whether this process stays, to attach to what appears later.
    pub follows: bool,
    /// The tree that holds `sys/fs/cgroup`.
    pub root: PathBuf,
    pub logs: bool,
}

impl Request {
    /// For `patterns`, with every default, and for as long as this process lives.
    pub fn new(patterns: &[&str], policy: Policy, mode: Mode) -> Self {
        Self {
            patterns: patterns.iter().map(|&pattern| pattern.into()).collect(),
            policy,
            policy_path: None,
            mode,
            keeps_policy: false,
            keeps_mode: false,
            hook: None,
            max_flows: None,
            idle_timeout: None,
            tc_attach: TcAttach::Auto,
            mirror: false,
            pins: None,
            follows: true,
            root: "/".into(),
            logs: false,
        }
    }

    /// Fills in what is left open from pinned state, and refuses what cannot change in place.
    pub(super) fn inherit(
        &mut self,
        state: &State,
        before: &Settings,
        links: &[Link],
    ) -> Result<()> {
        require_same_namespace(before)?;
        if *self.hook.get_or_insert(before.hook) != before.hook {
            bail!(
                "ingress cannot move between tc and XDP without missing or doubling packets: \
                 run `rocemark detach` first"
            );
        }
        if self.max_flows.is_some_and(|flows| flows != state.capacity()) {
            bail!(
                "the pinned table has room for {} flows and cannot be resized: leave out \
                 --max-flows, or run `rocemark detach` first",
                state.capacity()
            );
        }
        self.idle_timeout.get_or_insert(before.idle_timeout);
        if self.keeps_policy {
            (self.policy, self.policy_path) = (before.policy()?, before.policy_path.clone());
        }
        if self.keeps_mode {
            self.mode = before.mode;
        } else if self.mode != before.mode {
            log::info!("the mode changes from {} to {}", before.mode.name(), self.mode.name());
        }
        if !self.follows {
            // `attach` only ever adds: interfaces stay covered, also under a new name.
            let kept = links
                .iter()
                .filter(|link| before.interfaces.iter().any(|known| known.index == link.index));
            let mut patterns = before.patterns.clone();
            for name in self.patterns.iter().chain(kept.map(|link| &link.name)) {
                if !patterns.contains(name)
                    && (interfaces::is_pattern(name) || !matches_any(&patterns, name))
                {
                    patterns.push(name.clone());
                }
            }
            self.patterns = patterns;
        }
        Ok(())
    }
}
