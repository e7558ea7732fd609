//! The findings of a timeline, each with its place.

use std::collections::{HashMap, HashSet};

use roce_model::flows::Pause;
use roce_model::timeline::{NodeId, PortId, Timeline};
use roce_model::{Entity, Finding, Kind, Series, Span};

use super::{View, fit};
use crate::detect::*;

/// Findings that the same causes explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymptomClass {
    Marks,
    Pauses,
    Loss,
    FailedQueuePair,
    LinkErrors,
    LinkDown,
    /// A setting that keeps a NIC from draining at its link's speed.
    SlowHost,
    FewPaths,
    PathMtu,
    WrongClass,
    Remarked,
}

const CLASSES: [(SymptomClass, &[&Kind]); 10] = [
    (SymptomClass::Marks, &[congestion::KIND, incast::KIND, slow_cnp::KIND, cnp_without_ce::KIND]),
    (SymptomClass::Pauses, &[pause_storm::KIND]),
    (SymptomClass::Loss, &[loss::KIND, reordering::KIND]),
    (SymptomClass::FailedQueuePair, &[qp_failed::KIND]),
    (SymptomClass::LinkErrors, &[link_errors::KIND, link_wear::KIND, slow_link::KIND]),
    (SymptomClass::LinkDown, &[link_down::KIND, link_flap::KIND]),
    (SymptomClass::FewPaths, &[low_port_entropy::KIND]),
    (SymptomClass::PathMtu, &[path_mtu::KIND]),
    (
        SymptomClass::WrongClass,
        &[mismarked::KIND, tos_dscp_confusion::KIND, one_way_marking::KIND, not_ect::KIND],
    ),
    (SymptomClass::Remarked, &[remarked::KIND]),
];

pub(super) fn class_of(finding: &Finding) -> Option<SymptomClass> {
    CLASSES.iter().find(|(_, kinds)| kinds.contains(&finding.kind)).map(|(class, _)| *class)
}

/// A finding on a timeline.
#[derive(Clone, Debug)]
pub struct Symptom {
    pub finding: Finding,
    /// `None` if no cause explains its kind.
    pub class: Option<SymptomClass>,
    /// The port that it is about.
    pub port: Option<PortId>,
}

impl Symptom {
    pub fn new(finding: Finding) -> Self {
        Self { class: class_of(&finding), finding, port: None }
    }

    /// For a finding that was made on `node`, and so does not name it.
    pub fn at_node(timeline: &Timeline, node: NodeId, mut finding: Finding) -> Self {
        let port = match finding.subjects.first() {
            Some(Entity::Port { port: name, .. } | Entity::Named { name }) => {
                timeline.port_named(node, name)
            }
            _ => None,
        };
        let name = &timeline.nodes[node].name;
        finding.subject = format!("{name} {}", finding.subject);
        finding.subjects.insert(0, Entity::node(name));
        Self { port, ..Self::new(finding) }
    }

    pub(super) fn at_port(timeline: &Timeline, port: PortId, finding: Finding) -> Self {
        let node = &timeline.node_of(port).name;
        let subject = format!("{node} {}", timeline.ports[port].name).trim_end().into();
        let subjects = vec![Entity::node(node), timeline.entity(port)];
        Self { port: Some(port), ..Self::new(Finding { subject, subjects, ..finding }) }
    }

    /// What is alike in all findings of one symptom at one port, as in those of its pauses one way.
    pub(super) fn key(&self) -> Option<SymptomKey> {
        let (series, _) = self.finding.evidence.as_ref()?.iter().next()?;
        Some((self.port?, self.finding.kind, series))
    }

    /// Takes in the same symptom at another time. The worse speaks for both.
    pub(super) fn join(&mut self, other: Self) {
        let span = self.finding.span().into_iter().chain(other.finding.span()).reduce(Span::join);
        let badness = |it: &Finding| (std::cmp::Reverse(it.status), it.strength);
        let worse = if badness(&other.finding) > badness(&self.finding) {
            other.finding
        } else {
            self.finding.clone()
        };
        self.finding = worse.during(span);
    }
}

