//! `why`'s answer as a trace for Perfetto, in Chrome's JSON format and on PyTorch's time axis.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use roce_diagnose::explain::{Answer, Curve, Frame, Involved, Topology};
use roce_model::text::printable;
use roce_model::timeline::Timeline;
use roce_model::{Finding, Span, Status, is_on_wall_clock};
use serde_json::{Map, Value, json};

use super::CommandOptions;
use super::cause::{confidence_in_words, details, place_in_words};
use super::course::{Course, Scale, Subject, describe};
use super::gaps::not_visible;
use super::make::{TITLES, make};
use super::times::in_full;
use super::verdict::{self, change_in_words};

/// How every trace starts, by which it is known as ours.
pub const START: &str = r#"{"otherData":{"writer":"rocemark""#;
/// PyTorch's profiler writes each `ts` in microseconds since `baseTimeNanoseconds`, which is the wall
/// clock rounded down to a multiple of so many seconds (kineto 114171df, `ChromeTraceBaseTime` in
/// libkineto/src/output_json.h). Perfetto reads only `ts` (ec5d16b1, json_trace_tokenizer.cc), so two
/// traces line up if they have the same base.
const BASE_SECONDS: f64 = 7_889_238.0;
/// Above Linux's `PID_MAX_LIMIT`, so that no process or thread of a merged trace has the same number.
const FIRST_ID: u32 = 5_000_000;
const MOST_PORTS: usize = 48;
const MOST_POINTS: usize = 2000;
const MOST_CAUSES: usize = 100;
const MOST_FINDINGS: usize = 1000;
const MOST_NAMES: usize = 12;

