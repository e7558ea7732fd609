//! The first lines of `why`'s answer: the verdict, what changed, and what that cost.

use std::collections::BTreeSet;

use roce_diagnose::explain::{Answer, Load, Rail, Verdict};
use roce_model::baseline::Measure;
use roce_model::text::{bit_rate, count, listed, percent, some_of};
use roce_model::timeline::{PortId, Role, Timeline};
use roce_model::{Cause, ChangePoint, Entity, Finding, Gap, Impact, ImpactBasis, Status};
use serde::Serialize;

use super::cause::time_in_words;
use super::table::ColumnKind::{Extra, Number, Text};
use super::table::{Column, Row, column};
use super::times::time_of_day;
use super::units::UNKNOWN;

#[derive(Serialize)]
pub struct ImpactRecord<'a> {
    share: f64,
    /// The time of a step, over the usual. `None` for a job that stood still.
    slowdown: Option<f64>,
    basis: &'static str,
    jobs: &'a [String],
    subjects: Vec<Entity>,
    message: String,
}

fn entities(timeline: &Timeline, ports: &[PortId]) -> Vec<Entity> {
    ports.iter().map(|&port| timeline.entity(port)).collect()
}

/// Three digits are more than any of these figures has.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

impl<'a> ImpactRecord<'a> {
    pub fn of(timeline: &Timeline, cause: &'a Cause) -> Option<Self> {
        let impact = cause.impact.as_ref()?;
        Some(Self {
            share: rounded(impact.share),
            slowdown: (impact.share < 1.0).then(|| rounded(1.0 / (1.0 - impact.share))),
            basis: impact.basis.into(),
            jobs: &impact.jobs,
            subjects: entities(timeline, &impact.ports),
            message: impact_of(timeline, cause)?,
        })
    }
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "change_point")]
pub struct ChangeRecord {
    time: f64,
    metric: &'static str,
    subjects: Vec<Entity>,
    before: f64,
    after: f64,
}

impl ChangeRecord {
    pub fn new(timeline: &Timeline, change: &ChangePoint) -> Self {
        Self {
            time: change.time,
            metric: change.measure.name(),
            subjects: entities(timeline, &change.ports),
            before: rounded(change.before),
            after: rounded(change.after),
        }
    }
}

/// What a measure is called in a sentence, and how its levels are written.
fn wording(measure: Measure) -> (&'static str, fn(f64) -> String) {
    let in_a_million = |share: f64| format!("{} in a million", rounded(1e6 * share));
    match measure {
        Measure::Sent => ("the sending rate", bit_rate),
        Measure::Received => ("the receiving rate", bit_rate),
        Measure::Packets => ("the packets a second", |rate| format!("{rate:.0}")),
        Measure::Marks => ("the share of marked packets", |share| percent(share.min(1.0))),
        Measure::Cnps => ("the CNPs for each packet", percent),
        Measure::Paused => {
            ("the time paused for each second on the wire", |it| format!("{it:.2} s"))
        }
        Measure::Pausing => {
            ("the time pausing for each second on the wire", |it| format!("{it:.2} s"))
        }
        Measure::Loss => ("the share of lost packets", in_a_million),
        Measure::Drops => ("the share of dropped packets", in_a_million),
        Measure::Damage => ("the share of damaged frames", in_a_million),
        Measure::Wear => ("the bit error rate", |rate| format!("{rate:.1e}")),
        Measure::Speed => {
            ("the speed", |bits| if bits > 0.0 { bit_rate(bits) } else { "0".into() })
        }
    }
}

/// "at gpu3 mlx5_0, the speed went from 400 Gb/s to 200 Gb/s".
pub fn change_in_words(timeline: &Timeline, change: &ChangePoint) -> String {
    let (name, level) = wording(change.measure);
    let ports = listed(change.ports.iter().map(|&port| timeline.label(port)), 2);
    format!("at {ports}, {name} went from {} to {}", level(change.before), level(change.after))
}

/// "job 4711's throughput", or "the throughput of gpu1, gpu2 and 14 more".
fn whose_throughput(timeline: &Timeline, impact: &Impact) -> String {
    let nodes = BTreeSet::from_iter(impact.ports.iter().map(|&port| timeline.ports[port].node));
    match &impact.jobs[..] {
        [] if nodes.is_empty() => "the job's throughput".into(),
        [] => format!(
            "the throughput of {}",
            listed(nodes.iter().map(|&it| &timeline.nodes[it].name), 3)
        ),
        [job] => format!("job {job}'s throughput"),
        jobs => format!("the throughput of jobs {}", listed(jobs, 3)),
    }
}

/// `when` ends the sentence of a fall.
fn impact_in_words(timeline: &Timeline, impact: &Impact, when: &str) -> String {
    let (whose, share) = (whose_throughput(timeline, impact), percent(impact.share));
    match impact.basis {
        ImpactBasis::Throughput => format!("{whose} fell {share}{when}"),
        ImpactBasis::Baseline => format!("{whose} was {share} below the baseline's{when}"),
        ImpactBasis::Steps => {
            let longer = percent(impact.share / (1.0 - impact.share));
            format!("{whose} fell {share}{when}: its steps took {longer} longer")
        }
        ImpactBasis::LinkTime => format!("{whose} is an estimated {share} lower than it could be"),
    }
}

