//! `why`'s answer: the `cause` record, and the same in words.

use std::io::{self, Write};

use roce_diagnose::explain::{Answer, Verdict};
use roce_model::text::some_of;
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Cause, Confidence, Entity, Finding, Place, Span, Status};
use serde::Serialize;
use serde_json::json;

use super::gaps::not_visible;
use super::next::NextRecord;
use super::table::{BOLD, GREEN, RED, YELLOW, wrap, wrap_fix};
use super::times::{length, time_of_day};
use super::verdict::{self, ChangeRecord, ImpactRecord, RailRecord};
use super::{Format, Printer};

/// So many causes are told in full, and so many more, or other findings, in a line each.
const IN_FULL: usize = 2;
const IN_BRIEF: usize = 3;
const INDENT: usize = 3;

#[derive(Default, Serialize)]
struct PlaceRecord<'a> {
    node: Option<&'a str>,
    port: Option<&'a str>,
    peer: Option<&'a str>,
    peer_port: Option<&'a str>,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "cause")]
struct CauseRecord<'a> {
    id: &'static str,
    #[serde(flatten)]
    place: PlaceRecord<'a>,
    confidence: &'static str,
    start: Option<f64>,
    end: Option<f64>,
    message: &'a str,
    evidence: &'a [String],
    culprits: &'a [Entity],
    victims: &'a [Entity],
    spread: Vec<PlaceRecord<'a>>,
    candidates: Vec<PlaceRecord<'a>>,
    to_decide: Option<&'a str>,
    symptoms: Vec<&'static str>,
    fix: roce_model::Fix,
    senders: &'a [Entity],
    impact: Option<ImpactRecord<'a>>,
}

fn known(name: &str) -> Option<&str> {
    (!name.is_empty()).then_some(name)
}

impl<'a> PlaceRecord<'a> {
    fn new(timeline: &'a Timeline, place: Place) -> Self {
        let names =
            |port: PortId| (known(&timeline.node_of(port).name), known(&timeline.ports[port].name));
        let (own, other) = match place {
            Place::Link(port) => (names(port), timeline.peer(port).map(names)),
            Place::Port(port) => (names(port), None),
            Place::Node(node) => ((known(&timeline.nodes[node].name), None), None),
            Place::Unknown => return Self::default(),
        };
        let (peer, peer_port) = other.unwrap_or_default();
        Self { node: own.0, port: own.1, peer, peer_port }
    }
}

pub fn place_in_words(timeline: &Timeline, place: Place) -> String {
    match place {
        Place::Link(port) => {
            match timeline.peer(port).filter(|&peer| !timeline.node_of(peer).name.is_empty()) {
                Some(peer) if !timeline.node_of(port).name.is_empty() => {
                    format!("{} > {}", timeline.label(port), timeline.label(peer))
                }
                _ => timeline.label(port),
            }
        }
        Place::Port(port) => timeline.label(port),
        Place::Node(node) if timeline.nodes[node].name.is_empty() => {
            timeline.nodes[node].ports.first().map(|&port| timeline.label(port)).unwrap_or_default()
        }
        Place::Node(node) => timeline.nodes[node].name.clone(),
        Place::Unknown => "place unknown".into(),
    }
}

/// Nobody doubts a port that was seen to be down, only whether that is what harms a job.
pub fn confidence_in_words(cause: &Cause) -> &'static str {
    match cause.confidence {
        Confidence::Likely if cause.is_seen => "seen down; likely to harm a job",
        Confidence::Possible if cause.is_seen => "seen down; harm to a job unknown",
        confidence => confidence.name(),
    }
}

pub fn time_in_words(span: Span) -> String {
    if span.seconds() > 0.0 {
        format!("{} for {}", time_of_day(span.start), length(span))
    } else {
        time_of_day(span.start)
    }
}

pub fn name_of(timeline: &Timeline, entity: &Entity) -> String {
    match entity {
        Entity::Flow { src: Some(src), dst: Some(dst), .. } => {
            format!("{} > {}", timeline.label_of(*src), timeline.label_of(*dst))
        }
        other => other.to_string(),
    }
}

