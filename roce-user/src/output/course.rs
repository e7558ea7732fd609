//! The curves that the page and the trace show: whose they are, and of which time.

use roce_diagnose::explain::{Answer, Crowd, Curve, Frame, Involved, Involvement, Part, Plot};
use roce_model::text::count;
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Span, is_on_wall_clock};

/// The curves of one port, of the median of many, or of the captures.
pub struct Subject {
    pub name: String,
    /// Why it is shown.
    pub note: String,
    pub port: Option<(PortId, Involvement)>,
    pub curves: Vec<Curve>,
}

pub struct Course<'a> {
    timeline: &'a Timeline,
    crowd: Option<Crowd>,
    /// The involved ports that were counted.
    ports: Vec<(PortId, Involvement)>,
    /// So many more are left out.
    pub more_ports: usize,
    /// All of their time. `None` if nothing has any.
    pub span: Option<Span>,
    /// Whether some inputs are left out, as only one of the two kinds has a wall clock.
    pub has_other_clock: bool,
}

impl<'a> Course<'a> {
    pub fn of(timeline: &'a Timeline, answer: &Answer, involved: &Involved, most: usize) -> Self {
        let timed = |port: PortId| {
            timeline.ports[port].steps.iter().filter(|it| it.seconds > 0.0).map(|it| it.span)
        };
        let mut ports = involved.ports.clone();
        ports.retain(|(port, _)| timed(*port).next().is_some());
        let more_ports = ports.len().saturating_sub(most);
        ports.truncate(most);
        let crowd = Crowd::of(timeline, answer);
        let shown =
            ports.iter().map(|(port, _)| port).chain(crowd.iter().flat_map(|it| &it.sample));
        let spans: Vec<Span> = (answer.causes.iter().filter_map(|cause| cause.span))
            .chain(shown.flat_map(|&port| timed(port)))
            .chain(timeline.traffic.captures.captured.span)
            .chain(
                answer.others.iter().filter(|it| it.kind.has_episodes()).filter_map(|it| it.span()),
            )
            .collect();
        let clock = |span: &Span| is_on_wall_clock(span.start);
        let (own, others): (Vec<Span>, Vec<Span>) =
            spans.iter().partition(|span| clock(span) == clock(&spans[0]));
        let has_both = answer.span.is_some_and(|it| clock(&it) != is_on_wall_clock(it.end));
        let of_answer = if has_both { None } else { answer.span };
        let span = own.into_iter().reduce(Span::join).or(of_answer);
        let has_other_clock = has_both || !others.is_empty();
        Self { timeline, crowd, ports, more_ports, span, has_other_clock }
    }

    pub fn subjects(&self, frame: Frame) -> Vec<Subject> {
        let timeline = self.timeline;
        let of_crowd = self.crowd.iter().map(|Crowd { sample, size, was_slowed }| {
            let some =
                if sample.len() < *size { format!("{} of ", sample.len()) } else { String::new() };
            let which = if *was_slowed { "that were slowed" } else { "in use" };
            Subject {
                name: "The median port".into(),
                note: format!("of {some}the {} {which}", count(*size, "host port")),
                port: None,
                curves: frame.of_median(timeline, sample),
            }
        });
        let of_captures = Subject {
            name: "The captures".into(),
            note: "all their packets".into(),
            port: None,
            curves: frame.of_captures(&timeline.traffic.captures.captured.timeline),
        };
        let of_ports = self.ports.iter().map(|&(port, involvement)| Subject {
            name: port_name(timeline, port),
            note: part_in_words(involvement),
            port: Some((port, involvement)),
            curves: frame.of_port(timeline, port),
        });
        let all = of_crowd.chain([of_captures]).chain(of_ports);
        all.filter(|subject| !subject.curves.is_empty()).collect()
    }
}

/// In full, even where its host has no other.
pub fn port_name(timeline: &Timeline, port: PortId) -> String {
    format!("{} {}", timeline.node_of(port).name, timeline.ports[port].name).trim_end().into()
}

pub fn part_in_words(Involvement { part, cause }: Involvement) -> String {
    let number = cause.map_or(0, |at| at + 1);
    match part {
        Part::Place => format!("place of cause {number}"),
        Part::Signal => format!("shows cause {number}"),
        Part::Neighbour => format!("far end, cause {number}"),
        Part::Culprit => format!("culprit of cause {number}"),
        Part::Sender => format!("sender, cause {number}"),
        Part::Candidate => format!("candidate for cause {number}"),
        Part::Victim => format!("victim of cause {number}"),
        Part::Paused => format!("paused by cause {number}"),
        Part::Finding => "has a finding".into(),
        Part::None => String::new(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scale {
    BitRate,
    Share,
    PerSecond,
}

/// The plots that are drawn together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Throughput,
    Marks,
    Pauses,
    Errors,
    Speed,
}

pub fn describe(plot: Plot) -> (Topic, &'static str, Scale) {
    use Scale::*;
    match plot {
        Plot::Sent => (Topic::Throughput, "TX", BitRate),
        Plot::Received => (Topic::Throughput, "RX", BitRate),
        Plot::Captured => (Topic::Throughput, "captured", BitRate),
        Plot::Marks => (Topic::Marks, "CE marks", Share),
        Plot::Cnps => (Topic::Marks, "CNPs", Share),
        Plot::MarkRate => (Topic::Marks, "CE marks", PerSecond),
        Plot::CnpRate => (Topic::Marks, "CNPs", PerSecond),
        Plot::Paused => (Topic::Pauses, "paused", Share),
        Plot::Pausing => (Topic::Pauses, "pausing", Share),
        Plot::PausesReceived => (Topic::Pauses, "pauses in", PerSecond),
        Plot::PausesSent => (Topic::Pauses, "pauses out", PerSecond),
        Plot::PauseFrames => (Topic::Pauses, "pause frames", PerSecond),
        Plot::Loss => (Topic::Errors, "loss", PerSecond),
        Plot::Drops => (Topic::Errors, "drops", PerSecond),
        Plot::Damage => (Topic::Errors, "damage", PerSecond),
        Plot::Speed => (Topic::Speed, "speed", BitRate),
    }
}
