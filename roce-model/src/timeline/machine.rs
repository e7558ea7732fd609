//! What rocemark has recorded on a host besides its counters, and which host that was.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::NodeId;
use super::builder::NamedPort;
use crate::host::{QueuePair, Snapshot, identity};
use crate::{Finding, Gap};

#[derive(Debug, Default)]
pub struct Machine {
    pub node: NodeId,
    /// The latest.
    pub snapshot: Option<Snapshot>,
    pub queue_pairs: Vec<QueuePair>,
    /// As its agent judged them, second by second.
    pub episodes: Vec<Finding>,
    /// What its history lacks.
    pub gaps: Vec<Gap>,
}

impl Machine {
    pub fn add_snapshot(&mut self, snapshot: Snapshot) {
        if self.snapshot.as_ref().is_none_or(|known| known.seconds() < snapshot.seconds()) {
            self.snapshot = Some(snapshot);
        }
    }

    pub(super) fn absorb(&mut self, mut other: Self) {
        other.snapshot.into_iter().for_each(|snapshot| self.add_snapshot(snapshot));
        self.queue_pairs.append(&mut other.queue_pairs);
        self.episodes.append(&mut other.episodes);
        self.gaps.append(&mut other.gaps);
    }

    /// One that is there now is in the history too, which alone knows since when.
    pub(super) fn join_queue_pairs(&mut self) {
        let name = |qp: &QueuePair| (qp.device.clone(), qp.qp, qp.owner.pid);
        let is_gone = |qp: &QueuePair| qp.life.is_some_and(|life| life.is_gone);
        self.queue_pairs.sort_by_key(|qp| (name(qp), is_gone(qp), qp.life.is_some()));
        self.queue_pairs.dedup_by(|later, earlier| {
            let is_same = name(later) == name(earlier) && (!is_gone(later) || later == earlier);
            if is_same {
                earlier.life = earlier.life.or(later.life);
            }
            is_same
        });
    }
}

/// The name to show for each of these host names and addresses. Machines that share a host name,
/// as cloned images do, go by "ubuntu (10.0.0.1)".
pub(super) fn distinct_names(hosts: &[(String, Vec<IpAddr>)], ports: &[NamedPort]) -> Vec<String> {
    let mut port_names = vec![Vec::new(); hosts.len()];
    for NamedPort { machine, port, .. } in ports.iter().filter(|it| !it.port.is_empty()) {
        machine.iter().for_each(|machine| port_names[machine.0].push(port));
    }
    let mut by_name: BTreeMap<String, Vec<(usize, &[IpAddr])>> = BTreeMap::new();
    for (at, (name, addresses)) in hosts.iter().enumerate() {
        by_name.entry(name.to_lowercase()).or_default().push((at, addresses));
    }
    let mut names: Vec<String> = hosts.iter().map(|(name, _)| name.clone()).collect();
    for namesakes in by_name.into_values() {
        let machines = identity::machines(namesakes, |(_, addresses)| addresses);
        // Two agents on one host may each record other ports, and so have no address in common.
        let mut owners = BTreeMap::new();
        let have_a_port_alike = machines.iter().enumerate().any(|(number, machine)| {
            let mut own = machine.iter().flat_map(|(at, _)| &port_names[*at]);
            own.any(|port| *owners.entry(port).or_insert(number) != number)
        });
        if !have_a_port_alike {
            continue;
        }
        for machine in &machines {
            // IPv4 sorts first, and link-local IPv6 after the global addresses.
            let Some(address) = machine.iter().flat_map(|(_, own)| *own).min() else { continue };
            machine.iter().for_each(|&(at, _)| names[at] = format!("{} ({address})", hosts[at].0));
        }
    }
    names
}
