//! Which jobs each rule by tenant holds for, and which are not known.

use std::collections::{HashMap, HashSet};

use roce_common::tenant::CgroupEntry;
use roce_model::host::Scheduler;
use roce_model::policy::{Dscp, Holds, Policy};
use serde::Serialize;

use super::Census;
use super::census::Job;

/// The rules by tenant as they were found, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TenantStatus {
    /// Whether an agent follows new jobs.
    pub has_agent: bool,
    /// In the policy's order.
    pub rules: Vec<RuleUse>,
    /// The running jobs that a rule may match, and whose traffic is left as it is.
    pub unidentified_jobs: Vec<UnidentifiedJob>,
    /// Since the maps were made.
    pub unidentified: UnidentifiedCounts,
    /// The cgroups for which the kernel's table has no room.
    pub left_out: usize,
    /// The schedulers whose jobs are in no cgroup that rules can go by.
    pub without_cgroups: Vec<Scheduler>,
}

/// A rule by tenant, and the jobs that it is in force for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RuleUse {
    /// The rule's name.
    pub rule: String,
    /// `None` for `keep`.
    pub dscp: Option<Dscp>,
    /// Slurm's numbers, pods as NAMESPACE/NAME, and otherwise cgroups.
    pub jobs: Vec<String>,
}

/// A job of which the kernel cannot tell whether a rule matches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UnidentifiedJob {
    /// As in [`RuleUse::jobs`].
    pub job: String,
    /// The scheduler that has not told enough. `None` if it has, and the kernel is not up to date.
    pub waits_for: Option<Scheduler>,
}

/// What was left as it was, because its tenant was not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct UnidentifiedCounts {
    /// Queue pairs and address handles.
    pub requests: u64,
    /// A GSO buffer counts once.
    pub packets: u64,
}

impl TenantStatus {
    /// `stored` is what the kernel has.
    pub(in crate::datapath) fn of(
        policy: &Policy,
        census: &Census,
        stored: &HashMap<u64, CgroupEntry>,
    ) -> Self {
        let mut uses: Vec<Vec<String>> = vec![Vec::new(); policy.rules.len()];
        let mut unidentified_jobs = Vec::new();
        for job in &census.jobs {
            let reached = policy.rules_reached(Some(&job.cgroup), &job.tenant);
            let doubtful = reached.iter().find(|reached| reached.holds == Holds::Maybe);
            let waits_for = doubtful.and_then(|reached| reached.rule.tenant.scheduler());
            let is_stored =
                stored.get(&job.id).is_some_and(|entry| Some(entry) == census.entries.get(&job.id));
            if is_stored && doubtful.is_none() {
                reached.iter().for_each(|reached| uses[reached.position].push(job.name()));
            } else if job.has_processes() {
                unidentified_jobs.push(UnidentifiedJob { job: job.name(), waits_for });
            }
        }
        let by_tenant = policy.rules.iter().zip(uses).filter(|(rule, _)| rule.is_by_tenant());
        let rules = by_tenant.map(|(rule, mut jobs)| {
            // A job can have several cgroups.
            let mut listed = HashSet::new();
            jobs.retain(|job| listed.insert(job.clone()));
            RuleUse { rule: rule.name.clone(), dscp: rule.dscp, jobs }
        });
        Self {
            rules: rules.collect(),
            unidentified_jobs,
            left_out: census.left_out,
            without_cgroups: census.homeless.clone(),
            ..Self::default()
        }
    }
}

impl Job {
    fn name(&self) -> String {
        let of_slurm = || Some(self.tenant.slurm()?.id?.to_string());
        let of_pod = || {
            let pod = self.tenant.pod()?;
            Some(format!("{}/{}", pod.namespace.as_ref()?, pod.name.as_ref()?))
        };
        of_slurm().or_else(of_pod).unwrap_or_else(|| self.cgroup.clone())
    }

    /// A pod's cgroup is there before its name is, and for a while after.
    fn has_processes(&self) -> bool {
        let events = std::fs::read_to_string(self.directory.join("cgroup.events"));
        events.is_ok_and(|events| events.contains("populated 1"))
    }
}
