//! What `why` says of this node now, as the lines that are always in view.

use roce_diagnose::detect::port_vanished;
use roce_diagnose::explain::{Answer, Verdict};
use roce_diagnose::is_gap;
use roce_model::baseline::Measure;
use roce_model::listing::abridge;
use roce_model::text::{count, listed};
use roce_model::timeline::{PortId, Role, Timeline};
use roce_model::{Cause, CauseId, Confidence, Entity, Finding, Gap, MissingCounter, Place, Status};

use crate::output::cause::details;
use crate::output::verdict::{falls_in_words, impact_of, title};
use crate::sources::recent::Recent;
use crate::sources::roles::fails_a_rail;

/// A cause, or a finding that no cause explains.
#[derive(Clone, Default)]
pub struct Alert {
    pub status: Status,
    pub id: &'static str,
    pub subject: String,
    pub message: String,
    /// `None` for a finding.
    pub confidence: Option<Confidence>,
    /// When it began in view, and when it ended, in seconds since the epoch.
    pub start: Option<f64>,
    pub end: Option<f64>,
    /// The names of the rails that it is at, and the measure that shows it there.
    pub rails: Vec<String>,
    pub measure: Option<Measure>,
    /// The rest of it, each part with its label. The fix is last.
    pub details: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub struct Judgement {
    /// `None` where `why` has nothing to go by: in the first seconds, and with no rail.
    pub verdict: Option<Verdict>,
    pub title: &'static str,
    pub words: String,
    /// The causes, the best first, and then the findings.
    pub open: Vec<Alert>,
    pub ended: Vec<Alert>,
}

impl Alert {
    pub fn of_finding(finding: &Finding) -> Self {
        let fix = finding.fix.as_ref().map(|fix| ("fix", fix.to_string()));
        let cause = finding.cause.clone().map(|cause| ("likely cause", cause));
        Self {
            status: finding.status,
            id: finding.kind.id,
            subject: finding.subject.clone(),
            message: finding.message.clone(),
            details: cause.into_iter().chain(fix).collect(),
            ..Self::default()
        }
    }

    fn of_other(timeline: &Timeline, finding: &Finding) -> Self {
        let port = |entity: &Entity| match entity {
            Entity::Port { port: name, .. } | Entity::Named { name } => {
                timeline.port_named(timeline.machines.first()?.node, name)
            }
            _ => None,
        };
        // All that is here is of this node, so its name is left out.
        let subject = match &finding.subjects[..] {
            [Entity::Node { .. }, job @ Entity::Job(_), ..] => job.to_string(),
            [Entity::Node { node }, ..] => finding
                .subject
                .strip_prefix(node.as_str())
                .unwrap_or(&finding.subject)
                .trim()
                .into(),
            _ => finding.subject.clone(),
        };
        Self { subject, ..Self::of_finding(finding) }
            .at(timeline, finding.subjects.iter().filter_map(port))
    }

    fn of_cause(timeline: &Timeline, cause: &Cause) -> Self {
        let signal = cause.signal.map(|(port, _)| port);
        let ports: Vec<PortId> = match cause.place {
            Place::Link(port) | Place::Port(port) => vec![port],
            // One fault of several ports has those for its candidates.
            Place::Node(_) => cause.candidates.iter().filter_map(|it| it.port()).collect(),
            Place::Unknown => cause.spread.iter().copied().chain(signal).collect(),
        };
        let mut details = details(timeline, cause, 8);
        details.extend((!cause.fix.is_empty()).then(|| ("fix", cause.fix.to_string())));
        let is_doubtful = cause.confidence == Confidence::Possible;
        let has_begun = cause.onset.is_some() || cause.id == CauseId::Congestion;
        let alert = Self {
            status: if is_doubtful { Status::Warn } else { Status::Fail },
            id: cause.id.name(),
            message: cause.message.clone(),
            confidence: Some(cause.confidence),
            start: if has_begun { cause.span.map(|span| span.start) } else { None },
            measure: cause.signal.map(|(_, measure)| measure),
            details,
            ..Self::default()
        };
        alert.at(timeline, ports.into_iter())
    }

