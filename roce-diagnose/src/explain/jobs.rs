//! Which job had which ports, by the owners of the queue pairs.

use std::collections::BTreeSet;

use roce_model::host::QueuePair;
use roce_model::timeline::{NodeId, PortId, Timeline};
use roce_model::{Cause, Entity, Finding, Place, Span};

use super::Topology;

/// The ports of one job, which is all that the user asks about.
pub struct JobScope {
    pub ports: BTreeSet<PortId>,
    /// Its hosts, and their leaves.
    nodes: BTreeSet<NodeId>,
}

fn port_of(timeline: &Timeline, node: NodeId, qp: &QueuePair) -> Option<PortId> {
    let with_number = || timeline.port_named(node, &format!("{}/{}", qp.device, qp.port?));
    with_number().or_else(|| timeline.port_named(node, &qp.device))
}

/// The jobs that had queue pairs on `ports` at some time of `span`.
pub fn on(timeline: &Timeline, ports: &[PortId], span: Option<Span>) -> Vec<String> {
    let ports: BTreeSet<PortId> = ports.iter().copied().collect();
    let mut jobs = BTreeSet::new();
    for machine in &timeline.machines {
        for qp in &machine.queue_pairs {
            let Some(job) = qp.owner.job.as_ref().filter(|job| !jobs.contains(job)) else {
                continue;
            };
            let is_then = qp.life.zip(span).is_none_or(|(life, span)| life.span.overlaps(span));
            if is_then && port_of(timeline, machine.node, qp).is_some_and(|it| ports.contains(&it))
            {
                jobs.insert(job);
            }
        }
    }
    jobs.into_iter().cloned().collect()
}

impl JobScope {
    pub fn of(timeline: &Timeline, job: &str) -> Self {
        let mut scope = Self { ports: BTreeSet::new(), nodes: BTreeSet::new() };
        for machine in &timeline.machines {
            for qp in machine.queue_pairs.iter().filter(|qp| qp.owner.is_of_job(job)) {
                scope.nodes.insert(machine.node);
                scope.ports.extend(port_of(timeline, machine.node, qp));
            }
        }
        let edges = scope.ports.iter().filter_map(|&port| timeline.peer(port));
        scope.nodes.extend(edges.map(|edge| timeline.ports[edge].node));
        scope
    }

    /// Whether `cause` lies on the job's way, or reaches its ports.
    pub(super) fn is_touched_by(&self, topology: &Topology<'_>, cause: &Cause) -> bool {
        let timeline = topology.timeline;
        let is_its_link = |link: PortId| topology.ends(link).any(|end| self.ports.contains(&end));
        let is_on_its_way = |place: &Place| match *place {
            Place::Link(link) | Place::Port(link) => {
                let lower = topology.lower_end(link);
                match topology.tier(topology.node(lower)) {
                    0 => is_its_link(link),
                    1 => self.nodes.contains(&topology.node(lower)),
                    _ => self.ports.iter().any(|&port| !topology.are_apart(port, lower)),
                }
            }
            Place::Node(node) => self.nodes.contains(&node),
            Place::Unknown => false,
        };
        let involved = || cause.victims.iter().chain(&cause.culprits).chain(&cause.senders);
        let is_nowhere = cause.place == Place::Unknown
            && cause.candidates.is_empty()
            && cause.spread.is_empty()
            && involved().next().is_none();
        // A job that fell silent at the same time may have nothing to do with a fault at a host.
        let is_slowed = cause.impact.is_some() && cause.spread.len() > 1;
        is_nowhere
            || is_slowed
            || [cause.place].iter().chain(&cause.candidates).any(is_on_its_way)
            || cause.spread.iter().any(|&port| is_its_link(port))
            || involved().any(|entity| self.has(timeline, entity) == Some(true))
    }

    /// `None` for what has no place.
    fn has(&self, timeline: &Timeline, entity: &Entity) -> Option<bool> {
        match entity {
            Entity::Node { node } => Some(self.nodes.contains(&timeline.node_named(node)?)),
            Entity::Port { node: Some(node), port } => {
                let port = timeline.port_named(timeline.node_named(node)?, port)?;
                let mut ends = [Some(port), timeline.peer(port)].into_iter().flatten();
                Some(ends.any(|end| self.ports.contains(&end)))
            }
            Entity::Flow { src, dst, .. } => {
                let mut ends = [src, dst].into_iter().filter_map(|it| timeline.port_at((*it)?));
                Some(ends.any(|end| self.ports.contains(&end)))
            }
            _ => None,
        }
    }

    /// The last of a finding's subjects that has a place is the most exact.
    pub(super) fn is_concerned_by(&self, timeline: &Timeline, finding: &Finding) -> bool {
        finding.subjects.iter().rev().find_map(|entity| self.has(timeline, entity)) != Some(false)
    }
}
