//! The counters of the involved ports: how much they grew, and what their devices said.

use std::collections::BTreeSet;

use minijinja::{Value, context};
use roce_diagnose::explain::{Involved, growth};
use roce_model::timeline::{NO_TIME, PortId, RawEnds, Timeline};
use roce_model::{Series, Span, Values};

use crate::output::course::{part_in_words, port_name};
use crate::output::times::in_full;
use crate::output::units::{UNKNOWN, known};

/// So many columns of whole numbers fit on paper.
pub const MOST_PORTS: usize = 8;
/// Of a port's counters. A driver may have thousands, for its queues.
const MOST_RAW: usize = 250;

/// A table of counters by ports, for what each counted in `window`.
pub fn grown(timeline: &Timeline, involved: &Involved, window: Span) -> Option<Value> {
    let all = involved.ports.iter().map(|&(port, _)| (port, growth(timeline, port, window)));
    let ports: Vec<(PortId, Values)> =
        all.filter(|(_, counts)| !counts.is_empty()).take(MOST_PORTS).collect();
    let series: BTreeSet<Series> =
        ports.iter().flat_map(|(_, counts)| counts.iter()).map(|(series, _)| series).collect();
    let has_grown = |series: &Series| ports.iter().any(|(_, it)| it.get(*series) > Some(0));
    let (grown, still): (Vec<Series>, Vec<Series>) = series.into_iter().partition(has_grown);
    let row = |series: Series| {
        let cells = ports.iter().map(|(_, it)| known(it.get(series), |count| count.to_string()));
        (series.name(), Value::from_iter(cells))
    };
    (!ports.is_empty()).then(|| {
        context! {
            ports => Value::from_iter(ports.iter().map(|(port, _)| port_name(timeline, *port))),
            rows => Value::from_iter(grown.into_iter().map(row)),
            still => Value::from_iter(still.into_iter().map(Series::name)),
        }
    })
}

/// For each port, its first and its last reading.
pub fn raw(timeline: &Timeline, involved: &Involved) -> Value {
    let with_ends = involved.ports.iter().filter_map(|&(port, involvement)| {
        let ends = timeline.ports[port].raw.as_deref()?;
        Some(context! {
            name => port_name(timeline, port),
            note => part_in_words(involvement),
            ..readings(ends)?
        })
    });
    with_ends.take(MOST_PORTS).collect()
}

fn readings(RawEnds { first, last }: &RawEnds) -> Option<Value> {
    let is_read_twice = first.time < last.time;
    let (before, after) = (first.counters(), last.counters());
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let both = |name: &String| [before.get(name).copied(), after.get(name).copied()];
    let (mut zero, mut counting): (Vec<&String>, Vec<&String>) =
        names.iter().partition(|name| both(name) == [Some(0); 2]);
    // If some must go, those that moved stay.
    counting.sort_by_key(|name| before.get(*name) == after.get(*name));
    counting.truncate(MOST_RAW);
    counting.sort();
    zero.truncate(MOST_RAW);
    let row = |name: &String| {
        let growth = match both(name) {
            [Some(then), Some(now)] if now < then => "reset".into(),
            [Some(then), Some(now)] => (now - then).to_string(),
            _ => UNKNOWN.into(),
        };
        let [then, now] = both(name).map(|count| known(count, |count| count.to_string()));
        (name.clone(), if is_read_twice { vec![then, now, growth] } else { vec![now] })
    };
    let time = |time| {
        if time == NO_TIME && !is_read_twice { "time unknown".into() } else { in_full(time) }
    };
    let columns = if is_read_twice {
        vec![time(first.time), time(last.time), "Growth".into()]
    } else {
        vec![time(last.time)]
    };
    (!names.is_empty()).then(|| {
        context! {
            columns,
            has_drivers_names => last.has_drivers_names(),
            left_out => names.len() - counting.len() - zero.len(),
            rows => Value::from_iter(counting.into_iter().map(row)),
            zero => Value::from_iter(zero.into_iter().cloned()),
        }
    })
}