    /// Either end of a rail's link stands for that rail.
    fn at(mut self, timeline: &Timeline, ports: impl Iterator<Item = PortId>) -> Self {
        let own = |port| if timeline.is_host(port) { Some(port) } else { timeline.peer(port) };
        let mut ports: Vec<PortId> = ports.filter_map(own).collect();
        ports.sort_unstable();
        ports.dedup();
        self.rails = ports.into_iter().map(|port| timeline.ports[port].name.clone()).collect();
        if !self.rails.is_empty() {
            self.subject = listed(&self.rails, 2);
        }
        self
    }
}

fn is_wrong(finding: &&Finding) -> bool {
    finding.status <= Status::Warn
}

impl Judgement {
    /// Of `findings`, only those that tell of a source which fails are added to the answer's.
    pub fn of(recent: &Recent, timeline: &Timeline, answer: &Answer, findings: &[Finding]) -> Self {
        let of_cause = |cause| Alert::of_cause(timeline, cause);
        let mut open: Vec<Alert> = answer.causes.iter().map(of_cause).collect();
        let others = abridge(&answer.others);
        open.extend(others.iter().filter(is_wrong).map(|it| Alert::of_other(timeline, it)));
        // A port that has vanished is a cause by now, has come back, or was a pod's VF.
        let is_news = |it: &&Finding| is_gap(it.kind) && it.kind != port_vanished::KIND;
        open.extend(findings.iter().filter(is_wrong).filter(is_news).map(Alert::of_finding));
        let ended = answer.ended.iter();
        let ended = ended.map(|it| Alert { end: it.span.map(|span| span.end), ..of_cause(it) });
        let (verdict, words) = match answer.verdict {
            Verdict::Fault => (Some(Verdict::Fault), in_words(timeline, answer)),
            _ if recent.is_new() => (None, "a verdict takes the first 3 s.".into()),
            _ if recent.is_stale() => {
                (Some(Verdict::Undecided), "the counters cannot be read now.".into())
            }
            verdict => (Some(verdict), in_words(timeline, answer)),
        };
        let title = verdict.map_or("Watching", title);
        Self { verdict, title, words, open, ended: ended.collect() }
    }

    /// With no rail there are no causes, and the findings stand in for them.
    pub fn of_findings(findings: &[Finding], all_clear: Option<String>) -> Self {
        let open: Vec<Alert> = findings.iter().filter(is_wrong).map(Alert::of_finding).collect();
        let words = match findings.len() {
            0 => all_clear.unwrap_or_else(|| "none, in what is in view.".into()),
            all if open.is_empty() => format!("no fault, and {all} unknown. f lists them."),
            all => format!("{all} so far. f lists them with their fixes."),
        };
        Self { verdict: None, title: "Findings", words, open, ended: Vec::new() }
    }

    pub fn failed(error: &anyhow::Error) -> Self {
        let verdict = Verdict::Undecided;
        let words = format!("nothing could be judged: {error:#}.");
        Self { verdict: Some(verdict), title: title(verdict), words, ..Self::default() }
    }
}

/// The table of rails gives the levels, so this says only what they come to.
fn in_words(timeline: &Timeline, answer: &Answer) -> String {
    let words = match (answer.verdict, answer.causes.first()) {
        (Verdict::Fault, None) if answer.others.iter().any(fails_a_rail) => {
            return "a rail is gone, down or slow.".into();
        }
        (Verdict::Fault, None) => return "no cause is in view for what fails.".into(),
        (Verdict::Fault, Some(first)) => {
            let causes = || count(answer.causes.len(), "open cause");
            return impact_of(timeline, first).unwrap_or_else(causes) + ".";
        }
        (Verdict::Busy, _) => "marks or pauses, as under any load, and no fault.".into(),
        (Verdict::Calm, _) if answer.load.has_traffic => "no fault.".into(),
        (Verdict::Calm, _) => "no fault, and next to no traffic.".into(),
        (Verdict::Undecided, _) => falls_in_words(timeline, answer)
            .unwrap_or_else(|| "these rails count nothing that would show a fault.".into()),
    };
    let mut uncounted: Vec<&str> = answer.gaps.iter().flat_map(uncounted).copied().collect();
    uncounted.sort_unstable();
    uncounted.dedup();
    if uncounted.is_empty() {
        words
    } else {
        format!("{words} Not counted: {}.", listed(uncounted, 4))
    }
}

fn uncounted(gap: &Gap) -> &'static [&'static str] {
    use MissingCounter::*;
    match gap {
        Gap::NoCounters(Role::Host) => &["CE", "bytes"],
        Gap::Uncounted { what: EcnMarks | CeReceived, .. } => &["CE"],
        Gap::Uncounted { what: Pauses | PausesReceived | PausesSent, .. } => &["pauses"],
        Gap::Uncounted { what: CrcErrors, .. } => &["CRC errors"],
        // The rest is what no node sees by itself, such as its switches' counters.
        _ => &[],
    }
}
