//! Packets or queue pairs in another class than the policy's.

use roce_model::flows::Flow;
use roce_model::host::{Driver, Port, QueuePair};
use roce_model::policy::Policy;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Mistake, Observation, Rocemark, Status, fix};

use crate::jobs::{JobClass, job_classes};
use crate::lists::{names, sum, those};
use crate::marking::{WrongFlows, job_fix, shared_mistake, wrong_flows};
use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::thresholds::{PRIORITY_BYTES, STRAY_SHARE};

pub const KIND: &Kind = &Kind {
    id: "mismarked",
    course: Course::Events,
    statuses: "fail; warn if all were rewritten, or if the driver may replace the class; unknown for \
               packets in no flow that may be [MRC](#mrc)",
    raised: "Packets or queue pairs are in another class than the policy's; or a port's bytes by \
             priority show that under a tenth of its RDMA is on the lossless one.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let groups = wrong_flows(scene);
    let mut findings: Vec<Finding> = groups.iter().map(|group| in_flows(group, scene)).collect();
    if findings.is_empty() {
        findings.extend(outside_flows(scene));
    }
    findings.extend(job_classes(scene).iter().filter_map(|job| in_queue_pairs(job, scene)));
    findings.extend(scene.window.ports.iter().filter_map(|port| by_priority(port, scene.policy)));
    findings
}

/// What hardware RoCE really rides on.
fn by_priority(port: &Observation<'_>, policy: &Policy) -> Option<Finding> {
    // Another class may be meant, and the policy does not say which priority that has.
    if !policy.roce.allow.is_empty() || !policy.rules.is_empty() || port.meter.port.is_software() {
        return None;
    }
    // Where RDMA's bytes are not in view, the last two show that some went this way.
    let directions = [
        (
            "left",
            Metric::TxPriorityBytes,
            Metric::TxBytes,
            [Metric::CnpHandled, Metric::AckTimeouts],
        ),
        (
            "arrived",
            Metric::RxPriorityBytes,
            Metric::RxBytes,
            [Metric::CnpSent, Metric::OutOfSequence],
        ),
    ];
    let lossless = usize::from(policy.roce.priority);
    directions.into_iter().find_map(|(verb, metric, of_rdma, signs)| {
        let bytes = port.values.by_priority(metric)?;
        let on_lossless = bytes[lossless]?;
        let (busiest, most) = bytes.into_iter().enumerate().max_by_key(|&(_, bytes)| bytes)?;
        let most = most.filter(|&most| most >= PRIORITY_BYTES)?;
        let is_elsewhere = match port.values.get(of_rdma) {
            // RDMA between a node's own queue pairs is on no priority.
            Some(rdma) => {
                rdma >= PRIORITY_BYTES
                    && (on_lossless as f64) < STRAY_SHARE * rdma as f64
                    && most as f64 >= (1.0 - STRAY_SHARE) * rdma as f64
            }
            None => on_lossless == 0 && port.values.sum(&signs) > Some(0),
        };
        if !is_elsewhere {
            return None;
        }
        let message = format!(
            "RoCE is not on the lossless priority: {most} bytes {verb} on priority {busiest} and \
             {on_lossless} on priority {lossless}"
        );
        let finding = PortOrPair::Port(port)
            .finding(KIND, Status::Fail, &message)
            .strength(most)
            .evidence(port.values.of(metric))
            .cause(
                "the job sets no class, or a NIC or switch does not map its DSCP to the priority",
            )
            .fix(fix![
                "see ",
                Rocemark::Qps,
                " for the job's class, and ",
                Rocemark::CheckHost,
                " for the map"
            ]);
        Some(finding)
    })
}

fn in_flows(group: &WrongFlows<'_>, scene: &Scene<'_>) -> Finding {
    let packets = sum(&group.flows, |flow| flow.counts().mismarked());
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
        let fix = if group.are_all_rewritten() {
            "none is needed while the rule is enforced; set IP_TOS in it to do without that"
        } else {
            "set IP_TOS in it, or enforce the rule with --mode rewrite"
        };
        return finding.cause("the application does not set its socket's class").fix(fix);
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
    let remarked = sum(&altered, |flow| flow.counts().mismarked());
    // The BPF programs hold MRC to RoCE's class.
    let mrc = those(&scene.window.flows, Flow::is_mrc);
    let of_mrc = sum(&mrc, |flow| flow.counts().mismarked());
    let packets = scene.summary.mismarked.saturating_sub(remarked).saturating_sub(of_mrc);
    if packets == 0 {
        return None;
    }
    let status = if of_mrc > 0 {
        // The rest may be of MRC's flows too.
        Status::Unknown
    } else if scene.summary.rewritten >= packets {
        Status::Warn
    } else {
        Status::Fail
    };
    let message =
        format!("{} outside the listed flows differed from the policy", count(packets, "packet"));
    let finding = Finding::new(KIND, status, "totals", message);
    Some(finding.fix("see the `total` records of --format json for their interface and DSCP"))
}

fn in_queue_pairs(job: &JobClass<'_>, scene: &Scene<'_>) -> Option<Finding> {
    let wanted = job.should_be()?;
    let mistake = (!job.is_forced()).then_some(Mistake::RoceClass(job.dscp));
    let is_open = |qp: &&QueuePair| {
        let mut ports = scene.window.ports.iter().map(|port| &port.meter.port);
        ports.any(|port| *port.device == *qp.device && may_replace_class(port))
    };
    let finding = if job.queue_pairs.iter().all(is_open) {
        job.finding(KIND, Status::Warn, job.describe())
            .cause("that is what it asked for: this driver may send it in another class")
    } else {
        job.finding(KIND, Status::Fail, job.describe())
    };
    Some(finding.mistake(mistake).fix(job.fix(wanted)))
}

/// OFED's rules by address do so too (OFED 25.10, `tclass_get_tclass_locked`).
fn may_replace_class(port: &Port) -> bool {
    let has_rules = port
        .forced_class
        .as_ref()
        .is_some_and(|class| class.tos.is_none() && !class.rules.is_empty());
    has_rules || Driver::of(port).replaces_class
}
