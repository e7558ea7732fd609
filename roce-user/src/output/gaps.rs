//! What `why` could not see, in sentences. Each says by itself that something is missing: a bare
//! "Pauses at gpu17." in a list reads as a finding.

use std::time::Duration;

use roce_model::text::{count, duration, some_of};
use roce_model::timeline::Role;
use roce_model::{Gap, MissingCounter};

pub fn not_visible(gaps: &[Gap]) -> Vec<String> {
    let mut sentences: Vec<String> = gaps.iter().filter_map(sentence).collect();
    sentences.dedup();
    sentences
}

/// `None` for a gap of a live source or a history, which a detector reports.
fn sentence(gap: &Gap) -> Option<String> {
    Some(match gap {
        Gap::Refused(names) => {
            format!("{} could not be used: {}.", count(names.len(), "input"), some_of(names, 3))
        }
        Gap::UnknownFiles(names) => {
            format!("Nothing was read from {} of no known kind: {}.", count(names.len(), "file"), some_of(names, 3))
        }
        Gap::AfterDamage { file } => format!("Nothing after the damage in {file} could be read."),
        Gap::OutsideSpan { input } => format!("All of {input} lies outside that time, and was not judged."),
        Gap::ErrorsOutsideSpan { inputs, errors } => {
            format!("{} in {}, outside that time, could not be judged.", count(*errors, "error"), some_of(inputs, 3))
        }
        Gap::RepeatedLines { input, lines } => {
            format!("{} of {input}, of kinds that it has very many of, could not be kept.", count(*lines, "later line"))
        }
        Gap::PassedOver { at, what } => format!("It is not known whether it matters that {what} ({at})."),
        Gap::NoZone { inputs, offset: None } => format!(
            "The zone of the times in {} is not known, and they could not be placed: they are taken as local, so set \
             TZ to that of their host.",
            some_of(inputs, 3)
        ),
        Gap::NoZone { inputs, offset: Some(seconds) } => format!(
            "The zone of the times in {} is not known: they are taken as UTC{}{:02}:{:02}, which fits the other \
             inputs.",
            some_of(inputs, 3),
            if *seconds < 0 { '-' } else { '+' },
            seconds.abs() / 3600,
            seconds.abs() % 3600 / 60
        ),
        Gap::NotUnderstood { at, line, more: 0 } => format!("It is not known what {at} means: \"{line}\"."),
        Gap::NotUnderstood { at, line, more } => {
            format!("It is not known what {at} and {} mean: \"{line}\".", count(*more, "more error line"))
        }
        Gap::Contradiction { inputs, port } => format!(
            "Ports for which {} give different counts at the same time, such as {port}, were not judged. Give the \
             inputs of one fabric and one run.",
            some_of(inputs, 3)
        ),
        Gap::Rounded { file, columns } => format!(
            "In {file}, {} could not be used: a spreadsheet has rounded them, as in 8.57E+12. Format them as whole numbers.",
            some_of(columns, 4)
        ),
        Gap::PartialAnswer { why } => format!("A part of what Prometheus has could not be read: {why}."),
        Gap::NotInBundles { nodes, what } => {
            format!("The bundle of {} lacks {what}.", some_of(nodes, 3))
        }
        Gap::NoHistory { needs_root: true } => "The past is not known: to read its history, use sudo.".into(),
        Gap::NoHistory { needs_root: false } => "The past is not known, as no history can be read.".into(),
        Gap::NoRocePort { node } => format!("{node} has no RoCE port in view."),
        Gap::InfiniBand(nodes) => format!(
            "The fabric of {} is InfiniBand, of which nothing but the ports' states is judged.",
            some_of(nodes, 3)
        ),
        Gap::Unusable { input, why } => format!("A part of {input} could not be used: {why}."),
        Gap::UnknownValues(names) => format!(
            "The value of {} is not known: the text gives several, a workaround, or one that only its shell knew.",
            some_of(names, 3)
        ),
        Gap::OtherQueues { priority, dropping } => format!(
            "It is not known whether it is RoCE that these drop: {}. Only queue {priority} is judged, as that is its \
             priority in the policy.",
            some_of(dropping, 3)
        ),
        Gap::FlowsBeyond(flows) => format!("Flows beyond the first {flows} were not followed."),
        Gap::ReadOnce(ports) => {
            format!(
                "{} had only one reading, and it takes two to see what grew.",
                count(*ports, "port")
            )
        }
        Gap::DifferentTimes => {
            "The readings are not all of one time, so they may tell of different events.".into()
        }
        Gap::Averaged { seconds } => format!(
            "Events much shorter than {} would not show: for those, give a shorter time or fewer ports.",
            duration(Duration::try_from_secs_f64(*seconds).unwrap_or_default())
        ),
        Gap::NoCounters(Role::Host) => "No host's traffic was counted over time.".into(),
        Gap::NoCounters(Role::Switch) => "No switch's traffic was counted over time.".into(),
        Gap::Uncounted { what, at } => {
            let what = match what {
                MissingCounter::All => "Nothing counts traffic or marks at",
                MissingCounter::EcnMarks => "Nothing counts ECN marks at",
                MissingCounter::CeReceived => "Nothing counts CE marks received at",
                MissingCounter::Pauses => "Nothing counts pauses at",
                MissingCounter::PausesReceived => "Nothing counts pauses received at",
                MissingCounter::PausesSent => "Nothing counts pauses sent at",
                MissingCounter::CrcErrors => "Nothing counts CRC errors at",
            };
            format!("{what} {}.", some_of(at, 3))
        }
        Gap::NoWallClock => "Some inputs have no wall clock, so their times are seconds on their own, as in +10s.".into(),
        Gap::NoBaseline => {
            "It is not known what is usual here: no port has a like or a past in view, so only fixed limits were used.".into()
        }
        Gap::NoPast => "It is not known whether throughput fell: that takes six readings over 50 s, or --baseline.".into(),
        Gap::NotInBaseline => "No port could be compared: none that is in use was so at the baseline's time.".into(),
        Gap::NoNeighbours => "It is not known which switch port some hosts are on.".into(),
        Gap::NoSpeeds => "The speeds of the links are not known, nor their loads.".into(),
        Gap::NoFlows { has_collectives: true } => "No input shows single flows.".into(),
        Gap::NoFlows { has_collectives: false } => {
            "No input shows single flows, or ranks that start late.".into()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sentence_says_by_itself_that_something_is_missing() {
        use MissingCounter::*;
        let (name, names) = (String::new, Vec::new);
        let counters = [All, EcnMarks, CeReceived, Pauses, PausesReceived, PausesSent, CrcErrors];
        let others = [
            Gap::UnknownFiles(names()),
            Gap::AfterDamage { file: name() },
            Gap::ErrorsOutsideSpan { inputs: names(), errors: 2 },
            Gap::RepeatedLines { input: name(), lines: 2 },
            Gap::PassedOver { at: name(), what: "" },
            Gap::NoZone { inputs: names(), offset: Some(0) },
            Gap::Contradiction { inputs: names(), port: name() },
            Gap::PartialAnswer { why: name() },
            Gap::NoHistory { needs_root: true },
            Gap::Unusable { input: name(), why: name() },
            Gap::OtherQueues { priority: 3, dropping: names() },
            Gap::FlowsBeyond(2),
            Gap::Averaged { seconds: 2.0 },
            Gap::NoCounters(Role::Host),
            Gap::NoPast,
            Gap::NoNeighbours,
            Gap::NoSpeeds,
            Gap::NoFlows { has_collectives: false },
        ];
        for gap in counters.map(|what| Gap::Uncounted { what, at: names() }).iter().chain(&others) {
            let sentence = sentence(gap).unwrap();
            let denies = sentence.starts_with("No") || sentence.contains(" not ");
            assert!(denies, "{sentence}");
        }
    }
}
