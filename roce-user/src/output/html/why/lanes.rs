//! The causes, and the ports of hosts and switches that show trouble, on one axis of time.

use std::collections::BTreeMap;

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Involved, MOST_FOLLOWED, Part, Trouble};
use roce_model::Span;
use roce_model::timeline::{PortId, Timeline};

use super::class;
use crate::output::times::{in_full, length};

const MOST_PORTS: usize = 20;
/// Of a row, however long the time is.
const MOST_BARS: f64 = 100.0;

/// The involved ports that show trouble, the closest to a cause first.
pub fn troubled_ports<'a>(
    answer: &'a Answer,
    involved: &Involved,
) -> Vec<(PortId, Vec<&'a Trouble>)> {
    let ports = || involved.ports.iter().filter(|(_, it)| it.part != Part::None).map(|it| it.0);
    let mut troubles: BTreeMap<PortId, Vec<&Trouble>> =
        ports().map(|it| (it, Vec::new())).collect();
    for trouble in &answer.troubles {
        troubles.entry(trouble.port).and_modify(|own| own.push(trouble));
    }
    ports().filter_map(|port| troubles.remove_entry(&port)).filter(|it| !it.1.is_empty()).collect()
}

/// Its time, its class and its strength.
type Bar<'a> = (Span, &'a str, f64);

/// A bar's start and length are shares of the whole time.
pub fn values(
    timeline: &Timeline,
    answer: &Answer,
    involved: &Involved,
    whole: Span,
) -> Option<Value> {
    let causes = (1..).zip(answer.causes.iter().take(MOST_FOLLOWED));
    let mut rows: Vec<(String, Vec<Bar<'_>>)> = causes
        .filter_map(|(number, cause)| {
            Some((format!("{number}. {}", cause.id.name()), vec![(cause.span?, "lasting", 1.0)]))
        })
        .collect();
    let ports = troubled_ports(answer, involved);
    let more_ports = ports.len().saturating_sub(MOST_PORTS);
    for (port, troubles) in ports.into_iter().take(MOST_PORTS) {
        let mut bars: Vec<Bar<'_>> = Vec::new();
        let least = whole.seconds() / MOST_BARS;
        for &&Trouble { span, sign, level, .. } in
            troubles.iter().filter(|it| it.span.overlaps(whole))
        {
            let goes_on = |(last, own, known): &&mut Bar<'_>| {
                let is_alike = last.seconds() < least || (level - known).abs() < 0.1;
                *own == class(sign) && span.start <= last.end + least && is_alike
            };
            match bars.iter_mut().rev().find(goes_on) {
                Some(bar) => *bar = (bar.0.join(span), bar.1, bar.2.max(level)),
                None => bars.push((span, class(sign), level)),
            }
        }
        rows.push((timeline.label(port), bars));
    }
    rows.retain(|(_, bars)| bars.iter().any(|(span, ..)| span.overlaps(whole)));
    if rows.is_empty() {
        return None;
    }
    let classes = Value::from_iter(rows.iter().flat_map(|(_, bars)| bars).map(|bar| bar.1));
    let bar = |(span, class, level): Bar<'_>| {
        let share = |time: f64| ((time - whole.start) / whole.seconds()).clamp(0.0, 1.0);
        context! { class, level, start => share(span.start), length => share(span.end) - share(span.start) }
    };
    let rows =
        rows.into_iter().map(|(label, bars)| (label, Value::from_iter(bars.into_iter().map(bar))));
    Some(context! {
        rows => Value::from_iter(rows),
        start => in_full(whole.start),
        length => length(whole),
        end => in_full(whole.end),
        more_ports,
        classes,
    })
}
