//! What hardware and software a port of a timeline has.

use roce_model::host::{self, Snapshot};
use roce_model::timeline::{NodeId, PortId, Timeline};

pub fn snapshot(timeline: &Timeline, node: NodeId) -> Option<&Snapshot> {
    let at = timeline.machines.binary_search_by_key(&node, |machine| machine.node).ok()?;
    timeline.machines[at].snapshot.as_ref()
}

/// A host's port as its latest snapshot has it, or else as a history or a paste has.
pub fn nic(timeline: &Timeline, port: PortId) -> Option<&host::Port> {
    if !timeline.is_host(port) {
        return None;
    }
    let known = timeline.ports[port].settings.device.as_deref()?;
    let ports = snapshot(timeline, timeline.ports[port].node).into_iter().flat_map(|it| &it.ports);
    let mut same = ports.filter(|it| (&it.device, it.port) == (&known.device, known.port));
    Some(same.next().unwrap_or(known))
}

pub const TITLES: [&str; 6] = ["Model", "Board", "Firmware", "Driver", "Driver version", "Kernel"];
/// A value for each of the [`TITLES`].
pub type Make<'a> = [Option<&'a str>; 6];

pub fn make(timeline: &Timeline, port: PortId) -> Make<'_> {
    let Some(nic) = nic(timeline, port) else { return Make::default() };
    let kernel = snapshot(timeline, timeline.ports[port].node).map(|host| &host.kernel.release);
    let host::Port { model, board_id, firmware, driver, driver_version, .. } = nic;
    [model, board_id, firmware, driver, driver_version, kernel.unwrap_or(&None)]
        .map(Option::as_deref)
}
