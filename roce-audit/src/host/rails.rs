//! Which of a node's RoCE ports are its rails.
//!
//! A GPU node also has ports for storage, ports with no cable and VFs. Unless the policy names the
//! rails, they are told by this: they are NICs of one kind, have most of the node's bandwidth, and
//! come in a power of two, as GPUs do.

use std::collections::{BTreeMap, HashSet};

use roce_model::Metric;
use roce_model::host::vocabulary::translate;
use roce_model::host::{Port, Snapshot};
use roce_model::policy::{Policy, WantedRails, matches_any};

/// A node's RoCE ports, apart from those that are excluded.
pub struct Rails<'a> {
    /// In the order of the snapshot.
    pub ports: Vec<&'a Port>,
    /// The ports that are not rails.
    pub others: Vec<&'a Port>,
    /// The rails that the policy names, and that are not there.
    pub missing: Vec<&'a str>,
    /// See [`Snapshot::lacks_ports`].
    pub(super) are_only_some: bool,
}

/// What NICs have in common that were bought for one purpose.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NicKind<'a> {
    driver: Option<&'a str>,
    model: Option<&'a str>,
    board_id: Option<&'a str>,
    is_bond: bool,
}

impl<'a> NicKind<'a> {
    pub(super) fn of(port: &'a Port) -> Self {
        // NVIDIA's versions start with a number for the chip: 22 for ConnectX-6 Dx, 28 for 7.
        let chip = || port.firmware.as_ref()?.split('.').next();
        Self {
            driver: port.driver.as_deref(),
            model: port.model.as_deref().or_else(chip),
            board_id: port.board_id.as_deref(),
            is_bond: port.is_bond,
        }
    }
}

impl<'a> Rails<'a> {
    /// Sorts the ports of `host`.
    pub fn of(host: &'a Snapshot, policy: &'a Policy) -> Self {
        let exclude = &policy.host.exclude;
        let all: Vec<&Port> =
            host.roce_ports().filter(|port| !matches_any(exclude, &port.device)).collect();
        let (shape, mut missing) = (&policy.host.shape, Vec::new());
        let chosen = match &shape.rails {
            Some(WantedRails::Named(names)) => {
                let candidates = candidates(host, &all, exclude);
                let mut named = Vec::new();
                for name in names.iter().filter(|name| !matches_any(exclude, name)) {
                    let is_it = |port: &&&Port| port.device == *name || port.name() == *name;
                    let is_its_interface = |port: &&&Port| port.netdev.as_ref() == Some(name);
                    let before = named.len();
                    named.extend(all.iter().filter(is_it));
                    named.extend(candidates.iter().filter(is_its_interface));
                    missing.extend((named.len() == before).then_some(name.as_str()));
                }
                named
            }
            Some(WantedRails::Number(number)) => {
                infer(&candidates(host, &all, exclude), Some(*number), shape.speed_gbps)
            }
            None => infer(&candidates(host, &all, exclude), None, shape.speed_gbps),
        };
        let chosen: HashSet<*const Port> = chosen.into_iter().map(std::ptr::from_ref).collect();
        let (ports, others) = all.into_iter().partition(|port| chosen.contains(&(*port as _)));
        Self { ports, others, missing, are_only_some: host.lacks_ports }
    }
}

/// A VF is a rail only where its PF is out of view, and Soft-RoCE only where there is no NIC.
fn candidates<'a>(host: &Snapshot, all: &[&'a Port], exclude: &[String]) -> Vec<&'a Port> {
    let devices: HashSet<&String> = host.ports.iter().map(|port| &port.device).collect();
    let has_nic = all.iter().any(|port| !port.is_software());
    let is_part_of_a_pf = |port: &Port| {
        port.pf.as_ref().is_some_and(|pf| devices.contains(pf) || matches_any(exclude, pf))
    };
    let may_be_a_rail =
        |port: &&Port| !(port.is_spare || is_part_of_a_pf(port) || has_nic && port.is_software());
    all.iter().copied().filter(may_be_a_rail).collect()
}