struct Slice {
    name: String,
    span: Span,
    notes: Vec<(&'static str, String)>,
}

struct Trace<W> {
    out: W,
    /// In seconds since the epoch.
    base: f64,
    span: Span,
    /// The number of the process that events go to, and the last number that was given out.
    process: u32,
    last_id: u32,
    is_empty: bool,
}

pub fn write(
    mut out: impl Write,
    timeline: &Timeline,
    answer: &Answer,
    options: &CommandOptions,
) -> Result<()> {
    let involved = Involved::of(&Topology::of(timeline), answer);
    let course = Course::of(timeline, answer, &involved, MOST_PORTS);
    let span = course.span.unwrap_or(Span::at(0.0));
    let has_wall_clock = is_on_wall_clock(span.start);
    let base =
        if has_wall_clock { (span.start / BASE_SECONDS).floor() * BASE_SECONDS } else { 0.0 };
    let remark = match course.span {
        None => " (the inputs show nothing over time)",
        Some(_) if !has_wall_clock => " (no wall clock: it lines up with no other trace)",
        Some(_) if course.has_other_clock => " (without the inputs that have no wall clock)",
        Some(_) => "",
    };
    if !remark.is_empty() {
        log::warn!("the trace is written{remark}");
    }
    write!(out, r#"{START},"version":"{}"}},"displayTimeUnit":"ms","#, env!("CARGO_PKG_VERSION"))?;
    if has_wall_clock {
        write!(out, r#""baseTimeNanoseconds":{}000000000,"#, base as u64)?;
    }
    writeln!(out, r#""traceEvents":["#)?;

    let mut trace = Trace { out, base, span, process: 0, last_id: FIRST_ID, is_empty: true };
    trace.begin_process(&format!("rocemark{remark}"))?;
    let mut notes = vec![
        ("message", verdict::verdict_in_words(timeline, answer)),
        ("not visible", not_visible(&answer.gaps).join(" ")),
    ];
    notes
        .extend((course.more_ports > 0).then(|| ("ports left out", course.more_ports.to_string())));
    trace.track(
        "verdict",
        vec![Slice { name: verdict::title(answer.verdict).into(), span, notes }],
    )?;
    trace.track("causes", causes(timeline, answer, options, span))?;
    trace.track("changes", changes(timeline, answer))?;
    let wrong = answer.others.iter().filter(|finding| finding.status <= Status::Warn);
    trace
        .track("findings", wrong.filter_map(|it| finding("", it)).take(MOST_FINDINGS).collect())?;
    trace.track("episodes", episodes(timeline, &involved))?;
    for subject in course.subjects(Frame { span, points: MOST_POINTS }) {
        trace.subject(timeline, answer, &subject)?;
    }
    Ok(writeln!(trace.out, "\n]}}")?)
}

/// One that has no time of its own, as a wrong setting has not, lies over the `whole`.
fn causes(
    timeline: &Timeline,
    answer: &Answer,
    options: &CommandOptions,
    whole: Span,
) -> Vec<Slice> {
    let slices = (1..).zip(&answer.causes).take(MOST_CAUSES).map(|(number, cause)| {
        let mut notes = vec![
            ("confidence", confidence_in_words(cause).into()),
            ("message", cause.message.clone()),
            ("fix", options.add_to(&cause.fix).to_string()),
        ];
        notes.extend(details(timeline, cause, MOST_NAMES));
        let place = place_in_words(timeline, cause.place);
        let when = if cause.span.is_some() { "" } else { " (time unknown)" };
        let name = format!("{number}. {} {place}{when}", cause.id.name());
        Slice { name, span: cause.span.unwrap_or(whole), notes }
    });
    slices.collect()
}

fn changes(timeline: &Timeline, answer: &Answer) -> Vec<Slice> {
    let slices = answer.changes.iter().take(MOST_FINDINGS).map(|change| Slice {
        name: change_in_words(timeline, change),
        span: Span::at(change.time),
        notes: Vec::new(),
    });
    slices.collect()
}

/// `node` is empty if its subject names that.
fn finding(node: &str, finding: &Finding) -> Option<Slice> {
    let name = [finding.kind.id, node, &finding.subject].join(" ").replace("  ", " ");
    let notes =
        vec![("status", finding.status.name().into()), ("message", finding.message.clone())];
    Some(Slice { name, span: finding.span()?, notes })
}

/// As the agents of the involved nodes recorded them, second by second.
fn episodes(timeline: &Timeline, involved: &Involved) -> Vec<Slice> {
    let is_involved = |node| {
        involved.nodes.contains_key(&node)
            || involved.ports.iter().any(|(port, _)| timeline.ports[*port].node == node)
    };
    let machines =
        timeline.machines.iter().filter(|it| !it.episodes.is_empty() && is_involved(it.node));
    let slices = machines.flat_map(|machine| {
        let node = &timeline.nodes[machine.node].name;
        machine.episodes.iter().filter_map(move |episode| finding(node, episode))
    });
    slices.take(MOST_FINDINGS).collect()
}

impl<W: Write> Trace<W> {
    fn event(&mut self, mut event: Value) -> io::Result<()> {
        event["pid"] = self.process.into();
        if event.get("tid").is_none() {
            event["tid"] = self.process.into();
        }
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { ",\n" };
        write!(self.out, "{comma}{event}")
    }

    fn microseconds(&self, time: f64) -> i64 {
        ((time - self.base) * 1e6).round() as i64
    }

    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn begin_process(&mut self, name: &str) -> io::Result<()> {
        self.process = self.new_id();
        let index = self.process;
        self.event(json!({"ph": "M", "name": "process_name", "args": {"name": printable(name)}}))?;
        self.event(json!({"ph": "M", "name": "process_sort_index", "args": {"sort_index": index}}))
    }

    /// Perfetto drops slices of one thread that overlap in part, so such get a further thread.
    fn track(&mut self, title: &str, mut slices: Vec<Slice>) -> io::Result<()> {
        slices.retain(|it| is_on_wall_clock(it.span.start) == is_on_wall_clock(self.span.start));
        slices.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
        let mut threads: Vec<(u32, i64)> = Vec::new();
        for Slice { name, span, mut notes } in slices {
            let [start, end] = [span.start, span.end].map(|time| self.microseconds(time).max(0));
            let free = threads.iter().position(|(_, busy_to)| *busy_to <= start);
            if free.is_none() {
                let id = self.new_id();
                threads.push((id, start));
                let args = json!({"name": title});
                self.event(json!({"ph": "M", "name": "thread_name", "tid": id, "args": args}))?;
            }
            let at = free.unwrap_or(threads.len() - 1);
            threads[at].1 = end.max(start.saturating_add(1));
            notes.push(("start", in_full(span.start)));
            notes.retain(|(_, text)| !text.is_empty());
            let args: Map<String, Value> = notes
                .iter()
                .map(|(label, text)| (label.to_string(), json!(printable(text))))
                .collect();
            self.event(json!({
                "ph": "X", "cat": title, "name": printable(&name), "tid": threads[at].0,
                "ts": start, "dur": end - start, "args": args,
            }))?;
        }
        Ok(())
    }

    fn subject(
        &mut self,
        timeline: &Timeline,
        answer: &Answer,
        subject: &Subject,
    ) -> io::Result<()> {
        let Subject { name, note, port, curves } = subject;
        let note = if note.is_empty() { String::new() } else { format!(" ({note})") };
        self.begin_process(&format!("{name}{note}"))?;
        curves.iter().try_for_each(|curve| self.counter(curve))?;

        let make = port.map(|(port, _)| make(timeline, port)).unwrap_or_default();
        if make.iter().any(Option::is_some) {
            let name = make.iter().flatten().copied().collect::<Vec<_>>().join(", ");
            let notes = TITLES.into_iter().zip(make.map(|it| it.unwrap_or("unknown").into()));
            self.track("hardware", vec![Slice { name, span: self.span, notes: notes.collect() }])?;
        }

        let mut signs: BTreeMap<&str, Vec<Span>> = BTreeMap::new();
        for trouble in
            answer.troubles.iter().filter(|it| port.is_some_and(|port| port.0 == it.port))
        {
            signs.entry(trouble.sign.into()).or_default().push(trouble.span);
        }
        let slice = |name: &str, span| Slice { name: name.into(), span, notes: Vec::new() };
        let least = self.span.seconds() / MOST_POINTS as f64;
        let troubles = signs.into_iter().flat_map(|(sign, spans)| {
            Span::merged(spans, least).into_iter().map(move |span| slice(sign, span))
        });
        self.track("trouble", troubles.collect())?;

        let pairs = curves[0].points.array_windows().filter(|[a, b]| !b.follows(*a));
        let gaps = pairs
            .map(|[a, b]| slice("not recorded", Span { start: a.span.end, end: b.span.start }));
        self.track("gaps", gaps.collect())
    }

    fn counter(&mut self, curve: &Curve) -> io::Result<()> {
        let (_, name, scale) = describe(curve.plot);
        let (unit, factor) = match scale {
            Scale::BitRate => ("Gb/s", 1e-9),
            Scale::Share => ("%", 100.0),
            Scale::PerSecond => ("a second", 1.0),
        };
        for (at, point) in curve.points.iter().enumerate() {
            let value: f64 = format!("{:.3e}", factor * point.value).parse().unwrap_or(f64::NAN);
            let mut samples = vec![(point.span.start, json!(value))];
            // A counter keeps its value up to the next. Perfetto's SQL gives NULL for this one.
            if curve.points.get(at + 1).is_none_or(|next| !next.follows(*point)) {
                samples.push((point.span.end, json!("NaN")));
            }
            for (time, value) in samples {
                let ts = self.microseconds(time);
                self.event(json!({"ph": "C", "name": name, "ts": ts, "args": {unit: value}}))?;
            }
        }
        Ok(())
    }
}
