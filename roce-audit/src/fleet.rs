//! Finds the nodes that differ from the policy, from the others, or from their own past.
//!
//! Nodes are nearly all alike, so each distinct fact is kept once and nodes only point at it.

mod cabling;
mod compare;
mod facts;
mod identity;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use roce_model::host::Snapshot;
use roce_model::listing::{Findings, Listing};
use roce_model::policy::Policy;
use roce_model::text::count;
use roce_model::{Finding, Kind, Rocemark, Status, fix};

use self::compare::{LatestSnapshots, against_majority, against_policy, changes};
use self::facts::Fact;
use self::identity::{GidAddresses, histories};
use crate::host::is_of_a_link;
use crate::kinds;

/// A finding's kind, subject and message. Only the message tells which class or priority is meant.
type FaultKey = (&'static Kind, String, String);

struct NodeSnapshot {
    file: String,
    time: u64,
    addresses: GidAddresses,
    facts: Vec<u32>,
    faults: Vec<u32>,
}

/// The snapshots that have been added, reduced to what is compared.
pub struct Fleet<'a> {
    policy: &'a Policy,
    judge: fn(&Snapshot, &Policy) -> Vec<Finding>,
    facts: Vec<Rc<Fact>>,
    fact_numbers: HashMap<Rc<Fact>, u32>,
    faults: Vec<Finding>,
    fault_numbers: HashMap<FaultKey, u32>,
    /// The snapshots of each host name.
    nodes: BTreeMap<String, Vec<NodeSnapshot>>,
    findings: Findings,
}

impl<'a> Fleet<'a> {
    /// A fleet with no nodes yet.
    pub fn new(policy: &'a Policy, listing: Listing) -> Self {
        Self {
            policy,
            judge: crate::host::check_node,
            facts: Vec::new(),
            fact_numbers: HashMap::new(),
            faults: Vec::new(),
            fault_numbers: HashMap::new(),
            nodes: BTreeMap::new(),
            findings: Findings::new(listing),
        }
    }

    /// It judges each node as `check` would there, and not as `check host` does.
    pub fn for_jobs(self) -> Self {
        Self { judge: crate::host::node::check_saved, ..self }
    }

    /// `file` stands in for a host name that the snapshot lacks.
    pub fn add(&mut self, file: &str, snapshot: &Snapshot) {
        let mut node = NodeSnapshot {
            file: file.into(),
            time: snapshot.time,
            addresses: GidAddresses::of(snapshot),
            facts: Vec::new(),
            faults: Vec::new(),
        };
        for fact in facts::of(snapshot) {
            node.facts.push(self.number_fact(fact));
        }
        for finding in (self.judge)(snapshot, self.policy) {
            if finding.status != Status::Pass {
                node.faults.push(self.number_fault(finding));
            }
        }
        node.facts.shrink_to_fit();
        node.faults.shrink_to_fit();

        let host = snapshot.host.as_deref().filter(|host| !host.starts_with("localhost"));
        let host = host.unwrap_or(file);
        self.nodes.entry(host.into()).or_default().push(node);
    }

    fn number_fact(&mut self, fact: Fact) -> u32 {
        if let Some(number) = self.fact_numbers.get(&fact) {
            return *number;
        }
        let number = self.facts.len() as u32;
        let fact = Rc::new(fact);
        self.facts.push(fact.clone());
        self.fact_numbers.insert(fact, number);
        number
    }

    fn number_fault(&mut self, fault: Finding) -> u32 {
        let key = (fault.kind, fault.subject.clone(), fault.message.clone());
        if let Some(number) = self.fault_numbers.get(&key) {
            return *number;
        }
        let number = self.faults.len() as u32;
        self.faults.push(fault);
        self.fault_numbers.insert(key, number);
        number
    }

    /// Records a file that is no snapshot.
    pub fn add_damaged(&mut self, file: &str, why: String) {
        self.findings.push(
            Finding::new(kinds::DAMAGED_SNAPSHOT, Status::Fail, file, why)
                .fix(fix!["take it again with ", Rocemark::Snapshot]),
        );
    }

    /// Compares the nodes.
    pub fn findings(mut self) -> Vec<Finding> {
        // These indexes are no longer needed, so their memory is freed for the comparison.
        self.fact_numbers = HashMap::new();
        self.fault_numbers = HashMap::new();
        let histories = histories(self.nodes);

        let latest = LatestSnapshots::of(&histories);
        // A link that is down or slow is often found both ways, and is told once.
        let mut told = HashSet::new();
        self.findings.extend(against_policy(&self.faults, &latest).inspect(|finding| {
            told.extend(is_of_a_link(finding).then(|| (finding.kind, finding.subject.clone())));
        }));
        let is_new =
            |it: &Finding| !is_of_a_link(it) || !told.contains(&(it.kind, it.subject.clone()));
        self.findings.extend(against_majority(&self.facts, &latest).filter(is_new));
        self.findings.extend(cabling::check(&self.facts, &latest));
        self.findings.extend(changes(&self.facts, &histories));
        let mut findings = self.findings.finish();
        let has_no_fault = findings.iter().all(|finding| finding.status == Status::Unknown);
        if has_no_fault && !histories.is_empty() {
            let message =
                "in all that could be read, they agree with the policy and with each other";
            let subject = count(latest.names().count(), "node");
            let finding = Finding::new(kinds::FLEET, Status::Pass, subject, message);
            findings.push(finding.nodes(latest.names()));
        }
        findings
    }
}