/// In whole Gb/s. `None` for a port that is down, or has no link of its own.
pub(crate) fn speed(port: &Port) -> Option<u32> {
    port.gigabits().filter(|_| !port.is_software()).map(|gigabits| gigabits as u32)
}

/// Whether it is up, or someone has meant it to be. A network manager takes the address from a link
/// that goes down, but its counters stay.
pub(crate) fn is_in_use(port: &Port) -> bool {
    let has_received = || {
        let counts = translate(&port.counters, &port.links);
        counts.max(&[Metric::RxPackets, Metric::RxBytes]) > Some(0)
    };
    port.is_active() != Some(false) || port.best_gid().is_some() || has_received()
}

fn top_speed(ports: &[&Port]) -> Option<u32> {
    ports.iter().filter_map(|port| speed(port)).max()
}

fn infer<'a>(candidates: &[&'a Port], number: Option<usize>, least: Option<u32>) -> Vec<&'a Port> {
    let (used, unused): (Vec<&Port>, Vec<&Port>) = candidates.iter().partition(|it| is_in_use(it));
    let mut kinds: BTreeMap<NicKind<'_>, Vec<&Port>> = BTreeMap::new();
    for port in &used {
        kinds.entry(NicKind::of(port)).or_default().push(port);
    }
    // A kind whose ports are all down is taken to be as fast as any.
    let fastest = top_speed(&used).unwrap_or(1);
    let bandwidth =
        |ports: &[&Port]| ports.len() as u64 * u64::from(top_speed(ports).unwrap_or(fastest));
    let Some((&kind, main)) = kinds.iter().max_by_key(|(_, ports)| bandwidth(ports)) else {
        return candidates.to_vec();
    };
    let pace = least.or(top_speed(main));
    let (mut slower, mut rails): (Vec<&Port>, Vec<&Port>) =
        main.iter().partition(|port| speed(port).is_some_and(|own| Some(own) < pace));

    let is_as_fast = |port: &&&Port| speed(port) == pace || least.is_some() && speed(port) > pace;
    let is_of_another = |port: &&&Port| NicKind::of(port) != kind;
    let as_fast: Vec<&Port> =
        used.iter().filter(is_of_another).filter(is_as_fast).copied().collect();
    let is_whole = |rails: usize| number.map_or(rails.is_power_of_two(), |number| rails >= number);
    // As many again are the other half of the rails, whereas a few more are for something else.
    let are_a_half = |more: usize, rails: usize| number.is_none() && more >= rails;
    let is_all_asked_for = number.is_none() && least.is_some();
    if !is_whole(rails.len()) || are_a_half(slower.len(), rails.len()) || is_all_asked_for {
        rails.append(&mut slower);
    }
    if !is_whole(rails.len()) || are_a_half(as_fast.len(), rails.len()) {
        rails.extend(as_fast);
    }

    // The second port of a card often has no cable.
    let cards: HashSet<_> = rails.iter().filter_map(|port| port.pcie?.bus).collect();
    let is_beside_a_rail =
        |port: &Port| port.pcie.and_then(|it| it.bus).is_some_and(|it| cards.contains(&it));
    let like: Vec<&Port> = unused.into_iter().filter(|port| NicKind::of(port) == kind).collect();
    let alone: Vec<&Port> = like.iter().copied().filter(|port| !is_beside_a_rail(port)).collect();
    let whole = number.unwrap_or(rails.len().next_power_of_two());
    let lacking = whole.saturating_sub(rails.len());
    rails.extend([alone, like].into_iter().find(|dead| dead.len() == lacking).unwrap_or_default());
    // Ports for storage come in pairs.
    if number.is_none() && slower.len() == 1 {
        rails.append(&mut slower);
    }
    rails
}
