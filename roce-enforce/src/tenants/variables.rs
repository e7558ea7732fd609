//! The variables that give a job its class where the verbs probe cannot.

use std::collections::BTreeMap;

use roce_linux::Root;
use roce_model::host::Owner;
use roce_model::job::{CONTROL_VARIABLE, Job};
use roce_model::policy::Tos;

use crate::datapath::rdma::ClassNotice;

/// The class that an earlier call has set. A job that another job submits inherits its variables,
/// and those are not its own choice.
const GIVEN_VARIABLE: &str = "ROCEMARK_TENANT_TOS";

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
