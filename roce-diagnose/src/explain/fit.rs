//! Whether a cause and a symptom fit together, by their places and their times.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use roce_model::timeline::{NodeId, PortId, Timeline};
use roce_model::{Cause, CauseId, Confidence, Entity, Place, Span};

use super::Topology;
use super::symptoms::{Symptom, SymptomClass};
use crate::thresholds::SAME_EVENT;

/// A cause and a symptom are of one place if they share one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// The cause lies on this port's own link.
    Link(PortId),
    /// It reaches this port, as its pauses or its flows do.
    Port(PortId),
    Node(NodeId),
    /// It harms, or is fed by, what one host sends to another.
    Path(IpAddr, IpAddr),
    /// No flow is in view, and those of any host on these switches may cross its link.
    Plane(NodeId),
}

/// Where and when a cause can have symptoms.
#[derive(Default)]
pub struct Footprint(HashMap<Site, Times>);

/// In order, and apart. None, if the time is unknown.
type Times = Vec<Span>;

/// Whether two things can be of one event. An unknown time fits any.
pub fn is_then(one: Option<Span>, other: Option<Span>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one.widened(SAME_EVENT).overlaps(other))
}

/// The same for one of several `times`, which are in order.
pub fn is_among(span: Option<Span>, times: &[Span]) -> bool {
    let start = span.map_or(f64::MIN, |span| span.start - SAME_EVENT);
    let first = times.get(times.partition_point(|time| time.end < start));
    first.is_some_and(|first| is_then(span, Some(*first)))
}

impl Footprint {
    pub fn of(topology: &Topology<'_>, cause: &Cause) -> Self {
        let timeline = topology.timeline;
        let mut sites = HashSet::new();
        let own = cause.place.port();
        sites.extend(own.iter().flat_map(|&own| topology.ends(own)).map(Site::Link));
        if let Place::Node(node) = cause.place {
            sites.insert(Site::Node(node));
        }
        let links =
            cause.spread.iter().copied().chain(cause.candidates.iter().filter_map(|it| it.port()));
        sites.extend(links.flat_map(|link| topology.ends(link)).map(Site::Port));
        // A switch that holds paused traffic fills the buffer that its other ports share.
        let holding = cause.spread.iter().copied().chain(own.filter(|_| !cause.spread.is_empty()));
        let switches =
            holding.filter(|&port| !timeline.is_host(port)).map(|port| topology.node(port));
        sites.extend(switches.map(Site::Node));
        let mut has_flows = false;
        for entity in cause.culprits.iter().chain(&cause.senders).chain(&cause.victims) {
            sites.extend(site_of(timeline, entity));
            if let Entity::Flow { src: Some(src), dst: Some(dst), .. } = *entity {
                has_flows = true;
                sites.extend(
                    [src, dst].iter().filter_map(|end| timeline.port_at(*end)).map(Site::Port),
                );
            }
        }
        let may_reach_far = |link: &PortId| {
            let is_broken = matches!(cause.id, CauseId::LinkDown | CauseId::LossyLink);
            !has_flows
                && cause.confidence != Confidence::Possible
                && (!is_broken || topology.was_in_use(*link, cause.span))
        };
        sites
            .extend(own.filter(may_reach_far).and_then(|own| topology.plane(own)).map(Site::Plane));
        Self::at(sites, cause.span)
    }

    pub fn at(sites: impl IntoIterator<Item = Site>, span: Option<Span>) -> Self {
        Self(sites.into_iter().map(|site| (site, Times::from_iter(span))).collect())
    }

    /// Adds that of the same cause at the same or a later time.
    pub fn join(&mut self, later: Self) {
        for (site, spans) in later.0 {
            let times = self.0.entry(site).or_default();
            for span in spans {
                match times.last_mut() {
                    Some(last) if span.start <= last.end + SAME_EVENT => *last = last.join(span),
                    _ => times.push(span),
                }
            }
        }
    }

    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.0.keys().copied()
    }

    /// An unknown time stands for any.
    pub fn reaches(&self, site: Site, span: Option<Span>) -> bool {
        self.0.get(&site).is_some_and(|times| times.is_empty() || is_among(span, times))
    }

    pub fn meets(&self, other: &Self, span: Option<Span>) -> bool {
        other.sites().any(|site| self.reaches(site, span))
    }
}

fn site_of(timeline: &Timeline, entity: &Entity) -> Option<Site> {
    match entity {
        Entity::Flow { src, dst, .. } => Some(Site::Path((*src)?, (*dst)?)),
        Entity::Node { node } => {
            let port = node.parse().ok().and_then(|address| timeline.port_at(address));
            port.map(Site::Port).or_else(|| timeline.node_named(node).map(Site::Node))
        }
        _ => None,
    }
}

/// The sites at which a cause of `symptom` can be, the nearest first.
pub fn sites_of(topology: &Topology<'_>, symptom: &Symptom) -> Vec<Site> {
    let timeline = topology.timeline;
    let class = symptom.class;
    let mut sites = Vec::from_iter(symptom.port.map(Site::Link));
    if matches!(
        class,
        Some(SymptomClass::LinkErrors | SymptomClass::LinkDown | SymptomClass::SlowHost)
    ) {
        return sites;
    }
    sites.extend(symptom.port.map(Site::Port));
    for site in symptom.finding.subjects.iter().filter_map(|entity| site_of(timeline, entity)) {
        let ends = match site {
            Site::Path(src, dst) => [timeline.port_at(src), timeline.port_at(dst)],
            Site::Port(port) => [Some(port), None],
            _ => [None, None],
        };
        sites.push(site);
        sites.extend(ends.into_iter().flatten().map(Site::Link));
    }
    if matches!(
        class,
        Some(SymptomClass::Marks | SymptomClass::Loss | SymptomClass::FailedQueuePair)
    ) {
        let host = symptom.port.filter(|&port| timeline.is_host(port));
        sites.extend(host.and_then(|host| topology.plane(host)).map(Site::Plane));
    }
    sites
}