pub fn impact_of(timeline: &Timeline, cause: &Cause) -> Option<String> {
    let when = match cause.span {
        Some(span) if cause.onset.is_some() || cause.signal.is_none() => {
            format!(" at {}", time_of_day(span.start))
        }
        _ => String::new(),
    };
    Some(impact_in_words(timeline, cause.impact.as_ref()?, &when))
}

/// "gpu1, gpu2 and 14 more".
pub fn nodes_in_words(timeline: &Timeline) -> String {
    let names = timeline.nodes.iter().map(|node| &node.name).filter(|name| !name.is_empty());
    Some(listed(names, 2)).filter(|names| !names.is_empty()).unwrap_or("what was given".into())
}

/// "12 hosts, 6 switches and 5 flows, from 03:10:00 for 6ms".
pub fn scope_in_words(timeline: &Timeline, answer: &Answer) -> String {
    let nodes = |role| {
        timeline.nodes.iter().filter(|node| node.role == role && !node.name.is_empty()).count()
    };
    if answer.span.is_none() && nodes(Role::Switch) == 0 && answer.transfers.is_empty() {
        let hosts = nodes(Role::Host);
        return if hosts == 0 { "what was given".into() } else { count(hosts, "host") };
    }
    let switches = match nodes(Role::Switch) {
        1 => "1 switch".into(),
        number => format!("{number} switches"),
    };
    let time =
        answer.span.map(|span| format!(", from {}", time_in_words(span))).unwrap_or_default();
    format!(
        "{}, {switches} and {}{time}",
        count(nodes(Role::Host), "host"),
        count(answer.transfers.len(), "flow")
    )
}

fn load_in_words(load: &Load) -> String {
    let marks = load.marks.map(|it| {
        format!(
            "{} of packets are marked at the worst place, and {} at the median",
            percent(it.worst),
            percent(it.usual)
        )
    });
    let by_time =
        load.pauses.map(|it| format!("the worst link is paused {} of the time", percent(it.worst)));
    let by_frames = load
        .pause_frames
        .map(|it| format!("the worst link gets {:.0} pause frames a second", it.worst));
    let levels: Vec<String> = marks.into_iter().chain(by_time.or(by_frames)).collect();
    if levels.is_empty() { "CNPs slow some senders".into() } else { levels.join("; ") }
}

/// The falls in throughput that no cause explains.
pub fn falls_in_words(timeline: &Timeline, answer: &Answer) -> Option<String> {
    let falls = answer.falls.iter().map(|fall| {
        impact_in_words(timeline, &fall.impact, &format!(" from {}", time_in_words(fall.span)))
    });
    (!answer.falls.is_empty())
        .then(|| format!("{}, and no cause for that is in view.", some_of(falls, 2)))
}

/// Why the evidence decides nothing, with what it does show.
fn undecided_in_words(timeline: &Timeline, answer: &Answer) -> String {
    const REST: &str = "much of what could slow a job is not in view";
    let has_gap = |is_it: fn(&Gap) -> bool| answer.gaps.iter().any(is_it);
    let is_wrong = |finding: &Finding| finding.status <= Status::Warn;
    for gap in &answer.gaps {
        if let Gap::NotUnderstood { at, line, .. } = gap {
            return format!("{at} has an error that is not understood: \"{line}\".");
        }
    }
    if let Some(falls) = falls_in_words(timeline, answer) {
        falls
    } else if answer.has_pastes && answer.others.iter().any(is_wrong) {
        "the text shows what is listed below, but not whether that harms a job.".into()
    } else if has_gap(|gap| matches!(gap, Gap::ErrorsOutsideSpan { .. })) {
        "the logs have errors, but not in the time that was asked for.".into()
    } else if has_gap(|gap| matches!(gap, Gap::OtherQueues { .. })) {
        "the text shows drops, but not whether they are RoCE's.".into()
    } else if answer.span.is_none() && has_gap(|gap| matches!(gap, Gap::PassedOver { .. })) {
        format!("nothing shows that a job failed, and {REST}. What may matter is listed below.")
    } else if answer.span.is_some() || !timeline.job.is_empty() {
        format!("nothing found in {}, but {REST}.", scope_in_words(timeline, answer))
    } else if has_gap(|gap| matches!(gap, Gap::InfiniBand(_))) {
        "the text shows InfiniBand, which is not judged as RoCE is.".into()
    } else if answer.has_pastes && has_gap(|gap| matches!(gap, Gap::NoRocePort { .. })) {
        "the text shows ports that are not RoCE's, and those are not judged.".into()
    } else if answer.has_pastes {
        format!(
            "nothing found in the settings and counters that could be read from the text, but {REST}."
        )
    } else if !timeline.probed.is_empty() {
        let directions = BTreeSet::from_iter(timeline.probed.iter().map(|it| (it.src, it.dst)));
        format!("nothing found in the probes of {}.", count(directions.len(), "direction"))
    } else if has_gap(|gap| matches!(gap, Gap::Contradiction { .. } | Gap::OutsideSpan { .. })) {
        // The list of what is not visible gives the reason.
        "nothing could be judged.".into()
    } else {
        "nothing could be judged: no counter was read twice, and there is no flow or log.".into()
    }
}

