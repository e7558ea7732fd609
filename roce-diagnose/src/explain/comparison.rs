//! The time that was asked about beside the baseline's, rail by rail.

use std::collections::BTreeMap;

use roce_model::baseline::Levels;
use roce_model::text::natural;
use roce_model::timeline::{PortId, Timeline};

use super::Question;
use super::course;

/// The hosts' ports of one name that were in use at either time.
pub struct Rail {
    pub name: String,
    pub ports: Vec<PortId>,
    /// The medians of the ports' means, while they were in use.
    pub before: Levels,
    pub after: Levels,
}

/// A port, with its means at the baseline's time and at the other.
type Means = (PortId, [Option<Levels>; 2]);

pub fn of(timeline: &Timeline, question: &Question<'_>) -> Vec<Rail> {
    if question.baseline.is_none() {
        return Vec::new();
    }
    let mut rails: BTreeMap<_, Vec<Means>> = BTreeMap::new();
    for port in timeline.hosts().filter(|&port| question.is_about(port)) {
        let times =
            [course::chosen(timeline, port, question.baseline), course::blocks(timeline, port)];
        let means = times.map(|blocks| course::mean(&blocks));
        if means.iter().any(Option::is_some) {
            rails.entry(natural(&timeline.ports[port].name)).or_default().push((port, means));
        }
    }
    let rail = |ports: Vec<Means>| {
        let [before, after] =
            [0, 1].map(|time| Levels::medians(ports.iter().filter_map(|it| it.1[time].as_ref())));
        let name = timeline.ports[ports[0].0].name.clone();
        Rail { name, ports: ports.into_iter().map(|(port, _)| port).collect(), before, after }
    };
    rails.into_values().map(rail).collect()
}