/// What there is to say between a cause's message and its fix, each with its label. Lists are cut at `most`.
pub fn details(timeline: &Timeline, cause: &Cause, most: usize) -> Vec<(&'static str, String)> {
    let names = |entities: &[Entity]| {
        let mut names: Vec<String> = entities.iter().map(|it| name_of(timeline, it)).collect();
        names.dedup();
        some_of(names, most)
    };
    let mut details = vec![
        (
            "changed",
            cause
                .onset
                .as_ref()
                .map(|it| verdict::change_in_words(timeline, it))
                .unwrap_or_default(),
        ),
        ("impact", verdict::impact_of(timeline, cause).unwrap_or_default()),
        ("evidence", cause.evidence.join("; ")),
        ("culprits", names(&cause.culprits)),
        ("senders", names(&cause.senders)),
        ("victims", names(&cause.victims)),
        (
            "explains",
            some_of(cause.symptoms.iter().map(|(id, number)| format!("{number} {id}")), most),
        ),
        (
            "candidates",
            some_of(cause.candidates.iter().map(|place| place_in_words(timeline, *place)), most),
        ),
        ("to decide, read", cause.to_decide.clone().unwrap_or_default()),
    ];
    details.retain(|(_, text)| !text.is_empty());
    details
}

impl<W: Write> Printer<W> {
    /// With `is_whole`, a table leaves nothing out.
    pub fn answer(
        &mut self,
        timeline: &Timeline,
        answer: &Answer,
        is_whole: bool,
    ) -> io::Result<()> {
        let status = |cause: &Cause| {
            if cause.confidence == Confidence::Possible { Status::Warn } else { Status::Fail }
        };
        let statuses = answer
            .causes
            .iter()
            .map(status)
            .chain(answer.others.iter().map(|finding| finding.status));
        let statuses =
            statuses.chain((answer.verdict == Verdict::Undecided).then_some(Status::Unknown));
        self.gate.note(
            &statuses.map(|status| Finding { status, ..Finding::default() }).collect::<Vec<_>>(),
        );
        if self.format == Format::Table {
            return self.answer_in_words(timeline, answer, is_whole);
        }
        let records: Vec<CauseRecord<'_>> =
            answer.causes.iter().map(|cause| self.record(timeline, cause)).collect();
        let message = verdict::verdict_in_words(timeline, answer);
        if self.format == Format::Csv {
            self.csv(records)?;
            self.say(&format!("{}: {message}", verdict::title(answer.verdict)))?;
            self.say(&format!("Not visible: {}", not_visible(&answer.gaps).join(" ")))?;
        } else {
            records.iter().try_for_each(|record| self.json(record))?;
            answer.changes.iter().try_for_each(|it| self.json(&ChangeRecord::new(timeline, it)))?;
            answer.rails.iter().try_for_each(|rail| self.json(&RailRecord::new(rail)))?;
        }
        self.findings(&answer.others)?;
        self.next_command(answer)?;
        let (start, end) = answer.span.map(|span| (span.start, span.end)).unzip();
        self.json(&json!({
            "type": "coverage",
            "verdict": <&str>::from(answer.verdict),
            "message": message,
            "start": start,
            "end": end,
            "causes": answer.causes.len(),
            "not_visible": not_visible(&answer.gaps),
        }))
    }

    fn record<'a>(&self, timeline: &'a Timeline, cause: &'a Cause) -> CauseRecord<'a> {
        CauseRecord {
            id: cause.id.name(),
            place: PlaceRecord::new(timeline, cause.place),
            confidence: cause.confidence.name(),
            start: cause.span.map(|span| span.start),
            end: cause.span.map(|span| span.end),
            message: &cause.message,
            evidence: &cause.evidence,
            culprits: &cause.culprits,
            victims: &cause.victims,
            spread: cause
                .spread
                .iter()
                .map(|&port| PlaceRecord::new(timeline, Place::Link(port)))
                .collect(),
            candidates: cause
                .candidates
                .iter()
                .map(|&place| PlaceRecord::new(timeline, place))
                .collect(),
            to_decide: cause.to_decide.as_deref(),
            symptoms: cause.symptoms.iter().map(|(id, _)| *id).collect(),
            fix: self.options.add_to(&cause.fix),
            senders: &cause.senders,
            impact: ImpactRecord::of(timeline, cause),
        }
    }

    fn verdict_line(&mut self, timeline: &Timeline, answer: &Answer) -> io::Result<()> {
        let (look, title) = (self.look(), verdict::title(answer.verdict));
        let color = match answer.verdict {
            Verdict::Fault => RED,
            Verdict::Undecided => YELLOW,
            Verdict::Busy | Verdict::Calm => GREEN,
        };
        let line = format!("{title}: {}", verdict::verdict_in_words(timeline, answer));
        let painted = look.paint(&format!("{BOLD};{color}"), title);
        writeln!(self.out, "{}", wrap(&line, 0, look.width).replacen(title, &painted, 1))
    }

