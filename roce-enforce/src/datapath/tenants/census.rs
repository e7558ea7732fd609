//! Goes through the cgroups that rules by tenant may tell apart.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use roce_common::tenant::{CgroupEntry, MAX_CGROUPS, MAX_DEPTH};
use roce_common::verdict::RuleMask;
use roce_linux::Root;
use roce_linux::host::cgroups::{self, ROOT_ID};
use roce_linux::host::jobs::{self, Jobs};
use roce_model::host::{CgroupPlace, Scheduler, Tenant};
use roce_model::policy::{Compiled, Policy};

/// The jobs of a node at one moment. It is empty for a policy with no rule by tenant.
#[derive(Default)]
pub struct Census {
    /// By the cgroup's id.
    pub entries: HashMap<u64, CgroupEntry>,
    /// The cgroups at which a rule begins to match, or may.
    pub(super) jobs: Vec<Job>,
    /// The cgroups for which there was no room.
    pub(super) left_out: usize,
    /// The schedulers that a rule asks and that have jobs, but no cgroup where it is looked for.
    pub(super) homeless: Vec<Scheduler>,
    /// Where a change would show that it is out of date.
    pub directories: Vec<PathBuf>,
}

pub(super) struct Job {
    pub id: u64,
    pub cgroup: String,
    pub directory: PathBuf,
    pub tenant: Tenant,
}

struct Walk<'a> {
    policy: &'a Policy,
    compiled: &'a Compiled<'a>,
    top: PathBuf,
    jobs: &'a Jobs<'a>,
    homes: BTreeSet<Scheduler>,
    census: Census,
}

impl Census {
    pub fn take(policy: &Policy, compiled: &Compiled<'_>, root: &Path) -> Result<Self> {
        if !compiled.has_tenants() {
            return Ok(Self::default());
        }
        let top = cgroups::cgroup_tree(root)?;
        let root = Root::new(root)?;
        let jobs = Jobs::new(&root);
        let directories = [jobs::NOTES, jobs::POD_LOGS].map(|path| root.path(path)).into();
        let census = Self { directories, ..Self::default() };
        let mut walk = Walk { policy, compiled, top, jobs: &jobs, homes: BTreeSet::new(), census };
        walk.visit(ROOT_ID, "", 0, None);
        let asked: BTreeSet<Scheduler> =
            policy.rules.iter().filter_map(|rule| rule.tenant.scheduler()).collect();
        let homeless = asked.difference(&walk.homes).copied();
        let homeless = homeless.filter(|&scheduler| jobs.has_any(scheduler)).collect();
        Ok(Self { homeless, ..walk.census })
    }
}

impl Walk<'_> {
    /// A cgroup keeps its entry only if it, or one below it, differs from what it would inherit.
    fn visit(&mut self, id: u64, path: &str, depth: u32, parent: Option<&CgroupEntry>) {
        let tenant = self.jobs.tenant_of(path);
        let entry = self.compiled.entry_of(path, &tenant);
        let differs = parent.is_none_or(|parent| {
            entry != CgroupEntry { own: parent.inherited(), doubtful_below: RuleMask::default() }
        });
        let directory = self.top.join(path.trim_start_matches('/'));
        if parent.is_some_and(|parent| parent.own != entry.own) {
            let (cgroup, directory) = (path.into(), directory.clone());
            self.census.jobs.push(Job { id, cgroup, directory, tenant });
        }
        if let CgroupPlace::Home(scheduler) = CgroupPlace::of(path) {
            self.homes.insert(scheduler);
        }
        if self.census.entries.len() >= MAX_CGROUPS as usize {
            self.census.left_out += usize::from(differs);
            return;
        }
        self.census.entries.insert(id, entry);
        let with_own = self.census.entries.len();
        if depth < MAX_DEPTH && self.policy.rules.iter().any(|rule| rule.looks_below(path)) {
            self.census.directories.push(directory);
            // The oldest come first, so a job that has its entry never loses it to a new one.
            let mut children: Vec<_> = cgroups::children(&self.top, path).collect();
            children.sort_unstable();
            for (id, child) in children {
                self.visit(id, &child, depth + 1, Some(&entry));
            }
        }
        if !differs && self.census.entries.len() == with_own {
            self.census.entries.remove(&id);
        }
    }
}
