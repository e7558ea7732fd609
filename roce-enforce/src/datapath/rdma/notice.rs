//! Tells the users of a node which classes queue pairs are to have, so that `exec` can refuse one
//! and a job can be started with its own.
//!
//! Only root can read the probe's maps. A notice has the classes, and the cgroups and tenants that
//! get them. It has no rule's name, and no address or comment of the policy.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use roce_common::packet::Class;
use roce_linux::host::jobs::{self, RUN_DIRECTORY};
use roce_linux::{Root, uverbs};
use roce_model::host::{Owner, QueuePair};
use roce_model::policy::{ClassJudge, Dscp, Mode, Policy, Rule, TenantKeys, Tos, Wanted};
use serde::{Deserialize, Serialize};

use crate::datapath::{DatapathMaps, DatapathSettings};

const PREFIX: &str = "classes-";

/// What one attached verbs kprobe does to classes, in a file that every user can read.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClassNotice {
    mode: Mode,
    /// The class that RoCE gets where no rule gives another.
    pub dscp: Dscp,
    /// The other classes that a queue pair keeps.
    kept: Vec<Dscp>,
    rules: Vec<Outline>,
    /// See [`uverbs::module`]. The probe does not outlive it.
    module: Option<u64>,
    /// The process with which the probe ends. `None` if it is pinned.
    owner: Option<u32>,
    /// The probe cannot write, or has no port.
    #[serde(default)]
    only_watches: bool,
    /// All ports are to be left alone, or one's driver would take a variable's byte for a DSCP.
    #[serde(default)]
    forbids_variables: bool,
    /// Whether any rule does, also one for TCP.
    #[serde(default)]
    pub(crate) asks_for_qos: bool,
}

/// A rule that can match a queue pair.
#[derive(Debug, Serialize, Deserialize)]
struct Outline {
    cgroup: Option<String>,
    #[serde(default, skip_serializing_if = "TenantKeys::is_empty")]
    tenant: TenantKeys,
    dscp: Option<Dscp>,
    /// It also asks for an address, a port, a VLAN or an interface.
    is_narrower: bool,
}

impl ClassNotice {
    /// The notice of a pinned probe which enforces `policy`.
    pub fn new(policy: &Policy, mode: Mode, root: &Root) -> Self {
        let outline = |rule: &Rule| Outline {
            cgroup: rule.cgroup.clone(),
            tenant: rule.tenant.clone(),
            dscp: rule.dscp,
            is_narrower: rule.direction.is_some() || rule.is_narrow(),
        };
        Self {
            mode,
            dscp: policy.roce.dscp,
            kept: policy.roce.kept_by_queue_pairs().collect(),
            rules: policy.rules.iter().filter(|rule| rule.can_match_roce()).map(outline).collect(),
            module: uverbs::module(root),
            owner: None,
            only_watches: false,
            forbids_variables: false,
            asks_for_qos: policy.rules.iter().any(|rule| !rule.tenant.qos.is_empty()),
        }
    }

    /// The notices of the probes that are attached now.
    pub fn in_force(root: &Root) -> Vec<Self> {
        let read = |name: &String| {
            serde_json::from_slice::<Self>(&root.bytes(&format!("{RUN_DIRECTORY}/{name}")).ok()?)
                .ok()
        };
        let holds = |notice: &Self| {
            notice.module == uverbs::module(root)
                && notice.owner.is_none_or(|pid| root.exists(&format!("/proc/{pid}")))
        };
        let names = root.list(RUN_DIRECTORY);
        names
            .iter()
            .filter(|name| name.starts_with(PREFIX))
            .filter_map(read)
            .filter(holds)
            .collect()
    }

    /// The probe's mode, if that is one that corrects, whether or not it can.
    pub fn correcting_mode(&self) -> Option<Mode> {
        Some(self.mode).filter(|mode| *mode != Mode::Observe)
    }

    /// The class that this process's queue pairs would get in place of `asked`, if that is certain.
    pub fn undoes(&self, asked: Tos, root: &Root) -> Option<Dscp> {
        if self.only_watches {
            return None;
        }
        let is_kept = |rule: &Outline| rule.dscp.is_none();
        self.instead_of(asked, jobs::own(root), is_kept)
    }

