//! What a command asks of the datapath.

use std::path::PathBuf;
use std::time::Duration;

use roce_model::policy::{Mode, Policy};

use super::{Hook, PinDir, TcAttach};

#[derive(Clone, Debug)]
pub struct AttachRequest {
    pub patterns: Vec<String>,
    /// Asks for the verbs probe, on all devices but those that these patterns match.
    pub rdma: Option<Vec<String>>,
    /// The probe is to change nothing, whatever the mode.
    pub rdma_only_observes: bool,
    pub policy: Policy,
    /// The policy was not named, so that of pinned state goes first.
    pub keeps_policy: bool,
    /// It overrides the policy's.
    pub mode: Option<Mode>,
    /// The next three keep what pinned state has, if `None`.
    pub hook: Option<Hook>,
    pub max_flows: Option<u32>,
    pub idle_timeout: Option<Duration>,
    pub tc_attach: TcAttach,
    pub mirror: bool,
    pub consumes: bool,
    pub pins: Option<PinDir>,
    /// Whether this process stays, to attach to what appears later.
    pub follows: bool,
    /// Makes the change a [`super::trial::Trial`] of this length.
    pub revert_after: Option<Duration>,
    /// A policy that is read again may drop SSH.
    pub may_lock_out: bool,
    /// The tree that holds `sys/fs/cgroup`.
    pub root: PathBuf,
    pub logs: bool,
}

impl AttachRequest {
    /// For `patterns`, with every default, and for as long as this process lives.
    pub fn new(patterns: &[&str], policy: Policy, mode: Mode) -> Self {
        Self {
            patterns: patterns.iter().map(|&pattern| pattern.into()).collect(),
            rdma: None,
            rdma_only_observes: false,
            policy,
            keeps_policy: false,
            mode: Some(mode),
            hook: None,
            max_flows: None,
            idle_timeout: None,
            tc_attach: TcAttach::Auto,
            mirror: false,
            consumes: false,
            pins: None,
            follows: true,
            revert_after: None,
            may_lock_out: false,
            root: "/".into(),
            logs: false,
        }
    }

    /// Whether it is from a process that stays with pinned state, and so has to own that.
    pub(super) fn is_daemon(&self) -> bool {
        self.follows && self.pins.is_some()
    }
}
