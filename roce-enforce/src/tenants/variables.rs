//! The variables that give a job its class where the verbs kprobe cannot.

use std::collections::BTreeMap;

use roce_linux::Root;
use roce_linux::host::jobs;
use roce_model::host::{Owner, Tenant};
use roce_model::job::{CONTROL_VARIABLE, GIVEN_VARIABLE, Job};
use roce_model::policy::{Holds, Policy, Tos};

use crate::datapath::rdma::ClassNotice;

/// What to set for `job`, so that its libraries ask for the class that the probe would give them.
///
/// It goes by the owner's cgroup and tenant. It is empty unless the mode in force corrects queue
/// pairs, and for a job of which too little is known.
pub fn variables(root: &Root, owner: &Owner, job: &Job) -> BTreeMap<String, Tos> {
    let notices = ClassNotice::in_force(root);
    let given = job.class_in(GIVEN_VARIABLE);
    let chosen = |name: &str| job.class_in(name).filter(|tos| Some(*tos) != given);
    let instead_of = |asked: Option<Tos>| {
        let class =
            notices.iter().find_map(|notice| notice.at_start(asked.unwrap_or(Tos(0)), owner));
        class.map(|dscp| dscp.with_ect())
    };
    let mut set = BTreeMap::new();
    for name in job.class_variables() {
        set.extend(instead_of(chosen(&name)).map(|tos| (name, tos)));
    }
    let Some(own) = instead_of(None) else { return set };
    let control = match chosen(CONTROL_VARIABLE) {
        None => set.get("NCCL_IB_TC").copied().or(chosen("NCCL_IB_TC")),
        asked => instead_of(asked),
    };
    set.extend(control.map(|tos| (CONTROL_VARIABLE.into(), tos)));
    set.insert(GIVEN_VARIABLE.into(), own);
    set
}

/// The variables that still have the class which was given to another job.
pub fn inherited(job: &Job) -> impl Iterator<Item = String> {
    let given = job.class_in(GIVEN_VARIABLE);
    let names = job.class_variables().chain([CONTROL_VARIABLE, GIVEN_VARIABLE].map(String::from));
    names.filter(move |name| given.is_some() && job.class_in(name) == given)
}

/// The policy for what this process starts, if it is part of a job.
///
/// A container shows neither its cgroup nor the node's policy. There the class counts that it was
/// given at its start, unless the user has named a policy. That is only what the job will ask for.
pub fn policy_here(mut policy: Policy, is_named: bool, root: &Root) -> Policy {
    if policy.has_tenants() {
        let owner = jobs::own(root);
        let (cgroup, tenant) = (owner.cgroup.as_deref(), &owner.tenant);
        // Any other process may be on a login node, and submit a job of any tenant.
        let is_job = !matches!(tenant, Tenant::Unknown | Tenant::Nobody)
            || (policy.rules_reached(cgroup, tenant).iter())
                .any(|reached| reached.rule.is_by_tenant() && reached.holds == Holds::Always);
        if is_job {
            return policy.for_roce_of(cgroup, tenant);
        }
    }
    let given = std::env::var(GIVEN_VARIABLE).ok().and_then(|byte| byte.parse().ok()).map(Tos);
    if !is_named && let Some(given) = given {
        policy.rules.retain(|rule| !rule.is_by_tenant());
        if given.dscp() != policy.roce.dscp {
            policy.give_roce(given.dscp());
        }
    }
    policy
}