pub(super) type SymptomKey = (PortId, &'static Kind, Series);

/// The symptoms that are known before the slices are looked at.
pub struct KnownSymptoms {
    /// Those of captures, settings and queue pairs.
    pub symptoms: Vec<Symptom>,
    /// What agents have recorded.
    episodes: Vec<Symptom>,
    /// When each host's port was overrun.
    incasts: HashMap<PortId, Vec<Option<Span>>>,
    /// For a port, the position of a symptom that slows its host.
    slow_hosts: HashMap<PortId, usize>,
    /// The kinds of `symptoms` that each port has.
    kinds: HashSet<(PortId, &'static Kind)>,
}

impl KnownSymptoms {
    pub fn new(timeline: &Timeline, mut symptoms: Vec<Symptom>) -> Self {
        let mut episodes = Vec::new();
        for machine in &timeline.machines {
            let own = machine.episodes.iter().cloned();
            episodes.extend(own.map(|episode| Symptom::at_node(timeline, machine.node, episode)));
        }
        // sFlow names a port by its agent's address and a number.
        let switch_ports = (0..timeline.ports.len()).filter(|&port| !timeline.is_host(port));
        let named =
            |port: PortId| Some((timeline.ports[port].settings.device.as_ref()?.name(), port));
        let sampled: HashMap<String, PortId> = switch_ports.filter_map(named).collect();
        let pause_link = |pause: &Pause| {
            let host = timeline.traffic.host_at(pause)?;
            Some((pause.sender.to_string(), timeline.port_at(host)?))
        };
        let pauses = timeline.traffic.captures.captured.pauses.iter();
        let stations: HashMap<String, PortId> = pauses.filter_map(pause_link).collect();
        let (mut incasts, mut slow_hosts) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (at, symptom) in symptoms.iter_mut().chain(&mut episodes).enumerate() {
            for entity in &symptom.finding.subjects {
                match entity {
                    Entity::Port { port, .. } => {
                        symptom.port = symptom.port.or(sampled.get(port).copied());
                    }
                    Entity::Station { mac } => {
                        symptom.port = symptom.port.or(stations.get(mac).copied());
                    }
                    Entity::Flow { dst: Some(dst), .. } if symptom.finding.kind == incast::KIND => {
                        let times =
                            timeline.port_at(*dst).map(|host| incasts.entry(host).or_default());
                        times.into_iter().for_each(|times| times.push(symptom.finding.span()));
                    }
                    _ => {}
                }
            }
            if let (Some(SymptomClass::SlowHost), Some(port)) = (symptom.class, symptom.port) {
                slow_hosts.entry(port).or_insert(at);
            }
        }
        let kinds = symptoms.iter().filter_map(|it| Some((it.port?, it.finding.kind))).collect();
        Self { symptoms, episodes, incasts, slow_hosts, kinds }
    }

    pub fn has_finding(&self, port: PortId, kind: &'static Kind) -> bool {
        self.kinds.contains(&(port, kind))
    }

    pub fn has_incast(&self, host: PortId, span: Option<Span>) -> bool {
        self.incasts.get(&host).into_iter().flatten().any(|time| fit::is_then(*time, span))
    }

    /// A setting that keeps the host from draining this port.
    pub fn handicap(&self, port: PortId) -> Option<&Finding> {
        Some(&self.symptoms[*self.slow_hosts.get(&port)?].finding)
    }

    /// All of them, with those of the slices. An episode that a slice shows too is left out.
    pub fn with(self, of_slices: OfSlices) -> Vec<Symptom> {
        let mut times: HashMap<_, Vec<Span>> = HashMap::new();
        for Symptom { finding, port, .. } in &of_slices.all {
            times.entry((*port, finding.kind)).or_default().extend(finding.span());
        }
        times.values_mut().for_each(|spans| *spans = Span::merged(std::mem::take(spans), 0.0));
        let is_new = |Symptom { finding, port, .. }: &Symptom| {
            times
                .get(&(*port, finding.kind))
                .is_none_or(|times| !fit::is_among(finding.span(), times))
        };
        // No slice can miss what these count, so one that the slices lack was within the usual.
        let is_judged_again = |Symptom { finding, port, .. }: &Symptom| {
            port.is_some()
                && [loss::KIND, link_errors::KIND, slow_link::KIND, congestion::KIND]
                    .contains(&finding.kind)
        };
        let episodes = self.episodes.into_iter().filter(|it| is_new(it) && !is_judged_again(it));
        self.symptoms.into_iter().chain(episodes).chain(of_slices.all).collect()
    }
}

/// The findings at ports. One that lasts from slice to slice is one.
#[derive(Default)]
pub struct OfSlices {
    all: Vec<Symptom>,
    /// The position of the latest of each.
    latest: HashMap<Option<SymptomKey>, usize>,
}

impl OfSlices {
    pub fn add(&mut self, view: View<'_>) {
        let own = view.findings.into_iter().filter(|(port, _)| !view.sums[*port].is_only_captured);
        for (port, findings) in own {
            for finding in findings {
                let symptom = Symptom::at_port(view.timeline, port, finding);
                let goes_on = |at: &&usize| {
                    fit::is_then(self.all[**at].finding.span(), symptom.finding.span())
                };
                match self.latest.get(&symptom.key()).filter(goes_on) {
                    Some(&at) => self.all[at].join(symptom),
                    None => {
                        self.latest.insert(symptom.key(), self.all.len());
                        self.all.push(symptom);
                    }
                }
            }
        }
    }
}