    fn answer_in_words(
        &mut self,
        timeline: &Timeline,
        answer: &Answer,
        is_whole: bool,
    ) -> io::Result<()> {
        let (in_full, in_brief, most) =
            if is_whole { (usize::MAX, usize::MAX, usize::MAX) } else { (IN_FULL, IN_BRIEF, 4) };
        let look = self.look();
        self.verdict_line(timeline, answer)?;
        for (at, cause) in answer.causes.iter().enumerate().take(in_full.saturating_add(in_brief)) {
            let color = if cause.confidence == Confidence::Possible { YELLOW } else { RED };
            let time =
                cause.span.map(|span| format!(", {}", time_in_words(span))).unwrap_or_default();
            let title = format!(
                "{}. {}  {}  ({}{time})",
                at + 1,
                cause.id.name(),
                place_in_words(timeline, cause.place),
                confidence_in_words(cause)
            );
            writeln!(
                self.out,
                "{}",
                look.paint(&format!("{BOLD};{color}"), &wrap(&title, INDENT, look.width))
            )?;
            let is_minor = cause.confidence == Confidence::Possible
                && answer.causes[0].confidence != Confidence::Possible;
            if at >= in_full || is_minor && !is_whole {
                continue;
            }
            // The verdict has told of the first one's impact.
            let details = details(timeline, cause, most)
                .into_iter()
                .filter(|(label, _)| at > 0 || *label != "impact")
                .map(|(label, text)| format!("{label}: {text}"));
            for line in [cause.message.clone()].into_iter().chain(details).collect::<Vec<_>>() {
                writeln!(self.out, "{:INDENT$}{}", "", wrap(&line, INDENT, look.width))?;
            }
            if !cause.fix.is_empty() {
                let fix = self.options.add_to(&cause.fix);
                writeln!(self.out, "{:INDENT$}{}", "", wrap_fix(&fix, INDENT, look.width))?;
            }
        }
        if let Some(more @ 1..) = answer.causes.len().checked_sub(in_full.saturating_add(in_brief))
        {
            self.say(&format!("And {more} more, which --all shows."))?;
        }
        if !answer.causes.is_empty() {
            writeln!(self.out)?;
        }
        if answer.verdict != Verdict::Undecided
            && let Some(falls) = verdict::falls_in_words(timeline, answer)
        {
            self.say(&format!("Besides, {falls}"))?;
        }
        if !answer.rails.is_empty() {
            self.heading("Each rail's median port, at the baseline's time > in this one:")?;
            self.rows(answer.rails.iter().map(RailRecord::new))?;
        }
        if is_whole {
            self.findings(&answer.others)?;
        } else if answer.has_pastes && !answer.others.is_empty() {
            self.in_brief(&answer.others)?;
        } else if !answer.others.is_empty() {
            self.say(&format!("Also: {}. --all shows these.", other_findings(&answer.others)))?;
        }
        let mut gaps = not_visible(&answer.gaps);
        gaps.truncate(most.saturating_mul(2));
        if !gaps.is_empty() {
            self.say(&format!("Not visible: {}", gaps.join(" ")))?;
        }
        self.next_command(answer)
    }

    /// The first finding of each kind, and the subjects of its like. Often they are all that a paste
    /// has to say.
    fn in_brief(&mut self, findings: &[Finding]) -> io::Result<()> {
        let mut first = Vec::new();
        for alike in findings.chunk_by(is_alike) {
            let more = some_of(alike[1..].iter().map(|finding| &finding.subject), 3);
            let mut finding = alike[0].clone();
            if !more.is_empty() {
                finding.message += &format!(". --all shows the like at {more}");
            }
            first.push(finding);
        }
        self.findings(&first)
    }

    fn next_command(&mut self, answer: &Answer) -> io::Result<()> {
        let Some(next) = &answer.next else { return Ok(()) };
        let record = NextRecord::new(next, &self.options);
        match self.format {
            Format::Json => self.json(&record),
            Format::Table | Format::Csv => self.say(&format!("Next: {}", record.message)),
        }
    }
}

fn is_alike(one: &Finding, other: &Finding) -> bool {
    (one.status, one.kind) == (other.status, other.kind)
}

/// "pfc fails on gpu1 ens1 and 7 more; ...".
fn other_findings(findings: &[Finding]) -> String {
    let alike = findings.chunk_by(is_alike);
    let words = |alike: &[Finding]| {
        format!(
            "{} {} ({})",
            alike[0].status.name(),
            alike[0].kind.id,
            some_of(alike.iter().map(|finding| &finding.subject), 1)
        )
    };
    some_of(alike.map(words), 4)
}
