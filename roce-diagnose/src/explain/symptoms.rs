//! Turns findings that are a cause by themselves into one, and folds the rest under their causes.

use std::collections::BTreeMap;

use roce_model::{Cause, CauseId, Confidence, Entity, Finding, Place, Span, Status};

use super::Topology;
use crate::detect::{mismarked, path_mtu, remarked};

/// Returns the findings that no cause explains.
pub fn fold(topology: &Topology<'_>, causes: &mut Vec<Cause>) -> Vec<Finding> {
    let findings = &topology.timeline.findings;
    let mut own: BTreeMap<(CauseId, Place), Cause> = BTreeMap::new();
    for cause in findings.iter().filter_map(|finding| as_cause(topology, finding)) {
        match own.get_mut(&(cause.id, cause.place)) {
            Some(first) => first.victims.extend(cause.victims),
            None => drop(own.insert((cause.id, cause.place), cause)),
        }
    }
    // Large frames that never arrive look like loss, or like a peer that has stopped.
    if own.keys().any(|(id, _)| *id == CauseId::PathMtu) {
        causes.retain(|cause| {
            !matches!(cause.id, CauseId::DeadPeer | CauseId::LossyLink)
                || cause.confidence == Confidence::Sure
        });
    }
    causes.extend(own.into_values());

    let mut order: Vec<usize> = (0..causes.len()).collect();
    order.sort_by_key(|&at| causes[at].confidence);
    let mut others = Vec::new();
    let mut explainers = BTreeMap::new();
    for finding in findings.iter().filter(|finding| finding.status != Status::Pass) {
        let id = finding.kind.id;
        let explains =
            |at: &&usize| explained_by(causes[**at].id).iter().any(|it| it.contains(&id));
        match *explainers.entry(id).or_insert_with(|| order.iter().find(explains)) {
            Some(&at) => match causes[at].symptoms.iter_mut().find(|(known, _)| *known == id) {
                Some((_, number)) => *number += 1,
                None => causes[at].symptoms.push((id, 1)),
            },
            None => others.push(finding.clone()),
        }
    }
    causes.iter_mut().for_each(|cause| cause.symptoms.sort_unstable());
    others.sort_by(|a, b| (a.status, a.kind, &a.subject).cmp(&(b.status, b.kind, &b.subject)));
    others.dedup();
    others
}

fn explained_by(cause: CauseId) -> &'static [&'static [&'static str]] {
    const MARKS: &[&str] = &["congestion", "incast", "slow-cnp", "cnp-without-ce"];
    const PAUSES: &[&str] = &["pause-storm"];
    const LOSS: &[&str] = &["loss", "reordering", "qp-failed"];
    match cause {
        CauseId::SlowReceiver => &[MARKS, PAUSES, &["pcie-link", "pcie-acs"]],
        CauseId::SlowLink => &[MARKS, PAUSES, &["link-errors"]],
        CauseId::EcnTooLate | CauseId::PauseStorm | CauseId::Incast | CauseId::Congestion => {
            &[MARKS, PAUSES]
        }
        CauseId::EcmpCollision | CauseId::Oversubscribed => &[MARKS, PAUSES, &["low-port-entropy"]],
        CauseId::PauseDeadlock => &[PAUSES, LOSS],
        CauseId::LossyLink => &[LOSS, &["link-errors"]],
        CauseId::LinkDown => &[LOSS, &["link-down", "link-flap", "link-errors", "port-state"]],
        CauseId::DeadPeer | CauseId::JobError => &[LOSS],
        CauseId::PathMtu => &[LOSS, &["path-mtu"]],
        CauseId::Mismarked => &[&["mismarked", "tos-dscp-confusion", "one-way-marking", "not-ect"]],
        CauseId::Remarked => &[&["remarked"]],
        CauseId::Straggler => &[],
    }
}

fn as_cause(topology: &Topology<'_>, finding: &Finding) -> Option<Cause> {
    let ids = [
        (mismarked::KIND, CauseId::Mismarked),
        (remarked::KIND, CauseId::Remarked),
        (path_mtu::KIND, CauseId::PathMtu),
    ];
    let (_, id) = ids
        .into_iter()
        .find(|(kind, _)| *kind == finding.kind && finding.status == Status::Fail)?;
    let timeline = topology.timeline;
    let flows: Vec<Entity> = finding
        .subjects
        .iter()
        .filter(|entity| matches!(entity, Entity::Flow { .. }))
        .cloned()
        .collect();
    let host = finding.subjects.iter().find_map(|entity| match entity {
        Entity::Node { node } | Entity::Port { node: Some(node), .. } => timeline.node_named(node),
        _ => None,
    });
    let message = format!("{}: {}.", finding.subject, finding.message);
    let mut cause = match host {
        Some(host) if id == CauseId::Mismarked => {
            Cause::new(id, Place::Node(host), Confidence::Likely, message)
        }
        _ => {
            let ends = |entity: &Entity| {
                if let Entity::Flow { src, dst, .. } = entity { src.zip(*dst) } else { None }
            };
            let pairs = flows.iter().filter_map(ends).collect();
            let (links, _) =
                super::loss::common_links(topology, &pairs, |link| !timeline.is_host(link));
            let reading = if id == CauseId::PathMtu {
                "The MTU of these ports."
            } else {
                "A capture or a mirror half-way."
            };
            Cause::new(id, Place::Unknown, Confidence::Likely, message)
                .undecided(links.into_iter().map(Place::Link), reading)
        }
    };
    cause.span = finding.start.zip(finding.end).map(|(start, end)| Span { start, end });
    cause.victims = flows;
    Some(
        cause
            .weight(0.3)
            .evidence(finding.cause.clone())
            .fix(finding.fix.clone().unwrap_or_default()),
    )
}
