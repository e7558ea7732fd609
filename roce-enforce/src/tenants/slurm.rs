//! Slurm's Prolog, TaskProlog and Epilog.
//!
//! slurmd runs the first and the last as root, in an environment that it builds itself (Slurm 22.05
//! to 26.05, prep_script_slurmd.c, `_build_env`). A TaskProlog has the job's own, so it takes
//! nothing from there but the job's choice of class.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use roce_linux::host::{cgroups, job, jobs};
use roce_linux::{Root, program};
use roce_model::host::{CgroupPlace, Scheduler, SlurmJob, Tenant};
use roce_model::policy::Tos;

use super::variables::{inherited, variables};
use super::wait_until_in_force;
use crate::datapath::rdma::ClassNotice;

/// Slurm's own default for `MessageTimeout`.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(10);
/// The agent answers within milliseconds, unless it is changing the policy.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);
/// More than two for each job that fits in the kernel means that no Epilog removes them.
const MAX_NOTES: usize = 2 * roce_common::tenant::MAX_CGROUPS as usize;

/// Notes what the job is, as far as that can be learnt.
pub fn prolog(root: &Root) -> Result<()> {
    let id = job_id()?;
    // Up to 23.02, the partition can be what the user's srun claims. Where the start time is set,
    // all comes from the controller's signed credential. The QOS is there since 26.05.
    let signed = variable("SLURM_JOB_START_TIME").map(|_| SlurmJob {
        id: Some(id),
        partition: variable("SLURM_JOB_PARTITION"),
        qos: variable("SLURM_JOB_QOS"),
        account: Some(variable("SLURM_JOB_ACCOUNT").unwrap_or_default()),
    });
    // Each node of a job would ask, so the controller is left alone where that will do.
    let needs_qos = || ClassNotice::in_force(root).iter().any(|notice| notice.asks_for_qos);
    let is_enough = |job: &SlurmJob| job.partition.is_some() && (job.qos.is_some() || !needs_qos());
    let mut job = match signed {
        Some(job) if is_enough(&job) => job,
        signed => ask_controller(id).unwrap_or_else(|error| {
            log::warn!("job {id} is not known in full: {error:#}");
            signed.unwrap_or(SlurmJob { id: Some(id), ..SlurmJob::default() })
        }),
    };
    for name in [&mut job.qos, &mut job.account].into_iter().flatten() {
        *name = name.to_lowercase();
    }
    make_room(root)?;
    let (tenant, group) = (Tenant::Slurm(job), variable("SLURM_JOB_GID"));
    for key in keys(id) {
        jobs::note(root, &key, &tenant, group.as_ref().and_then(|group| group.parse().ok()))
            .with_context(|| format!("cannot write to {}", jobs::NOTES))?;
    }
    Ok(())
}

/// Removes the job's note. Its cgroup is no sign of its end, as that can go between two steps.
pub fn epilog(root: &Root) -> Result<()> {
    Ok(keys(job_id()?).try_for_each(|key| jobs::forget(root, &key))?)
}

/// Waits until the job's rule is in force, and returns the variables to set, or with `None` to unset.
pub fn task_prolog(root: &Root) -> Result<BTreeMap<String, Option<Tos>>> {
    if wait_until_in_force(root, AGENT_PATIENCE).is_err() {
        log::warn!("the agent does not answer, so this job's rule may not be in force yet");
    }
    let mut owner = jobs::own(root);
    // Slurm keeps no cgroup v2 for it, so nothing tells which rule is its own.
    if owner.tenant == Tenant::Nobody {
        owner.tenant = Tenant::unknown_of(Scheduler::Slurm);
    }
    let job = job::here(root)?;
    // In a container, they are those of enroot's hook.
    let stale = inherited(&job).filter(|_| owner.cgroup.is_some()).map(|name| (name, None));
    let set = variables(root, &owner, &job).into_iter().map(|(name, tos)| (name, Some(tos)));
    Ok(stale.chain(set).collect())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn job_id() -> Result<u32> {
    variable("SLURM_JOB_ID").and_then(|id| id.parse().ok()).context("SLURM_JOB_ID is no number")
}

/// Since 26.05 a job's cgroup is named by its SLUID, unless `CgroupJobIdPaths` is set.
fn keys(id: u32) -> impl Iterator<Item = String> {
    [format!("job_{id}")].into_iter().chain(variable("SLURM_JOB_SLUID"))
}

fn ask_controller(id: u32) -> Result<SlurmJob> {
    // The number of an array or of a heterogeneous job lists all of its parts.
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--all", "--states=all", "--format=%A|%q|%a|%P"]);
    let listed = program::output(squeue.arg(format!("--jobs={id}")), CONTROLLER_PATIENCE)
        .context("squeue has failed; it must be in the Prolog's PATH")?;
    let name = |text: &str| Some(if text == "(null)" { "" } else { text }.to_owned());
    let job = |line: &str| {
        let [number, qos, account, partition] = line.split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        (number.parse() == Ok(id)).then(|| SlurmJob {
            id: Some(id),
            // Of the partitions that a job was submitted to, the one that runs it is the first.
            partition: partition.split(',').next().and_then(name),
            qos: name(qos),
            account: name(account),
        })
    };
    String::from_utf8_lossy(&listed).lines().find_map(job).context("squeue does not list it")
}

/// Removes the older half of the notes, but for those of jobs that run.
fn make_room(root: &Root) -> Result<()> {
    let mut keys = jobs::noted(root, Scheduler::Slurm);
    if keys.len() < MAX_NOTES {
        return Ok(());
    }
    let mut running = BTreeSet::new();
    if let Ok(top) = cgroups::cgroup_tree(&root.path("/")) {
        let mut unvisited = vec![String::new()];
        while let Some(path) = unvisited.pop() {
            match CgroupPlace::of(&path) {
                CgroupPlace::Job { key, .. } => drop(running.insert(key)),
                CgroupPlace::Elsewhere => {}
                _ => unvisited.extend(cgroups::children(&top, &path).map(|(_, child)| child)),
            }
        }
    }
    let written = |key: &String| root.path(jobs::NOTES).join(key).metadata().ok()?.modified().ok();
    keys.sort_by_cached_key(written);
    let mut stale = keys[..MAX_NOTES / 2].iter().filter(|key| !running.contains(*key));
    Ok(stale.try_for_each(|key| jobs::forget(root, key))?)
}
