//! A row of small charts for each port. The ports' charts of a column have the same axes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Curve, Frame, MOST_FOLLOWED};
use roce_model::Span;
use roce_model::timeline::Timeline;

use crate::output::course::{Course, Scale, Subject, Topic, describe};
use crate::output::times::{clock_time, in_full, length};
use crate::output::units::scaled;
use crate::output::verdict::change_in_words;

pub const MOST_PORTS: usize = 10;
const MOST_POINTS: usize = 150;
/// A chart is drawn on a grid of this size, and stretched to fit.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// Around what happened, so many seconds are shown, or twice its length if that is more.
const CONTEXT: f64 = 900.0;
/// The seconds whose two ends can be told by their times of day.
const ON_ONE_CLOCK_FACE: Range<f64> = 5.0..86_400.0;

/// The time that the page is about. In a long history, that is the time around what happened.
pub fn window(answer: &Answer, course: &Course<'_>) -> Option<Span> {
    let whole = course.span.filter(|span| span.seconds() > 0.0)?;
    let causes = answer.causes.iter().take(MOST_FOLLOWED).filter_map(|cause| cause.span);
    let events = causes.chain(answer.falls.iter().map(|fall| fall.span));
    let Some(focus) = events.filter(|it| it.overlaps(whole)).reduce(Span::join) else {
        return Some(whole);
    };
    let around = focus.widened(CONTEXT.max(2.0 * focus.seconds()));
    Some(Span { start: whole.start.max(around.start), end: whole.end.min(around.end) })
}

/// Errors and the speed get a column only if there is something to see.
fn is_telling(curve: &Curve) -> bool {
    match describe(curve.plot).0 {
        Topic::Errors => curve.peak() > 0.0,
        Topic::Speed => curve.points.iter().any(|point| point.value != curve.peak()),
        _ => true,
    }
}

fn heading(topic: Topic) -> &'static str {
    match topic {
        Topic::Throughput => "Throughput",
        Topic::Marks => "Marks",
        Topic::Pauses => "Pauses",
        Topic::Errors => "Errors",
        Topic::Speed => "Link speed",
    }
}

fn amount(scale: Scale, value: f64) -> String {
    // Two digits of a small value.
    let small = |value: f64| format!("{value:.1e}").parse().unwrap_or(value);
    match scale {
        Scale::BitRate if value >= 1e9 => format!("{} Gb/s", (value / 1e8).round() / 10.0),
        Scale::BitRate => format!("{} Mb/s", small(value / 1e6)),
        Scale::Share => format!("{}%", small(100.0 * value)),
        Scale::PerSecond if value < 10.0 => format!("{}/s", small(value)),
        Scale::PerSecond => format!("{}/s", scaled(value)),
    }
}

/// The least round number that is no less than `peak`.
fn top_above(peak: f64) -> f64 {
    let power = 10f64.powf(peak.log10().floor());
    let mut round = [1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|digits| digits * power);
    round.find(|top| *top >= peak).unwrap_or(10.0 * power)
}

/// The ports share their scales. The median and the captures each have their own.
fn group(subject: &Subject) -> Option<String> {
    subject.port.is_none().then(|| subject.name.clone())
}

struct Axes {
    window: Span,
    tops: BTreeMap<(Option<String>, Topic, Scale), f64>,
}

impl Axes {
    fn x(&self, time: f64) -> u32 {
        (WIDTH * (time - self.window.start) / self.window.seconds()).clamp(0.0, WIDTH).round()
            as u32
    }

    /// Each value is level for the time that it is the mean of. The pen is lifted over a gap.
    fn path(&self, curve: &Curve, top: f64) -> String {
        let mut path = String::new();
        let mut pen = None;
        for (at, point) in curve.points.iter().enumerate() {
            let y = (HEIGHT * (1.0 - point.value / top.max(f64::MIN_POSITIVE))).round() as u32;
            let goes_on = at > 0 && point.follows(curve.points[at - 1]);
            if goes_on && pen == Some(y) {
                path.truncate(path.rfind('H').unwrap_or(0));
            } else if goes_on {
                let _ = write!(path, "V{y}");
            } else {
                let _ = write!(path, "M{} {y}", self.x(point.span.start));
            }
            let _ = write!(path, "H{}", self.x(point.span.end));
            pen = Some(y);
        }
        path
    }

