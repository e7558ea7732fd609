//! Findings about jobs that rules by tenant cannot reach.

use roce_audit::kinds;
use roce_common::tenant::MAX_CGROUPS;
use roce_enforce::datapath::TenantStatus;
use roce_model::host::Scheduler;
use roce_model::text::{count, some_of};
use roce_model::{Finding, Fix, Rocemark, Status, fix};

const LEFT: &str = "queue pairs and TCP keep the class that they ask for";

pub fn check(status: &TenantStatus) -> Vec<Finding> {
    let mut findings = Vec::from_iter(no_agent(status));
    let reasons = [Scheduler::Slurm, Scheduler::Kubernetes];
    findings.extend(reasons.into_iter().filter_map(|reason| unidentified(status, reason)));
    findings.extend(status.without_cgroups.iter().copied().map(without_cgroups));
    findings.extend(no_room(status));
    findings
}

fn waiting_for(status: &TenantStatus, reason: Option<Scheduler>) -> Vec<&str> {
    let jobs = status.unidentified_jobs.iter().filter(|job| job.waits_for == reason);
    jobs.map(|job| job.job.as_str()).collect()
}

fn no_agent(status: &TenantStatus) -> Option<Finding> {
    if status.has_agent {
        return None;
    }
    let (severity, message) = match &waiting_for(status, None)[..] {
        [] => (Status::Warn, "a job that starts from now on misses its rule's class".into()),
        late => {
            let (number, names) = (count(late.len(), "job"), some_of(late, 4));
            (
                Status::Fail,
                format!("{number} started since the last attach, with no rule ({names})"),
            )
        }
    };
    let rules: Vec<&str> = status.rules.iter().map(|rule| rule.rule.as_str()).collect();
    let finding = Finding::new(kinds::NO_AGENT, severity, some_of(&rules, 4), message)
        .subjects(rules)
        .cause("a rule by tenant, or with * in its cgroup, needs the agent to follow jobs")
        .fix(fix!["start rocemark.service, or keep ", Rocemark::Run, " running with --pin-dir"]);
    Some(finding)
}

fn unidentified(status: &TenantStatus, scheduler: Scheduler) -> Option<Finding> {
    let jobs = waiting_for(status, Some(scheduler));
    if jobs.is_empty() {
        return None;
    }
    let (cause, remedy): (&str, Fix) = match scheduler {
        Scheduler::Slurm => (
            "Slurm's Prolog has not told all that a rule asks: it is not set, it could not run \
             squeue, or the job is older than the Prolog or than the first rule by qos",
            "name /usr/lib/rocemark/slurm-hook as Prolog, TaskProlog and Epilog in slurm.conf, \
             and start the job again"
                .into(),
        ),
        Scheduler::Kubernetes => (
            "labels come from the runtime through NRI, and a namespace also from /var/log/pods",
            fix!["set nri: true in the chart, or give ", Rocemark::Run.with("--nri")],
        ),
    };
    let message = format!("it is not known whether a rule matches, so {LEFT}");
    let finding = Finding::new(kinds::TENANT_UNKNOWN, Status::Warn, some_of(&jobs, 4), message);
    Some(finding.subjects(jobs).cause(cause).fix(remedy))
}

fn without_cgroups(scheduler: Scheduler) -> Finding {
    let (subject, cause, remedy) = match scheduler {
        Scheduler::Slurm => (
            "Slurm",
            "there is no slurmstepd.scope in the cgroup v2 tree",
            "set CgroupPlugin=cgroup/v2 in cgroup.conf, and ProctrackType=proctrack/cgroup",
        ),
        Scheduler::Kubernetes => (
            "Kubernetes",
            "there is no kubepods in the top two levels of the cgroup v2 tree",
            "run the kubelet on cgroup v2, with a cgroupRoot of at most one level",
        ),
    };
    let message = "its jobs cannot be told from other processes, so its rules match nothing";
    Finding::new(kinds::RULE_IDLE, Status::Fail, subject, message).cause(cause).fix(remedy)
}

fn no_room(status: &TenantStatus) -> Option<Finding> {
    let message = format!(
        "there is no room for the newest {}: their {LEFT}",
        count(status.left_out, "cgroup")
    );
    let finding = Finding::new(kinds::TENANT_UNKNOWN, Status::Fail, "policy", message)
        .cause(format!("rules by tenant can tell {MAX_CGROUPS} cgroups apart"))
        .fix("narrow the patterns in `cgroup`, or remove cgroups that are left over");
    (status.left_out > 0).then_some(finding)
}
