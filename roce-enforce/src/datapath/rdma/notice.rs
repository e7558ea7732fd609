//! Tells the users of a node which classes the verbs probe corrects, so that `exec` can refuse one.
//!
//! Only root can read the probe's maps. A notice has the classes and the cgroups that get them, and
//! no name, address or comment of the policy.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use roce_common::packet::Class;
use roce_linux::host::owner_in_cgroup;
use roce_linux::{Root, uverbs};
use roce_model::host::QueuePair;
use roce_model::policy::{ClassJudge, Dscp, Mode, Policy, Rule, Tos, Wanted};
use serde::{Deserialize, Serialize};

use crate::datapath::{DatapathMaps, DatapathSettings};

const DIRECTORY: &str = "/run/rocemark";
const PREFIX: &str = "classes-";

/// What one attached verbs probe does to classes, in a file that every user can read.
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
}

/// A rule that can match a queue pair.
#[derive(Debug, Serialize, Deserialize)]
struct Outline {
    cgroup: Option<String>,
    dscp: Option<Dscp>,
    /// It also asks for an address, a port, a VLAN or an interface.
    is_narrower: bool,
}

impl ClassNotice {
    /// The notice of a pinned probe which enforces `policy`.
    pub fn new(policy: &Policy, mode: Mode, root: &Root) -> Self {
        let outline = |rule: &Rule| {
            let lists = [&rule.port, &rule.src_port, &rule.dst_port].map(Vec::len);
            let more = [rule.src.len(), rule.dst.len(), rule.vlan.len(), rule.interface.len()];
            let is_narrower = rule.direction.is_some() || lists.iter().chain(&more).any(|&n| n > 0);
            Outline { cgroup: rule.cgroup.clone(), dscp: rule.dscp, is_narrower }
        };
        Self {
            mode,
            dscp: policy.roce.dscp,
            kept: policy.roce.kept_by_queue_pairs().collect(),
            rules: policy.rules.iter().filter(|rule| rule.can_match_roce()).map(outline).collect(),
            module: uverbs::module(root),
            owner: None,
        }
    }

    /// The notices of the probes that are attached now.
    pub fn in_force(root: &Root) -> Vec<Self> {
        let read = |name: &String| {
            serde_json::from_slice::<Self>(&root.bytes(&format!("{DIRECTORY}/{name}")).ok()?).ok()
        };
        let holds = |notice: &Self| {
            notice.module == uverbs::module(root)
                && notice.owner.is_none_or(|pid| root.exists(&format!("/proc/{pid}")))
        };
        let names = root.list(DIRECTORY);
        names
            .iter()
            .filter(|name| name.starts_with(PREFIX))
            .filter_map(read)
            .filter(holds)
            .collect()
    }

    /// The class that this process's queue pairs would get in place of `asked`, if that is certain.
    pub fn undoes(&self, asked: Tos, root: &Root) -> Option<Dscp> {
        if self.mode == Mode::Fill && asked.dscp().value() != 0 {
            return None;
        }
        let mut policy = Policy::default();
        policy.roce.dscp = self.dscp;
        policy.roce.cnp_dscp = self.dscp;
        policy.roce.allow.clone_from(&self.kept);
        // A narrower rule is taken to match if that would let the class stand, and else not to.
        let counts = |rule: &&Outline| {
            !rule.is_narrower || rule.dscp.is_none_or(|dscp| dscp == asked.dscp())
        };
        let rule = |outline: &Outline| Rule {
            classes: vec![Class::Roce],
            cgroup: outline.cgroup.clone(),
            dscp: outline.dscp,
            ..Rule::default()
        };
        policy.rules = self.rules.iter().filter(counts).map(rule).collect();
        let mut owner = owner_in_cgroup(&root.text("/proc/self/cgroup").unwrap_or_default());
        // In a container's cgroup namespace, its own is shown as the root.
        owner.cgroup.take_if(|cgroup| cgroup == "/");
        let qp =
            QueuePair { owner: owner.into(), requested_tos: Some(asked), ..QueuePair::default() };
        match ClassJudge::new(&policy).wanted(&qp) {
            Wanted::Another(dscp) => Some(dscp),
            Wanted::AsItIs | Wanted::Unknown => None,
        }
    }

    /// Publishes it under `id`, which is the id of the probe's control map.
    pub fn write(&self, id: u32, root: &Root) -> Result<()> {
        let directory = root.path(DIRECTORY);
        fs::create_dir_all(&directory)?;
        // Whatever the umask. The journals in there have directories of their own.
        fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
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
        if settings.rdma_mode() == Mode::Observe || !has_ports || !can_write {
            return Self::withdraw(state.id);
        }
        let written = Root::new(Path::new("/")).and_then(|root| {
            let owner = (!state.is_pinned).then(std::process::id);
            Self { owner, ..Self::new(policy, settings.mode, &root) }.write(state.id, &root)
        });
        if let Err(error) = written {
            log::warn!(
                "cannot write to {DIRECTORY}, so `exec` cannot tell which classes last: {error:#}"
            );
        }
    }

    pub(in crate::datapath) fn withdraw(id: u32) {
        match fs::remove_file(format!("{DIRECTORY}/{PREFIX}{id}")) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                log::debug!("the notice in {DIRECTORY} stays: {error}");
            }
            _ => {}
        }
    }
}