    /// `None` if the subject counts nothing of the topic.
    fn chart(&self, subject: &Subject, topic: Topic) -> Option<Value> {
        let of_topic = || subject.curves.iter().filter(|curve| describe(curve.plot).0 == topic);
        let scales: BTreeSet<Scale> = of_topic().map(|curve| describe(curve.plot).2).collect();
        let top = |scale| self.tops[&(group(subject), topic, scale)];
        let lines = of_topic().map(|curve| {
            let (_, name, scale) = describe(curve.plot);
            context! {
                name,
                class => format!("{:?}", curve.plot).to_lowercase(),
                path => self.path(curve, top(scale)),
            }
        });
        let tops = scales.iter().map(|&scale| amount(scale, top(scale)));
        let top = tops.collect::<Vec<_>>().join(", ");
        (!scales.is_empty()).then(|| context! { top, lines => Value::from_iter(lines) })
    }
}

pub fn values(timeline: &Timeline, answer: &Answer, course: &Course<'_>) -> Option<Value> {
    let window = window(answer, course)?;
    let subjects = course.subjects(Frame { span: window, points: MOST_POINTS });
    let curves = || subjects.iter().flat_map(|subject| &subject.curves);
    let mut topics = BTreeSet::from([Topic::Throughput, Topic::Marks, Topic::Pauses]);
    topics.extend(curves().filter(|it| is_telling(it)).map(|curve| describe(curve.plot).0));
    let mut axes = Axes { window, tops: BTreeMap::new() };
    for (subject, curve) in
        subjects.iter().flat_map(|it| it.curves.iter().map(move |curve| (it, curve)))
    {
        let (topic, _, scale) = describe(curve.plot);
        let top = axes.tops.entry((group(subject), topic, scale)).or_default();
        *top = top.max(if curve.peak() > 0.0 { top_above(curve.peak()) } else { 0.0 });
    }
    let row = |subject: &Subject| {
        let cause = subject.port.and_then(|(_, involvement)| involvement.cause);
        let span = cause.and_then(|at| answer.causes[at].span).filter(|it| it.overlaps(window));
        context! {
            name => &subject.name,
            note => &subject.note,
            shade => span.map(|span| (axes.x(span.start), axes.x(span.end))),
            charts => Value::from_iter(topics.iter().map(|&topic| axes.chart(subject, topic))),
        }
    };
    let changes = answer.changes.iter().filter(|change| window.overlaps(Span::at(change.time)));
    let changes: Vec<_> = changes.take(2 * MOST_FOLLOWED).collect();
    // Changes that are too close to tell apart share a line.
    let lines = changes.chunk_by(|a, b| b.time - a.time < window.seconds() / 30.0);
    let marks = ('A'..).zip(lines).map(|(letter, changes)| {
        let words = changes.iter().map(|it| (clock_time(it.time), change_in_words(timeline, it)));
        context! { letter, x => axes.x(changes[0].time), changes => Value::from_iter(words) }
    });
    let ends = match [window.start, window.end].map(clock_time) {
        [start, _] if !ON_ONE_CLOCK_FACE.contains(&window.seconds()) => {
            [start, format!("{} later", length(window))]
        }
        ends => ends,
    };
    (!subjects.is_empty()).then(|| {
        context! {
            width => WIDTH,
            height => HEIGHT,
            headings => Value::from_iter(topics.iter().map(|&topic| heading(topic))),
            rows => Value::from_iter(subjects.iter().map(row)),
            marks => Value::from_iter(marks),
            from => in_full(window.start),
            length => length(window),
            ends,
            is_flat => curves().all(|curve| curve.points.len() == 1),
            is_cut => course.span != Some(window),
            more_ports => course.more_ports,
        }
    })
}
