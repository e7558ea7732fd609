//! Cuts windows from a timeline, and has the detectors judge them as they judge live ones.

use std::sync::Arc;
use std::time::Duration;

use roce_model::baseline::Baseline;
use roce_model::flows::SourceKind;
use roce_model::policy::Policy;
use roce_model::timeline::{Machine, PortId, Timeline};
use roce_model::{Finding, Meter, Metric, Observation, Span, Unit, Values, Window, host};

use super::Symptom;
use super::sum::{Part, Sum};
use crate::{findings, findings_of, is_gap};

fn symptoms(window: &Window<'_>, policy: &Policy) -> Vec<Finding> {
    findings_of(window, policy, |kind| !is_gap(kind))
}

fn meter(timeline: &Timeline, port: PortId) -> Meter {
    let source = if timeline.is_host(port) { SourceKind::Nic } else { SourceKind::Sflow };
    let own = &timeline.ports[port];
    let named = || Arc::new(host::Port { device: own.name.clone(), ..host::Port::default() });
    Meter::new(source, None, own.settings.device.clone().unwrap_or_else(named))
}

/// What the detectors find in a port's counts of one slice.
pub fn in_slice(
    timeline: &Timeline,
    port: PortId,
    (sum, baseline): (&Sum, Baseline<'_>),
    policy: &Policy,
) -> Vec<Finding> {
    // Most ports count nothing but traffic, and only those of a NIC have settings to hold that against.
    let is_traffic = |metric: Metric| {
        matches!(metric.unit(), Unit::Bytes | Unit::Level)
            || matches!(metric, Metric::RxPackets | Metric::TxPackets | Metric::QueuePackets)
    };
    let is_calm = sum.counts.iter().all(|(series, count)| count == 0 || is_traffic(series.metric));
    let has_settings = timeline.ports[port].settings.device.is_some();
    if is_calm && !has_settings {
        return Vec::new();
    }
    let meter = meter(timeline, port);
    let judge = |Part { counts, nanoseconds, span }| {
        in_counts(
            (&meter, baseline),
            &counts,
            (Some(Duration::from_nanos(nanoseconds)), span),
            policy,
        )
    };
    sum.parts().flat_map(judge).collect()
}

/// Only those that rest on counts. The ones about settings come once, from [`of_machine`].
fn in_counts(
    (meter, baseline): (&Meter, Baseline<'_>),
    values: &Values,
    (time, span): (Option<Duration>, Option<Span>),
    policy: &Policy,
) -> Vec<Finding> {
    let ports = vec![Observation { meter, values, time, baseline }];
    let mut found = symptoms(&Window { span, ports, ..Window::default() }, policy);
    found.retain(|finding| finding.evidence.is_some());
    found
}

/// All that needs no slice: what the captures show, each machine's settings and queue pairs, and the
/// counters that were read only once.
pub fn of_the_whole(timeline: &Timeline, policy: &Policy) -> Vec<Symptom> {
    let captures = &timeline.traffic.captures;
    let mut all = Vec::new();
    if captures.captured.span.is_some() {
        let found = findings(&captures.whole(captures.captured.totals.clone()), policy);
        all.extend(found.into_iter().map(Symptom::new));
    }
    for machine in &timeline.machines {
        let found = of_machine(timeline, machine, policy).into_iter();
        all.extend(found.map(|finding| Symptom::at_node(timeline, machine.node, finding)));
    }
    for (port, own) in timeline.ports.iter().enumerate() {
        let Some(totals) = &own.totals else { continue };
        let found = in_counts(
            (&meter(timeline, port), Baseline::default()),
            &totals.unpack(),
            (None, None),
            policy,
        );
        all.extend(found.into_iter().map(|finding| Symptom::at_port(timeline, port, finding)));
    }
    all
}

fn of_machine(timeline: &Timeline, machine: &Machine, policy: &Policy) -> Vec<Finding> {
    let ports = timeline.nodes[machine.node].ports.iter();
    let nics = ports.filter(|&&port| timeline.ports[port].settings.device.is_some());
    let meters: Vec<Meter> = nics.map(|&port| meter(timeline, port)).collect();
    let window = Window {
        ports: meters.iter().map(Meter::whole).collect(),
        queue_pairs: machine.queue_pairs.iter().collect(),
        ..Window::default()
    };
    let mut found = symptoms(&window, policy);
    found.extend(findings(&Window { gaps: machine.gaps.clone(), ..Window::default() }, policy));
    found
}