/// What follows the verdict's own word.
pub fn verdict_in_words(timeline: &Timeline, answer: &Answer) -> String {
    let scope = scope_in_words(timeline, answer);
    match answer.verdict {
        Verdict::Fault => {
            match answer.causes.first().and_then(|first| impact_of(timeline, first)) {
                Some(impact) => format!("{impact}."),
                None if answer.causes.is_empty() => {
                    format!("no cause is in view for what fails in {scope}.")
                }
                None => format!("{} in {scope}.", count(answer.causes.len(), "cause")),
            }
        }
        Verdict::Busy => format!("{}. No fault in {scope}.", load_in_words(&answer.load)),
        Verdict::Calm if answer.load.has_traffic => format!("nothing found in {scope}."),
        Verdict::Calm if answer.has_pastes && !counts_traffic(timeline) => {
            format!(
                "nothing found in {scope}, but the text does not show how much traffic there was."
            )
        }
        Verdict::Calm => format!("nothing found in {scope}, with next to no traffic."),
        Verdict::Undecided => undecided_in_words(timeline, answer),
    }
}

fn counts_traffic(timeline: &Timeline) -> bool {
    use roce_model::Metric::{RxBytes, RxPackets, TxBytes, TxPackets};
    timeline.ports.iter().any(|port| port.counts(&[RxBytes, TxBytes, RxPackets, TxPackets]))
}

pub fn title(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fault => "Fault",
        Verdict::Busy => "Busy",
        Verdict::Calm => "Calm",
        Verdict::Undecided => "Undecided",
    }
}

/// One rail at the baseline's time and at the time that was asked about.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "rail")]
pub struct RailRecord {
    rail: String,
    ports: usize,
    before: RailLevels,
    after: RailLevels,
}

#[derive(Default, Serialize)]
struct RailLevels {
    tx_bits_per_second: Option<f64>,
    rx_bits_per_second: Option<f64>,
    marks_per_packet: Option<f64>,
    cnps_per_packet: Option<f64>,
    rx_pause_per_wire_second: Option<f64>,
    tx_pause_per_wire_second: Option<f64>,
    losses_per_packet: Option<f64>,
}

impl RailLevels {
    fn rate(&self) -> Option<f64> {
        self.tx_bits_per_second.into_iter().chain(self.rx_bits_per_second).reduce(|a, b| a + b)
    }
}

impl RailRecord {
    pub fn new(rail: &Rail) -> Self {
        let [before, after] = [rail.before, rail.after].map(|levels| {
            let get = |measure| levels.get(measure).map(rounded);
            RailLevels {
                tx_bits_per_second: get(Measure::Sent),
                rx_bits_per_second: get(Measure::Received),
                marks_per_packet: get(Measure::Marks),
                cnps_per_packet: get(Measure::Cnps),
                rx_pause_per_wire_second: get(Measure::Paused),
                tx_pause_per_wire_second: get(Measure::Pausing),
                losses_per_packet: get(Measure::Loss),
            }
        });
        Self { rail: rail.name.clone(), ports: rail.ports.len(), before, after }
    }

    /// "2.1% > 0.4%".
    fn both(&self, level: fn(&RailLevels) -> Option<f64>, show: fn(f64) -> String) -> String {
        match [&self.before, &self.after].map(level) {
            [None, None] => UNKNOWN.into(),
            levels => levels.map(|it| it.map_or(UNKNOWN.into(), show)).join(" > "),
        }
    }

    fn change(&self) -> String {
        let ratio = self.after.rate().zip(self.before.rate()).map(|(after, before)| after / before);
        ratio.map_or(UNKNOWN.into(), |ratio| {
            format!("{:+}%", (100.0 * (ratio - 1.0)).round() as i64)
        })
    }
}

impl Row for RailRecord {
    const COLUMNS: &'static [Column<Self>] = &[
        column("RAIL", Text, 0, |it| it.rail.clone()),
        column("PORTS", Number, 3, |it| it.ports.to_string()),
        column("TX", Number, 0, |it| it.both(|it| it.tx_bits_per_second, bit_rate)),
        column("RX", Number, 2, |it| it.both(|it| it.rx_bits_per_second, bit_rate)),
        column("CHANGE", Number, 0, RailRecord::change),
        column("CE", Number, 0, |it| it.both(|it| it.marks_per_packet, percent)),
        column("CNP", Extra, 2, |it| it.both(|it| it.cnps_per_packet, percent)),
        column("PAUSED", Number, 1, |it| it.both(|it| it.rx_pause_per_wire_second, percent)),
        column("PAUSING", Extra, 2, |it| it.both(|it| it.tx_pause_per_wire_second, percent)),
        column("LOST/M", Extra, 2, |it| {
            it.both(|it| it.losses_per_packet, |it| format!("{:.1}", 1e6 * it))
        }),
    ];
}
