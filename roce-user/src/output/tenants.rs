//! Rules by tenant in `status`, and queue pairs by tenant in the metrics.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roce_enforce::datapath::{RuleUse, TenantStatus};
use roce_model::host::{CounterSet, QueuePair, Tenant};
use roce_model::policy::{ClassJudge, Dscp, Policy, Wanted};
use roce_model::text::{count, some_of};

use super::table::ColumnKind::{Number, Text};
use super::table::{Column, Row, column};

impl Row for RuleUse {
    const COLUMNS: &[Column<Self>] = &[
        column("RULE", Text, 0, |rule| rule.rule.clone()),
        column("DSCP", Number, 0, |rule| rule.dscp.map_or("keep".into(), |dscp| dscp.to_string())),
        column("JOBS", Number, 0, |rule| rule.jobs.len().to_string()),
        column("IN FORCE FOR", Text, 1, |rule| some_of(&rule.jobs, 4)),
    ];
}

/// `None` if nothing has gone without its class.
pub fn unidentified_tally(status: &TenantStatus) -> Option<String> {
    let counts = status.unidentified;
    let (requests, packets) =
        (count(counts.requests, "connection"), count(counts.packets, "packet"));
    let tally =
        format!("{requests} and {packets} were left as they were, as their tenant was not known");
    (counts != Default::default()).then_some(tally)
}

/// What queue pairs are summed by. Each is a label's name and value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group<'a> {
    Partition(&'a str),
    Namespace(&'a str),
    /// All tenants beyond the limit.
    Rest,
}

impl<'a> Group<'a> {
    fn of(tenant: &'a Tenant) -> Option<Self> {
        let partition = || tenant.slurm()?.partition.as_deref().map(Self::Partition);
        partition().or_else(|| tenant.pod()?.namespace.as_deref().map(Self::Namespace))
    }

    /// Prometheus's Kubernetes discovery gives `namespace` to the agent's own pod.
    pub fn label(self) -> (&'static str, &'a str) {
        match self {
            Self::Partition(name) => ("partition", name),
            Self::Namespace(name) => ("pod_namespace", name),
            Self::Rest => ("rest", "true"),
        }
    }
}

pub(super) struct TenantSums {
    pub classes: BTreeMap<Option<Dscp>, u64>,
    pub mismarked: usize,
    /// `None` unless it is known of each.
    pub packets_per_second: Option<f64>,
    /// The highest among the counter sets that are the tenant's alone.
    pub ce_share: Option<f64>,
}

/// The `most` tenants with the most queue pairs, and the rest as one.
pub(super) fn sums<'a>(
    queue_pairs: &'a [QueuePair],
    policy: &Policy,
    most: usize,
) -> Vec<(Group<'a>, TenantSums)> {
    let mut groups: BTreeMap<Group<'_>, Vec<&QueuePair>> = BTreeMap::new();
    for qp in queue_pairs.iter().filter(|qp| !qp.is_closed()) {
        if let Some(group) = Group::of(&qp.owner.tenant) {
            groups.entry(group).or_default().push(qp);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, members)| Reverse(members.len()));
    if groups.len() > most {
        let rest = groups.drain(most..).flat_map(|(_, members)| members).collect();
        groups.push((Group::Rest, rest));
    }
    let judge = ClassJudge::new(policy);
    groups.into_iter().map(|(group, members)| (group, sum(&members, &judge))).collect()
}

fn sum(queue_pairs: &[&QueuePair], judge: &ClassJudge<'_>) -> TenantSums {
    let mut classes = BTreeMap::new();
    for qp in queue_pairs {
        *classes.entry(qp.dscp()).or_default() += 1;
    }
    let is_mismarked = |qp: &&&QueuePair| matches!(judge.wanted(qp), Wanted::Another(_));
    let flows = queue_pairs.iter().filter(|qp| qp.is_flow());
    let own_sets = super::job::own_sets(queue_pairs);
    TenantSums {
        classes,
        mismarked: queue_pairs.iter().filter(is_mismarked).count(),
        packets_per_second: flows.map(|qp| qp.activity.packets_per_second).sum(),
        ce_share: own_sets.filter_map(CounterSet::ce_share).reduce(f64::max),
    }
}
