//! Cuts windows from a timeline, and has the detectors judge them as they judge live ones.

use std::sync::Arc;
use std::time::Duration;

use roce_model::flows::SourceKind;
use roce_model::policy::Policy;
use roce_model::timeline::{Machine, PortId, Step, StepSource, Timeline};
use roce_model::{Finding, Meter, Metric, Observation, Series, Span, Unit, Values, Window, host};
use strum::VariantArray;

use super::Symptom;
use crate::{findings, findings_of, is_gap};

/// What a port counted in a slice.
#[derive(Default)]
pub struct Sum {
    pub counts: Values,
    /// For how many nanoseconds each was counted.
    lasted: Values,
    pub span: Option<Span>,
    /// Then its findings are among those of the captures.
    pub is_only_captured: bool,
}

impl Sum {
    pub fn of<'a>(steps: impl Iterator<Item = &'a Step>) -> Self {
        let steps: Vec<&Step> = steps.collect();
        let is_only_captured = steps.iter().all(|step| step.source == StepSource::Capture);
        let mut sum = Self { is_only_captured, ..Self::default() };
        for source in StepSource::VARIANTS {
            let mut own = Self::default();
            steps.iter().filter(|step| step.source == *source).for_each(|step| own.add(step));
            sum.counts.fill(&own.counts);
            sum.lasted.fill(&own.lasted);
            sum.span = sum.span.into_iter().chain(own.span).reduce(Span::join);
        }
        sum
    }

    fn add(&mut self, step: &Step) {
        let counts = step.counts.unpack();
        self.counts.merge(&counts, |series, before, more| match series.metric {
            Metric::SpeedMbps => before.min(more),
            gauge if gauge.is_gauge() => before.max(more),
            _ => before.saturating_add(more),
        });
        if step.seconds > 0.0 {
            let lasted = (step.seconds * 1e9).round() as u64;
            self.lasted.add(&counts.iter().map(|(series, _)| (series, lasted)).collect());
            self.span = Some(self.span.map_or(step.span, |span| span.join(step.span)));
        }
    }

    /// For how many seconds `series` was counted.
    pub fn seconds(&self, series: Series) -> Option<f64> {
        Some(self.lasted.get(series).filter(|lasted| *lasted > 0)? as f64 / 1e9)
    }
}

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
pub fn in_slice(timeline: &Timeline, port: PortId, sum: &Sum, policy: &Policy) -> Vec<Finding> {
    // Most ports count nothing but traffic, and only those of a NIC have settings to hold that against.
    let is_traffic = |metric: Metric| {
        matches!(metric.unit(), Unit::Bytes | Unit::Level)
            || matches!(metric, Metric::RxPackets | Metric::TxPackets | Metric::QueuePackets)
    };
    let is_calm = sum.counts.iter().all(|(series, count)| count == 0 || is_traffic(series.metric));
    let has_settings = timeline.ports[port].settings.device.is_some();
    match sum.lasted.iter().map(|(_, lasted)| lasted).max() {
        Some(lasted) if has_settings || !is_calm => {
            let time = Some(Duration::from_nanos(lasted));
            in_counts(&meter(timeline, port), &sum.counts, (time, sum.span), policy)
        }
        _ => Vec::new(),
    }
}

/// Only those that rest on counts. The ones about settings come once, from [`of_machine`].
fn in_counts(
    meter: &Meter,
    values: &Values,
    (time, span): (Option<Duration>, Option<Span>),
    policy: &Policy,
) -> Vec<Finding> {
    let ports = vec![Observation { meter, values, time, has_peaks: false }];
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
        let found = in_counts(&meter(timeline, port), &totals.unpack(), (None, None), policy);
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
