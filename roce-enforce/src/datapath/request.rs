//! What a command asks of the datapath.

use std::path::PathBuf;
use std::time::Duration;

use roce_model::policy::{Mode, Policy};

use super::{Hook, PinDir, TcAttach};

/// What to attach, and how. Start from [`Self::new`].
#[derive(Clone, Debug)]
pub struct AttachRequest {
    /// The interfaces, by name or by a pattern such as `ens*`.
    pub patterns: Vec<String>,
    /// Asks for the verbs kprobe, on all devices but those that these patterns match.
    pub rdma: Option<Vec<String>>,
    /// The probe is to change nothing, whatever the mode.
    pub rdma_only_observes: bool,
    /// Which traffic gets which class.
    pub policy: Policy,
    /// The policy was not named, so a pinned one stays in force.
    pub keeps_policy: bool,
    /// Overrides the policy's mode.
    pub mode: Option<Mode>,
    /// Where ingress is handled. `None` is as pinned state has it, or else tc.
    pub hook: Option<Hook>,
    /// Room in the flow table. `None` is that of pinned state, or else [`super::DEFAULT_FLOWS`].
    pub max_flows: Option<u32>,
    /// `None` is that of pinned state, or else [`super::DEFAULT_IDLE_TIMEOUT`].
    pub idle_timeout: Option<Duration>,
    /// For hooks that are new. Those that exist keep their kind.
    pub tc_attach: TcAttach,
    /// The interfaces receive a switch's copies, so the packets inside ERSPAN and GRE are counted.
    pub mirror: bool,
    /// XDP discards those copies once they are counted.
    pub consumes: bool,
    /// Where to pin, so that it stays attached with no process. State that is there is updated in
    /// place.
    pub pins: Option<PinDir>,
    /// Whether this process stays, to attach to what appears later.
    pub follows: bool,
    /// Makes the change a [`super::trial::Trial`] of this length.
    pub revert_after: Option<Duration>,
    /// Lets [`super::Attachment::set_policy`] take a policy that can drop SSH.
    pub may_lock_out: bool,
    /// The tree that holds `sys/fs/cgroup`.
    pub root: PathBuf,
    /// The programs explain malformed packets. See [`super::Attachment::take_logger`].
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
