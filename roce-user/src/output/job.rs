//! The `job` record: the queue pairs of one job, summed.

use std::collections::{BTreeMap, BTreeSet};

use roce_model::Metric;
use roce_model::host::{CounterSet, Owner, QueuePair, SlurmJob};
use roce_model::policy::{ClassJudge, Dscp, Policy};
use roce_model::text::some_of;
use serde::Serialize;

use super::qp::pod_text;
use super::table::ColumnKind::{Extra, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::units::{UNKNOWN, known, number};

/// The sums over one job's queue pairs.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(tag = "type", rename = "job")]
pub struct JobRecord {
    time: Option<f64>,
    job: Option<String>,
    pod_name: Option<String>,
    namespace: Option<String>,
    pod: Option<String>,
    container: Option<String>,
    partition: Option<String>,
    qos: Option<String>,
    account: Option<String>,
    /// The rules whose class its queue pairs have.
    rules: BTreeSet<String>,
    comms: BTreeSet<String>,
    pids: BTreeSet<u32>,
    ranks: BTreeSet<u32>,
    queue_pairs: u64,
    /// How many have each DSCP.
    classes: BTreeMap<Dscp, u64>,
    unknown_class: u64,
    rewritten: u64,
    /// How many are in counter sets of this job's own. The sums below are of those.
    counted: u64,
    ce_received: Option<u64>,
    cnp_sent: Option<u64>,
    cnp_received: Option<u64>,
}

/// The widest thing that a process is known to be part of.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Whole<'a> {
    /// With the length of its number first, so that 9 comes before 10.
    Job(usize, &'a str),
    Pod(&'a str),
    NamedPod(Option<&'a str>, &'a str),
    Container(&'a str),
    Process(Option<u32>, Option<&'a str>),
}

impl<'a> Whole<'a> {
    fn of(owner: &'a Owner) -> Self {
        match owner {
            Owner { job: Some(job), .. } => Self::Job(job.len(), job),
            Owner { pod: Some(uid), .. } => Self::Pod(uid),
            Owner { pod_name: Some(name), .. } => Self::NamedPod(owner.namespace.as_deref(), name),
            Owner { container: Some(id), .. } => Self::Container(id),
            _ => Self::Process(owner.pid, owner.comm.as_deref()),
        }
    }
}

impl JobRecord {
    pub fn of<'a>(queue_pairs: impl Iterator<Item = &'a QueuePair>, policy: &Policy) -> Vec<Self> {
        let mut jobs: BTreeMap<Whole<'_>, Vec<&QueuePair>> = BTreeMap::new();
        for qp in queue_pairs {
            jobs.entry(Whole::of(&qp.owner)).or_default().push(qp);
        }
        let judge = ClassJudge::new(policy);
        jobs.values().map(|queue_pairs| Self::sum(queue_pairs, &judge)).collect()
    }

    pub fn at(&self, time: Option<f64>) -> Self {
        Self { time, ..self.clone() }
    }

    fn sum(queue_pairs: &[&QueuePair], judge: &ClassJudge<'_>) -> Self {
        // A job can span containers, and then has none.
        let shared = |field: fn(&Owner) -> &Option<String>| {
            let values: BTreeSet<&String> =
                queue_pairs.iter().filter_map(|qp| field(&qp.owner).as_ref()).collect();
            if values.len() == 1 { values.first().copied().cloned() } else { None }
        };
        let slurm = queue_pairs.iter().find_map(|qp| qp.owner.tenant.slurm());
        let of_slurm = |field: fn(&SlurmJob) -> &Option<String>| {
            field(slurm?).clone().filter(|name| !name.is_empty())
        };
        let rules = queue_pairs.iter().filter_map(|qp| judge.rule_of(qp));
        let mut record = Self {
            partition: of_slurm(|job| &job.partition),
            qos: of_slurm(|job| &job.qos),
            account: of_slurm(|job| &job.account),
            rules: rules.map(|rule| rule.name.clone()).collect(),
            job: shared(|owner| &owner.job),
            pod_name: shared(|owner| &owner.pod_name),
            namespace: shared(|owner| &owner.namespace),
            pod: shared(|owner| &owner.pod),
            container: shared(|owner| &owner.container),
            ..Self::default()
        };
        for qp in queue_pairs {
            record.add(qp);
        }
        own_sets(queue_pairs).for_each(|set| record.add_set(set));
        record
    }

    fn add(&mut self, qp: &QueuePair) {
        self.comms.extend(qp.owner.comm.clone());
        self.pids.extend(qp.owner.pid);
        self.ranks.extend(qp.owner.rank);
        self.queue_pairs += 1;
        match qp.dscp() {
            Some(dscp) => *self.classes.entry(dscp).or_default() += 1,
            None => self.unknown_class += 1,
        }
        self.rewritten += u64::from(qp.is_rewritten() == Some(true));
    }

    fn add_set(&mut self, CounterSet { queue_pairs, values, .. }: &CounterSet) {
        self.counted += *queue_pairs as u64;
        let sums = [
            (&mut self.ce_received, Metric::CeReceived),
            (&mut self.cnp_sent, Metric::CnpSent),
            (&mut self.cnp_received, Metric::CnpHandled),
        ];
        for (sum, metric) in sums {
            if let Some(count) = values.get(metric) {
                *sum = Some(sum.unwrap_or(0).saturating_add(count));
            }
        }
    }

    fn class_text(&self) -> String {
        let mut parts: Vec<String> =
            self.classes.iter().map(|(dscp, count)| format!("{count} at {dscp}")).collect();
        if self.unknown_class > 0 {
            parts.push(format!("{} at {UNKNOWN}", self.unknown_class));
        }
        parts.join(", ")
    }

    /// A sum over only some of the queue pairs is a lower bound.
    fn sum_text(&self, sum: Option<u64>) -> String {
        let more = if self.counted < self.queue_pairs { "+" } else { "" };
        known(sum, |sum| number(sum) + more)
    }
}

/// A set that others count into too says nothing of these queue pairs.
pub(super) fn own_sets<'a>(queue_pairs: &[&'a QueuePair]) -> impl Iterator<Item = &'a CounterSet> {
    let mut sets: BTreeMap<(&str, u32), (&CounterSet, usize)> = BTreeMap::new();
    for qp in queue_pairs {
        if let Some(set) = &qp.counters {
            sets.entry((&qp.device, set.id)).or_insert((set, 0)).1 += 1;
        }
    }
    sets.into_values().filter(|(set, own)| *own == set.queue_pairs).map(|(set, _)| set)
}

impl Row for JobRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("JOB", Extra, 0, |job| job.job.clone().unwrap_or_default()),
        column("PARTITION", Extra, 2, |job| job.partition.clone().unwrap_or_default()),
        column("POD", Extra, 0, |job| {
            pod_text(job.namespace.as_deref(), job.pod_name.as_deref(), job.pod.as_deref())
        }),
        column("CONTAINER", Extra, 4, |job| job.container.clone().unwrap_or_default()),
        column("PROCESS", Text, 0, |job| some_of(&job.comms, 2)),
        column("PIDS", Text, 3, |job| some_of(&job.pids, 2)),
        column("RANKS", Extra, 2, |job| some_of(&job.ranks, 8)),
        column("QPS", Number, 0, |job| number(job.queue_pairs)),
        column("DSCP", Text, 0, Self::class_text),
        column("RULE", Extra, 0, |job| some_of(&job.rules, 2)),
        column("REWRITTEN", Rare, 1, |job| number(job.rewritten)),
        column("CE", Rare, 1, |job| job.sum_text(job.ce_received)),
        column("CNP", Rare, 1, |job| job.sum_text(job.cnp_received)),
    ];
}
