//! The causes, and the ports of hosts and switches that show trouble, on one axis of time.

use std::collections::BTreeMap;

use roce_diagnose::explain::{Answer, Trouble};
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Place, Span};

use super::{WIDTH, class, escape, legend_of_signs, short};
use crate::output::times::{in_full, length};

const MOST_CAUSES: usize = 5;
const MOST_PORTS: usize = 20;
const LABEL_WIDTH: f64 = 220.0;
const ROW_HEIGHT: f64 = 18.0;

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

pub fn draw(fabric: &Timeline, answer: &Answer) -> String {
    let causes = (1..).zip(answer.causes.iter().take(MOST_CAUSES));
    let mut rows: Vec<(String, Vec<Bar<'_>>)> = causes
        .filter_map(|(number, cause)| {
            Some((format!("{number}. {}", cause.id.name()), vec![(cause.span?, "cause", 1.0)]))
        })
        .collect();
    let ports = worst_ports(answer);
    let more = ports.len().saturating_sub(MOST_PORTS);
    for (port, troubles) in ports.into_iter().take(MOST_PORTS) {
        rows.push((
            fabric.label(port),
            troubles
                .iter()
                .map(|trouble| (trouble.span, class(trouble.sign), trouble.level))
                .collect(),
        ));
    }
    let spans = rows.iter().flat_map(|(_, bars)| bars).map(|(span, ..)| *span);
    let Some(whole) = spans
        .chain(answer.span)
        .reduce(Span::join)
        .filter(|whole| whole.seconds() > 0.0 && !rows.is_empty())
    else {
        return String::new();
    };
    let x_of =
        |time: f64| LABEL_WIDTH + (WIDTH - LABEL_WIDTH) * (time - whole.start) / whole.seconds();
    let mut body = String::new();
    for (row, (label, bars)) in rows.iter().enumerate() {
        let y = ROW_HEIGHT * row as f64;
        body += &format!(
            "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{}</text>",
            LABEL_WIDTH - 8.0,
            y + 12.0,
            short(label, 32)
        );
        for (span, class, level) in bars {
            let x = x_of(span.start);
            let width = (x_of(span.end) - x_of(span.start)).max(2.0);
            body += &format!(
                "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"15\" opacity=\"{:.2}\"/>",
                0.3 + 0.7 * level
            );
        }
    }
    let bottom = ROW_HEIGHT * rows.len() as f64 + 16.0;
    let left_out = if more > 0 {
        format!("<p class=\"faint\">{more} more ports show trouble.</p>")
    } else {
        String::new()
    };
    format!(
        "<svg class=\"lanes\" viewBox=\"0 0 {WIDTH} {}\" role=\"img\" aria-label=\"Trouble over time\">{body}\
         <text x=\"{LABEL_WIDTH}\" y=\"{bottom}\">{}</text><text x=\"{}\" y=\"{bottom}\" text-anchor=\"middle\" class=\"faint\">{}</text>\
         <text x=\"{WIDTH}\" y=\"{bottom}\" text-anchor=\"end\">{}</text></svg>{}{left_out}",
        bottom + 6.0,
        escape(&in_full(whole.start)),
        (LABEL_WIDTH + WIDTH) / 2.0,
        length(whole),
        escape(&in_full(whole.end)),
        legend_of_signs(),
    )
}
