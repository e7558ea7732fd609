//! The causes, and the ports of hosts and switches that show trouble, on one axis of time.

use std::collections::BTreeMap;

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Trouble};
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Place, Span};

use super::class;
use crate::output::times::{in_full, length};

const MOST_CAUSES: usize = 5;
const MOST_PORTS: usize = 20;

/// The ports with the most trouble, those of the causes first.
pub fn worst_ports(answer: &Answer) -> Vec<(PortId, Vec<&Trouble>)> {
    let mut ports: BTreeMap<PortId, Vec<&Trouble>> = BTreeMap::new();
    answer.troubles.iter().for_each(|trouble| ports.entry(trouble.port).or_default().push(trouble));
    let is_a_place = |port: PortId| {
        answer
            .causes
            .iter()
            .take(MOST_CAUSES)
            .any(|cause| cause.place == Place::Link(port) || cause.place == Place::Port(port))
    };
    let mut ports: Vec<_> = ports.into_iter().collect();
    ports.sort_by_cached_key(|(port, troubles)| {
        let amount: f64 = troubles.iter().map(|trouble| trouble.level).sum();
        (!is_a_place(*port), std::cmp::Reverse((amount * 1e3) as u64))
    });
    ports
}

/// Its time, its class and its strength.
type Bar<'a> = (Span, &'a str, f64);

/// A bar's start and length are shares of the whole time.
pub fn values(timeline: &Timeline, answer: &Answer) -> Option<Value> {
    let causes = (1..).zip(answer.causes.iter().take(MOST_CAUSES));
    let mut rows: Vec<(String, Vec<Bar<'_>>)> = causes
        .filter_map(|(number, cause)| {
            Some((format!("{number}. {}", cause.id.name()), vec![(cause.span?, "cause", 1.0)]))
        })
        .collect();
    let ports = worst_ports(answer);
    let more_ports = ports.len().saturating_sub(MOST_PORTS);
    for (port, troubles) in ports.into_iter().take(MOST_PORTS) {
        rows.push((
            timeline.label(port),
            troubles
                .iter()
                .map(|trouble| (trouble.span, class(trouble.sign), trouble.level))
                .collect(),
        ));
    }
    let spans = rows.iter().flat_map(|(_, bars)| bars).map(|(span, ..)| *span);
    let whole = spans.chain(answer.span).reduce(Span::join)?;
    if whole.seconds() <= 0.0 || rows.is_empty() {
        return None;
    }
    let bar = |(span, class, level): Bar<'_>| {
        let start = (span.start - whole.start) / whole.seconds();
        context! { class, level, start, length => span.seconds() / whole.seconds() }
    };
    let rows =
        rows.into_iter().map(|(label, bars)| (label, Value::from_iter(bars.into_iter().map(bar))));
    Some(context! {
        rows => Value::from_iter(rows),
        start => in_full(whole.start),
        length => length(whole),
        end => in_full(whole.end),
        more_ports,
    })
}
