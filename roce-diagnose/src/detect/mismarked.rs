//! Packets or queue pairs in another class than the policy's.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Mistake, Status};

use crate::jobs::{JobClass, job_classes};
use crate::lists::{names, sum, those};
use crate::marking::{WrongFlows, job_fix, shared_mistake, wrong_flows};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "mismarked",
    course: Course::Events,
    statuses: "fail; warn if all were rewritten",
    raised: "Packets or queue pairs are in another class than the policy's.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let groups = wrong_flows(scene);
    let mut findings: Vec<Finding> = groups.iter().map(|group| in_flows(group, scene)).collect();
    if findings.is_empty() {
        findings.extend(outside_flows(scene));
    }
    findings.extend(job_classes(scene).iter().filter_map(in_queue_pairs));
    findings
}

fn in_flows(group: &WrongFlows<'_>, scene: &Scene<'_>) -> Finding {
    let packets = sum(&group.flows, |flow| flow.reading.counts.mismarked());
    let lead = if scene.summary.untracked_packets > 0 { "at least " } else { "" };
    let class = match group.found.zip(group.wanted) {
        Some((found, wanted)) => format!("at DSCP {found}, where the policy says {wanted}"),
        None => "in a class that the policy does not allow".into(),
    };
    let outcome = if group.are_all_rewritten() { "; all were rewritten" } else { "" };
    let message =
        format!("{lead}{} {class}, in {}{outcome}", count(packets, "packet"), names(&group.flows));
    let finding = Finding::about(KIND, group.status(), group.host.clone(), message)
        .in_flows(&group.flows)
        .strength(packets)
        .mistake(shared_mistake(&group.flows));
    if !group.is_roce {
        return finding
            .cause("the application does not set its socket's class")
            .fix("set IP_TOS in it, or enforce the rule with --mode rewrite");
    }
    let cause = if group.found.is_some_and(|found| found.value() == 0) {
        "nothing sets the traffic class, and NCCL and RDMA CM default to 0; or a switch on the \
         way resets it"
    } else {
        "the job, the host or a switch on the way sets another class"
    };
    finding.cause(cause).fix(job_fix(group.wanted.unwrap_or(scene.policy.roce.dscp)))
}

/// Packets that are only in the totals, as their flows have expired or found no room.
fn outside_flows(scene: &Scene<'_>) -> Option<Finding> {
    let altered = those(&scene.window.flows, |flow| scene.points.is_altered(flow));
    let remarked = sum(&altered, |flow| flow.reading.counts.mismarked());
    let packets = scene.summary.mismarked.saturating_sub(remarked);
    if packets == 0 {
        return None;
    }
    let status = if scene.summary.rewritten >= packets { Status::Warn } else { Status::Fail };
    let message =
        format!("{} outside the listed flows differed from the policy", count(packets, "packet"));
    let finding = Finding::new(KIND, status, "totals", message);
    Some(finding.fix("see the `total` records of --format json for their interface and DSCP"))
}

fn in_queue_pairs(job: &JobClass<'_>) -> Option<Finding> {
    let wanted = job.should_be()?;
    let mistake = (!job.is_forced()).then_some(Mistake::RoceClass(job.dscp));
    Some(job.finding(KIND, Status::Fail, job.describe()).mistake(mistake).fix(job.fix(wanted)))
}
