//! Hosts, as their snapshots show them.

use std::path::Path;

use anyhow::{Result, ensure};
use roce_model::Metric;
use roce_model::host::vocabulary::translate;
use roce_model::host::{Port, PortFilter, Snapshot};
use roce_model::text::printable_path;
use roce_model::timeline::{Builder, MachineHandle};

use crate::bundle;
use crate::inputs::{self, Input, TextKind};

pub const MAX_SNAPSHOT_BYTES: usize = 16 << 20;
const START: &str = r#"{"type":"snapshot""#;

pub(crate) fn has_snapshots(text: &str) -> bool {
    let head: String = text.chars().take(400).filter(|c| !c.is_whitespace()).collect();
    head.contains(r#""type":"snapshot""#)
        || head.starts_with('{')
            && [r#""type": "snapshot""#, r#""type":"snapshot""#].iter().any(|it| text.contains(it))
}

/// The snapshot at `path`, or the later one of the bundle there.
pub fn load(path: &Path) -> Result<Snapshot> {
    of_input(path, inputs::open(path, MAX_SNAPSHOT_BYTES)?)
}

/// Whether the file at `path` is one, whole or not.
pub fn is_snapshot(path: &Path) -> bool {
    matches!(inputs::open(path, MAX_SNAPSHOT_BYTES), Ok(Input::Text(TextKind::Snapshots, _)))
}

/// [`load`], for what has been opened.
pub fn of_input(path: &Path, input: Input<'_>) -> Result<Snapshot> {
    let name = printable_path(path);
    match input {
        Input::Text(_, text) => Snapshot::parse(&text, &name),
        Input::Archive(archive) => {
            Ok(bundle::BundleContents::read(&name, archive)?.snapshots.pop().unwrap_or_default())
        }
        other => Err(other.refusal(path, "a snapshot or a bundle")),
    }
}

/// clush prints each node's snapshot on a line, after the node's name.
pub fn each_in(name: &str, text: &str) -> impl Iterator<Item = Result<Snapshot>> {
    let mut texts: Vec<&str> =
        text.lines().filter_map(|line| Some(&line[line.find(START)?..])).collect();
    if texts.is_empty() {
        texts.push(text);
    }
    texts.into_iter().map(move |text| {
        ensure!(text.len() <= MAX_SNAPSHOT_BYTES, "it is larger than a snapshot can be");
        Snapshot::parse(text, name)
    })
}

/// Adds a host's settings, and one reading of each port that `ports` chooses.
pub fn add(
    mut snapshot: Snapshot,
    ports: &PortFilter,
    builder: &mut Builder,
) -> Result<MachineHandle> {
    let machine = builder.machine(snapshot.host.as_deref(), snapshot.ports.iter())?;
    let all = snapshot.ports.len();
    snapshot.ports.retain(|port| ports.chooses(port));
    snapshot.lacks_ports = snapshot.ports.len() < all;
    for port in snapshot.roce_ports() {
        add_reading(machine, port, snapshot.seconds(), builder)?;
    }
    snapshot.ports.iter_mut().for_each(|port| port.counters.clear());
    builder.record_of(machine).add_snapshot(snapshot);
    Ok(machine)
}

fn add_reading(machine: MachineHandle, nic: &Port, time: f64, builder: &mut Builder) -> Result<()> {
    let port = builder.nic(machine, nic)?;
    builder.raw_reading(port, time, &nic.counters);
    let mut values = translate(&nic.counters, &nic.links);
    values.set(Metric::SpeedMbps, nic.megabits());
    let values = builder.pack(&values);
    builder.reading(port, time, values)
}
