//! The class that a running process's queue pairs really have.

use std::collections::BTreeMap;

use roce_diagnose::detect::mismarked;
use roce_model::host::QueuePair;
use roce_model::policy::{ClassJudge, Policy, Wanted};
use roce_model::text::count;
use roce_model::{Entity, Finding, Rocemark, Status, Window, fix};

use crate::kinds;

/// `queue_pairs` are those of one process.
pub fn check(queue_pairs: &[&QueuePair], policy: &Policy) -> Vec<Finding> {
    let window = Window { queue_pairs: queue_pairs.to_vec(), ..Window::default() };
    let wrong = roce_diagnose::findings_of(&window, policy, |kind| kind == mismarked::KIND);
    let mut findings: Vec<Finding> =
        wrong.into_iter().map(|finding| Finding { kind: kinds::QP_CLASS, ..finding }).collect();

    let judge = ClassJudge::new(policy);
    let mut groups: BTreeMap<_, Vec<&QueuePair>> = BTreeMap::new();
    for &qp in queue_pairs {
        groups.entry((judge.wanted(qp), qp.dscp(), qp.is_rewritten())).or_default().push(qp);
    }
    for ((wanted, dscp, is_rewritten), group) in groups {
        let those = count(group.len(), "connected QP");
        let (status, message) = match (wanted, dscp) {
            (Wanted::Another(_), _) => continue,
            (_, None) => (Status::Unknown, format!("the class of {those} was not seen")),
            (Wanted::AsItIs, Some(dscp)) if is_rewritten == Some(true) => {
                (Status::Pass, format!("{those} at DSCP {dscp}, as the verbs kprobe rewrote them"))
            }
            (Wanted::AsItIs, Some(dscp)) => (Status::Pass, format!("{those} at DSCP {dscp}")),
            (Wanted::Unknown, Some(dscp)) => {
                (Status::Unknown, format!("{those} at DSCP {dscp}; a rule may ask for another"))
            }
        };
        let finding =
            Finding::about(kinds::QP_CLASS, status, Entity::job(&group[0].owner), message);
        findings.push(match dscp {
            Some(_) => finding,
            None => finding.fix(fix![
                Rocemark::Attach.with("--rdma"),
                " records those that connect from then on"
            ]),
        });
    }
    findings
}
