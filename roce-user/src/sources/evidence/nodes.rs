//! Hosts, as their snapshots show them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use roce_audit::kinds;
use roce_formats::stored::MAX_SNAPSHOT_BYTES;
use roce_model::flows::SourceKind;
use roce_model::host::vocabulary::translate;
use roce_model::host::{Port, QueuePair, Snapshot};
use roce_model::policy::{Policy, matches_any};
use roce_model::timeline::{Builder, Counter, Counters, Draft, Handicap, Role, Standing};
use roce_model::{Entity, Finding, Ledger, Meter, Span, Status, Window};

const START: &str = r#"{"type":"snapshot""#;

/// The first and the last snapshot of each host.
#[derive(Default)]
pub struct Nodes(BTreeMap<String, [Arc<Snapshot>; 2]>);

pub fn has_snapshots(text: &str) -> bool {
    let head: String = text.chars().take(400).filter(|c| !c.is_whitespace()).collect();
    head.contains(r#""type":"snapshot""#)
        || head.starts_with('{') && text.contains(r#""type": "snapshot""#)
}

/// One with no name of its own goes by its first address.
pub fn name_of(snapshot: &Snapshot) -> String {
    let address = || Some(snapshot.ports.iter().find_map(Port::best_gid)?.address.to_string());
    let host =
        snapshot.host.clone().filter(|host| !host.is_empty() && !host.starts_with("localhost"));
    host.or_else(address).unwrap_or("localhost".into())
}

fn time_of(snapshot: &Snapshot) -> f64 {
    snapshot.time as f64 + snapshot.microseconds.unwrap_or(0) as f64 / 1e6
}

impl Nodes {
    /// clush prints each node's snapshot on a line, after the node's name.
    pub fn read(
        &mut self,
        name: &str,
        text: &str,
        policy: &Policy,
        builder: &mut Builder,
    ) -> Result<()> {
        let mut texts: Vec<&str> =
            text.lines().filter_map(|line| Some(&line[line.find(START)?..])).collect();
        if texts.is_empty() {
            texts.push(text);
        }
        for text in texts {
            ensure!(text.len() <= MAX_SNAPSHOT_BYTES, "it is larger than a snapshot can be");
            self.add(Snapshot::parse(text, name)?, policy, builder)?;
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        mut snapshot: Snapshot,
        policy: &Policy,
        builder: &mut Builder,
    ) -> Result<()> {
        let node = name_of(&snapshot);
        snapshot.ports.retain(|port| !matches_any(&policy.host.exclude, &port.device));
        for port in snapshot.roce_ports() {
            let draft = declare(&node, port, builder)?;
            let mut counters =
                Counters::of(&translate(&port.counters, &port.links), policy.roce.priority);
            counters.set(Counter::SpeedMbps, port.megabits());
            builder.reading(draft, time_of(&snapshot), counters)?;
        }
        let snapshot = Arc::new(snapshot);
        let [first, last] = self.0.entry(node).or_insert([snapshot.clone(), snapshot.clone()]);
        if time_of(&snapshot) < time_of(first) {
            *first = snapshot;
        } else if time_of(&snapshot) > time_of(last) {
            *last = snapshot;
        }
        Ok(())
    }

    pub fn finish(self, policy: &Policy, builder: &mut Builder) {
        for (node, [first, last]) in self.0 {
            let mut findings = settings(&node, &last, policy, builder);
            let span = Span { start: time_of(&first), end: time_of(&last) };
            if let Ok(elapsed) = Duration::try_from_secs_f64(span.seconds())
                && !elapsed.is_zero()
            {
                let mut ledger = Ledger::default();
                for snapshot in [&first, &last] {
                    ledger.read_nic_ports(
                        snapshot
                            .ports
                            .iter()
                            .map(|port| (Arc::new(port.clone()), port.counters.clone())),
                        elapsed,
                    );
                }
                let window = Window { span: Some(span), ..ledger.without_traffic() };
                findings.extend(roce_diagnose::findings_of(&window, policy, |kind| {
                    !roce_diagnose::is_gap(kind)
                }));
            }
            if last.roce_ports().next().is_none() {
                builder.unseen.push(format!("{node} has no RoCE port in view."));
            }
            builder.findings.extend(findings.into_iter().map(|finding| on_node(&node, finding)));
        }
    }
}

/// What `check host` finds that can slow a job.
fn settings(
    node: &str,
    snapshot: &Snapshot,
    policy: &Policy,
    builder: &mut Builder,
) -> Vec<Finding> {
    let slowing = [
        kinds::PCIE_LINK,
        kinds::PCIE_ACS,
        kinds::GPUDIRECT,
        kinds::SHARED_SUBNET,
        kinds::LINK_PAUSE,
        kinds::RECEIVE_BUFFER,
    ];
    let mut findings = roce_audit::host::check(snapshot, policy);
    findings.retain(|finding| {
        finding.status == Status::Fail
            || finding.status == Status::Warn && slowing.contains(&finding.kind)
    });
    for finding in findings.iter().filter(|finding| slowing[..2].contains(&finding.kind)) {
        if let Ok(port) = builder.port(node, &finding.subject) {
            let handicap = Handicap {
                what: finding.message.clone(),
                fix: finding.fix.clone().unwrap_or_default(),
            };
            builder.settings(port).handicap.get_or_insert(handicap);
        }
    }
    findings
}

/// Says whose finding it is.
pub fn on_node(node: &str, mut finding: Finding) -> Finding {
    finding.subject = format!("{node} {}", finding.subject);
    finding.subjects.insert(0, Entity::node(node));
    finding
}

/// Tells `builder` of a port's names, addresses and neighbour.
pub fn declare(node: &str, port: &Port, builder: &mut Builder) -> Result<Draft> {
    let draft = builder.port(node, &port.name())?;
    builder.role(draft, Role::Host);
    port.names().for_each(|name| builder.alias(draft, name));
    for gid in port.gids.iter().flatten().filter(|gid| !gid.is_link_local()) {
        builder.address(draft, gid.address);
    }
    if let Some(neighbour) = port.neighbour() {
        let other = builder.announced(&neighbour.switch, &neighbour.port)?;
        builder.role(other, Role::Switch);
        builder.link(Standing::Heard, draft, other);
    }
    Ok(draft)
}

/// Finds the queue pairs that are in the wrong class, or have failed.
pub fn judge_queue_pairs(
    node: &str,
    ports: Vec<Arc<Port>>,
    queue_pairs: &[QueuePair],
    policy: &Policy,
    builder: &mut Builder,
) {
    let meters: Vec<Meter> =
        ports.into_iter().map(|port| Meter::new(SourceKind::Nic, None, port)).collect();
    let window = Window {
        ports: meters.iter().map(Meter::whole).collect(),
        queue_pairs: queue_pairs.iter().collect(),
        ..Window::default()
    };
    let found = roce_diagnose::findings_of(&window, policy, |kind| !roce_diagnose::is_gap(kind));
    let is_of_job = |finding: &Finding| matches!(finding.subjects.first(), Some(Entity::Job(_)));
    builder
        .findings
        .extend(found.into_iter().filter(is_of_job).map(|finding| on_node(node, finding)));
}
