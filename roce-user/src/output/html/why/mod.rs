//! `why`'s answer as one page for a ticket. It has no script, so that it shows anywhere.

mod map;
mod matrix;
mod timeline;

use roce_diagnose::explain::{Answer, Sign};
use roce_model::listing::abridge;
use roce_model::timeline::Timeline;
use roce_model::{Cause, Confidence};
use strum::VariantArray;

use super::{escape, finding};
use crate::output::cause::{details, place_in_words, scope_in_words, time_in_words};

const MOST_CAUSES: usize = 20;
const MOST_NAMES: usize = 12;
/// Of the pictures.
const WIDTH: f64 = 1100.0;

pub fn page(fabric: &Timeline, answer: &Answer) -> String {
    let title = match answer.causes.first() {
        Some(first) => format!("{} at {}", first.id.name(), place_in_words(fabric, first.place)),
        None => "Nothing found".into(),
    };
    let mut causes: String = (1..)
        .zip(&answer.causes)
        .take(MOST_CAUSES)
        .map(|(number, one)| cause(fabric, number, one))
        .collect();
    if answer.causes.len() > MOST_CAUSES {
        causes += &format!(
            "<p>And {} more, which <code>--format json</code> lists.</p>",
            answer.causes.len() - MOST_CAUSES
        );
    }
    let unseen: String =
        answer.unseen.iter().map(|text| format!("<li>{}</li>", escape(text))).collect();
    let sections = [
        ("Where", map::draw(fabric, answer)),
        ("When", timeline::draw(fabric, answer)),
        ("Who", matrix::draw(fabric, answer)),
        ("Other findings", abridge(&answer.others).iter().map(finding).collect()),
        ("Not visible", if unseen.is_empty() { unseen } else { format!("<ul>{unseen}</ul>") }),
    ];
    let sections: String = sections
        .iter()
        .filter(|(_, body)| !body.is_empty())
        .map(|(heading, body)| format!("<h2>{heading}</h2>{body}\n"))
        .collect();
    format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>rocemark: {title}</title><style>{common}{style}</style>
<h1>{title}</h1><p class="faint">{scope}</p>
{causes}{sections}<p class="faint">Made by rocemark {version}.</p></html>
"#,
        title = escape(&title),
        common = include_str!("../report.css"),
        style = include_str!("why.css"),
        scope = escape(&scope_in_words(fabric, answer)),
        version = env!("CARGO_PKG_VERSION"),
    )
}

fn cause(fabric: &Timeline, number: usize, cause: &Cause) -> String {
    let line = |(label, text): (&str, String)| {
        format!("<p><span class=\"faint\">{label}:</span> {}</p>", escape(&text))
    };
    let time = cause.span.map(|span| ("when", time_in_words(span)));
    format!(
        "<div class=\"finding {}\"><h3><span>{}</span> {number}. {}: {}</h3><p>{}</p>{}</div>\n",
        if cause.confidence == Confidence::Possible { "warn" } else { "fail" },
        cause.confidence.name(),
        cause.id.name(),
        escape(&place_in_words(fabric, cause.place)),
        escape(&cause.message),
        time.into_iter()
            .chain(details(fabric, cause, MOST_NAMES))
            .chain((!cause.fix.is_empty()).then(|| ("fix", cause.fix.to_string())))
            .map(line)
            .collect::<String>(),
    )
}

fn class(sign: Sign) -> &'static str {
    sign.into()
}

/// Pairs of a class and its meaning.
fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let entry = |(class, meaning)| format!("<span><i class=\"{class}\"></i>{meaning}</span>");
    format!("<p class=\"legend\">{}</p>", entries.into_iter().map(entry).collect::<String>())
}

fn legend_of_signs() -> String {
    let meaning = |sign| match sign {
        Sign::Marks => "ECN marks",
        Sign::Paused => "is paused",
        Sign::Pausing => "pauses its switch",
        Sign::Loss => "loss or damage",
        Sign::Down => "went down",
    };
    legend(Sign::VARIANTS.iter().map(|&sign| (class(sign), meaning(sign))))
}

/// As text that fits a label. The end of a name tells it from its like.
fn short(name: &str, most: usize) -> String {
    match name.chars().count().checked_sub(most) {
        Some(excess @ 1..) => {
            format!("…{}", escape(&name.chars().skip(excess + 1).collect::<String>()))
        }
        _ => escape(name),
    }
}
