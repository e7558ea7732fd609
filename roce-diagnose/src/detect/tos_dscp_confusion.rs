//! A DSCP that was written where the whole ToS byte is meant.

use roce_model::policy::Dscp;
use roce_model::{Course, Finding, Kind, Mistake, Status};

use crate::jobs::{JobClass, job_classes};
use crate::lists::names;
use crate::marking::{shared_mistake, wrong_flows};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "tos-dscp-confusion",
    course: Course::Persistent,
    statuses: "fail; warn if all were rewritten",
    raised: "Packets or queue pairs are in the class that the wanted DSCP gives as a ToS \
             byte: 6 for 26.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for group in wrong_flows(scene) {
        let wanted = group.wanted.unwrap_or(scene.policy.roce.dscp);
        let Some(found) = group.found else { continue };
        if group.is_roce && is_confused(found, wanted) {
            let message = format!("{}, in {}", what_it_is(found, wanted), names(&group.flows));
            let finding = Finding::about(KIND, group.status(), group.host, message)
                .in_flows(&group.flows)
                .mistake(shared_mistake(&group.flows));
            findings.push(advise(finding, wanted));
        }
    }
    findings.extend(job_classes(scene).iter().filter_map(in_queue_pairs));
    findings
}

fn in_queue_pairs(job: &JobClass<'_>) -> Option<Finding> {
    let wanted = job.should_be()?;
    if !is_confused(job.dscp, wanted) {
        return None;
    }
    let finding = job.finding(KIND, Status::Fail, what_it_is(job.dscp, wanted));
    let tos = wanted.with_ect();
    let fix = format!("write {tos} instead of {wanted}: {}", job.fix(wanted));
    Some(advise(finding.mistake(Some(Mistake::RoceClass(job.dscp))), wanted).fix(fix))
}

/// DSCP 0 is the default, and needs no such explanation.
fn is_confused(found: Dscp, wanted: Dscp) -> bool {
    found == wanted.mistaken_for_tos() && found.value() != 0
}

fn what_it_is(found: Dscp, wanted: Dscp) -> String {
    format!("DSCP {found} is what the ToS byte {wanted} gives")
}

fn advise(finding: Finding, wanted: Dscp) -> Finding {
    let tos = wanted.with_ect();
    finding
        .cause(format!("{wanted} was written where the whole ToS byte is meant"))
        .fix(format!("write {tos} instead of {wanted} in NCCL_IB_TC, --tclass or default_roce_tos"))
}