    /// As [`Self::undoes`], if no narrower rule can give one of them another class.
    pub fn gives_everywhere(&self, asked: Tos, root: &Root) -> Option<Dscp> {
        let dscp = self.undoes(asked, root)?;
        self.instead_of(asked, jobs::own(root), |rule| rule.dscp != Some(dscp))
    }

    /// The class to start a job with in place of `asked`, if that is certain.
    ///
    /// A variable holds for all of a job's queue pairs. So none is set where that would keep the
    /// probe from treating some of them as a narrower rule says, or where its tenant has such a rule
    /// and a later one may be another tenant's.
    pub(crate) fn at_start(&self, asked: Tos, owner: &Owner) -> Option<Dscp> {
        if self.forbids_variables {
            return None;
        }
        let objects = |rule: &Outline| {
            !rule.tenant.is_empty()
                || !self.only_watches && (rule.dscp.is_none() || self.mode == Mode::Fill)
        };
        self.instead_of(asked, owner.clone(), objects)
    }

    /// A narrower rule lets the class stand if it gives that class or `objects`, and is otherwise
    /// taken not to match.
    fn instead_of(
        &self,
        asked: Tos,
        owner: Owner,
        objects: impl Fn(&Outline) -> bool,
    ) -> Option<Dscp> {
        if self.mode == Mode::Observe || self.mode == Mode::Fill && asked.dscp().value() != 0 {
            return None;
        }
        let mut policy = Policy::default();
        policy.roce.dscp = self.dscp;
        policy.roce.cnp_dscp = self.dscp;
        policy.roce.allow.clone_from(&self.kept);
        let counts =
            |rule: &&Outline| !rule.is_narrower || rule.dscp == Some(asked.dscp()) || objects(rule);
        let rule = |outline: &Outline| Rule {
            classes: vec![Class::Roce],
            cgroup: outline.cgroup.clone(),
            tenant: outline.tenant.clone(),
            dscp: outline.dscp.filter(|_| !outline.is_narrower),
            ..Rule::default()
        };
        policy.rules = self.rules.iter().filter(counts).map(rule).collect();
        let qp =
            QueuePair { owner: owner.into(), requested_tos: Some(asked), ..QueuePair::default() };
        match ClassJudge::new(&policy).wanted(&qp) {
            Wanted::Another(dscp) => Some(dscp),
            Wanted::AsItIs | Wanted::Unknown => None,
        }
    }

    /// Publishes it under `id`, which is the id of the probe's control map.
    pub fn write(&self, id: u32, root: &Root) -> Result<()> {
        let directory = root.path(RUN_DIRECTORY);
        jobs::make_public(root, RUN_DIRECTORY)?;
        let draft = tempfile::NamedTempFile::new_in(&directory)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        serde_json::to_writer(io::BufWriter::new(&draft), self)?;
        draft.persist(directory.join(format!("{PREFIX}{id}")))?;
        Ok(())
    }

    /// Brings the notice of `state` in line with `settings`. Marking does not depend on it.
    pub(in crate::datapath) fn follow(
        state: &DatapathMaps,
        settings: &DatapathSettings,
        policy: &Policy,
    ) {
        let has_ports =
            settings.rdma.iter().any(|rdma| rdma.covered(&policy.host).next().is_some());
        let can_write = state.rdma().is_ok_and(|maps| maps.power().can_write());
        if settings.rdma_mode() == Mode::Observe && !policy.has_tenants() {
            return Self::withdraw(state.id);
        }
        let written = Root::new(Path::new("/")).and_then(|root| {
            let forbids_variables = settings.rdma.iter().any(|rdma| {
                rdma.misreading(&policy.host).next().is_some()
                    || !has_ports && !rdma.ports.is_empty()
            });
            let notice = Self {
                owner: (!state.is_pinned).then(std::process::id),
                only_watches: !has_ports || !can_write,
                forbids_variables,
                ..Self::new(policy, settings.rdma_mode(), &root)
            };
            notice.write(state.id, &root)
        });
        if let Err(error) = written {
            log::warn!(
                "cannot write to {RUN_DIRECTORY}, so jobs cannot be told their class: {error:#}"
            );
        }
    }

    pub(in crate::datapath) fn withdraw(id: u32) {
        match fs::remove_file(format!("{RUN_DIRECTORY}/{PREFIX}{id}")) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                log::debug!("the notice in {RUN_DIRECTORY} stays: {error}");
            }
            _ => {}
        }
    }
}
