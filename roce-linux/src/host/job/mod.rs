//! Reads a job's environment and files, as its own process sees them.

mod verbs_stack;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use roce_model::job::{Files, Job};

pub use self::verbs_stack::verbs_stack;
use super::owner::mapped_files;
use crate::Root;

/// Linux starts no program with more than 6 MiB of arguments and environment.
pub(super) const MAX_ENVIRONMENT_BYTES: u64 = 6 << 20;
const VERBS: &str = "/sys/class/infiniband_verbs";

struct Inside<'a> {
    root: &'a Root,
    /// A container has files of its own.
    prefix: String,
}

impl Files for Inside<'_> {
    fn read(&self, path: &str) -> Result<Option<String>> {
        self.root.settings(&format!("{}{path}", self.prefix))
    }

    fn exists(&self, path: &str) -> bool {
        self.root.exists(&format!("{}{path}", self.prefix))
    }
}

impl Inside<'_> {
    fn job(
        &self,
        environment: impl IntoIterator<Item = (String, String)>,
        mapped: BTreeSet<String>,
    ) -> Result<Job> {
        let mut job = Job::new(environment, mapped, self)?;
        job.closed_devices = self.closed_devices();
        job.prefix.clone_from(&self.prefix);
        Ok(job)
    }

    /// libibverbs lists devices from sysfs, and opens them in /dev (rdma-core 65, libibverbs/init.c).
    fn closed_devices(&self) -> BTreeSet<String> {
        // A copy of a host's files seldom has /dev.
        if !self.root.is_live() && !self.exists("/dev/infiniband") {
            return BTreeSet::new();
        }
        let mut nodes = self.root.list(VERBS);
        nodes.retain(|node| !self.exists(&format!("/dev/infiniband/{node}")));
        nodes.iter().filter_map(|node| self.root.text(&format!("{VERBS}/{node}/ibdev"))).collect()
    }
}

/// The job that would start from this process's environment.
pub fn here(root: &Root) -> Result<Job> {
    let mut environment: BTreeMap<String, String> = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .collect();
    if root.is_live()
        && let Ok(directory) = std::env::current_dir()
    {
        environment.insert("PWD".into(), directory.to_string_lossy().into());
    }
    Inside { root, prefix: String::new() }.job(environment, BTreeSet::new())
}

/// The job that runs as process `pid`.
pub fn of_process(root: &Root, pid: u32) -> Result<Job> {
    let environment = root.bytes_up_to(&format!("/proc/{pid}/environ"), MAX_ENVIRONMENT_BYTES);
    let environment = environment.with_context(|| {
        format!(
            "cannot read the environment of pid {pid}: check that it runs, and run as its \
                 owner or root"
        )
    })?;
    let environment = String::from_utf8_lossy(&environment);
    let pairs = environment
        .split('\0')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.into(), value.into()));
    let own_root = format!("/proc/{pid}/root");
    let prefix = if root.exists(&own_root) { own_root } else { String::new() };
    let mut job =
        Inside { root, prefix }.job(pairs, mapped_files(root, pid).unwrap_or_default())?;
    job.pid = Some(pid);
    Ok(job)
}
