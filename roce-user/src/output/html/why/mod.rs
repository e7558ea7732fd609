//! `why`'s answer as one page for a ticket. It has no script, so that it shows anywhere.

mod charts;
mod counters;
mod findings;
mod inventory;
mod lanes;
mod map;
mod matrix;
mod settings;

use std::io::Write;

use anyhow::Result;
use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Involved, MOST_FOLLOWED, Rail, Sign, Topology, Verdict};
use roce_model::policy::Policy;
use roce_model::text::{count, listed};
use roce_model::timeline::Timeline;
use roce_model::{Cause, Confidence, Place};
use strum::VariantArray;

use super::render;
use crate::output::CommandOptions;
use crate::output::cause::{confidence_in_words, details, name_of, place_in_words};
use crate::output::course::Course;
use crate::output::gaps::not_visible;
use crate::output::next::NextRecord;
use crate::output::table::Row;
use crate::output::times::{in_full, length};
use crate::output::verdict::{self, RailRecord};

/// Those beyond the ones that are followed get a line each.
const MOST_CAUSES: usize = 20;
const MOST_NAMES: usize = 12;
/// The width of the pictures.
const WIDTH: f64 = 1100.0;

pub fn write(
    out: impl Write,
    timeline: &Timeline,
    answer: &Answer,
    policy: &Policy,
    options: &CommandOptions,
) -> Result<()> {
    let title = match &answer.causes[..] {
        [] => format!("{}: {}", verdict::title(answer.verdict), verdict::nodes_in_words(timeline)),
        [only] => heading(timeline, only),
        [first, more @ ..] => {
            format!("{}, and {}", heading(timeline, first), count(more.len(), "more cause"))
        }
    };
    let topology = Topology::of(timeline);
    let involved = Involved::of(&topology, answer);
    let course = Course::of(timeline, answer, &involved, charts::MOST_PORTS);
    let window = charts::window(answer, &course);
    let mut unseen = not_visible(&answer.gaps);
    unseen.extend(findings::unknown(&answer.others));
    let causes = (1..).zip(&answer.causes).take(MOST_FOLLOWED);
    let causes = causes.map(|(number, cause)| card(timeline, number, cause, options));
    let brief = (1..).zip(&answer.causes).take(MOST_CAUSES).skip(MOST_FOLLOWED);
    let brief = brief.map(|(number, it)| {
        format!("{number}. {} ({})", heading(timeline, it), confidence_in_words(it))
    });
    let signs = Sign::VARIANTS.iter().map(|&sign| (class(sign), meaning(sign)));
    let besides = if answer.verdict == Verdict::Undecided {
        None
    } else {
        verdict::falls_in_words(timeline, answer)
    };
    let values = context! {
        title,
        verdict => verdict::title(answer.verdict),
        summary => verdict::verdict_in_words(timeline, answer),
        scope => answer.causes.first().and_then(|it| it.impact.as_ref()).map(|_| verdict::scope_in_words(timeline, answer)),
        falls => besides,
        rail_titles => Value::from_iter(RailRecord::COLUMNS.iter().map(|column| column.title)),
        rails => Value::from_iter(answer.rails.iter().map(cells)),
        causes => Value::from_iter(causes),
        brief => Value::from_iter(brief),
        more_causes => answer.causes.len().saturating_sub(MOST_CAUSES),
        width => WIDTH,
        signs => Value::from_iter(signs),
        inventory => inventory::values(timeline, &involved),
        settings => settings::tables(timeline, &involved, policy),
        charts => charts::values(timeline, answer, &course),
        has_other_clock => course.has_other_clock,
        grown => window.and_then(|window| counters::grown(timeline, &involved, window)),
        has_more_counters => involved.ports.len() > counters::MOST_PORTS,
        raw => counters::raw(timeline, &involved),
        map => map::values(&topology, answer, &involved),
        lanes => window.and_then(|window| lanes::values(timeline, answer, &involved, window)),
        matrix => matrix::values(timeline, answer, &involved),
        findings => findings::cards(&answer.others, options),
        next => answer.next.as_ref().map(|next| NextRecord::new(next, options).message),
        not_visible => unseen,
    };
    render(out, "why.html", values)
}

/// A cause with no place goes by where it shows.
fn heading(timeline: &Timeline, cause: &Cause) -> String {
    let id = cause.id.name();
    let sufferers = cause.victims.iter().chain(&cause.senders).map(|it| name_of(timeline, it));
    match (cause.place, cause.signal) {
        (Place::Unknown, Some((port, _))) => format!("{id}, seen at {}", timeline.label(port)),
        (Place::Unknown, None) => match listed(sufferers, 2) {
            nobody if nobody.is_empty() => id.into(),
            sufferers => format!("{id} that affects {sufferers}"),
        },
        (place, _) => format!("{id} at {}", place_in_words(timeline, place)),
    }
}

fn cells(rail: &Rail) -> Vec<String> {
    let record = RailRecord::new(rail);
    RailRecord::COLUMNS.iter().map(|column| (column.cell)(&record)).collect()
}

fn card(timeline: &Timeline, number: usize, cause: &Cause, options: &CommandOptions) -> Value {
    // A ticket is read on another day, and in another zone.
    let when = cause.span.map(|span| match span.seconds() {
        0.0 => in_full(span.start),
        _ => format!("{} for {}", in_full(span.start), length(span)),
    });
    let mut lines = Vec::from_iter(when.map(|when| ("when", when)));
    lines.extend(details(timeline, cause, MOST_NAMES));
    lines.push(("fix", options.add_to(&cause.fix).to_string()));
    context! {
        status => if cause.confidence == Confidence::Possible { "warn" } else { "fail" },
        badge => confidence_in_words(cause),
        heading => format!("{number}. {}", heading(timeline, cause)),
        message => &cause.message,
        details => lines,
    }
}

/// Its class in `why.css`.
fn class(sign: Sign) -> &'static str {
    sign.into()
}

fn meaning(sign: Sign) -> &'static str {
    match sign {
        Sign::Marks => "ECN marks",
        Sign::Paused => "is paused",
        Sign::Pausing => "pauses its switch",
        Sign::Loss => "loss or damage",
        Sign::Down => "went down",
    }
}
