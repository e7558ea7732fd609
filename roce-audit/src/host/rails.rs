//! Which of a node's RoCE ports are its rails.
//!
//! A GPU node also has ports for storage, ports with no cable and VFs. Unless the policy names the
//! rails, they are told by this: they are NICs of one kind, have most of the node's bandwidth, and
//! come in a power of two, as GPUs do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use roce_model::Metric;
use roce_model::host::vocabulary::translate;
use roce_model::host::{Port, Snapshot};
use roce_model::policy::{Policy, WantedRails, matches_any};

/// So many ports of one kind that are all down are the rails. Fewer may be for management.
const LEAST_LOST_SET: usize = 4;

/// Eight NICs of four planes. A snapshot can claim thousands, and those are compared in groups.
const MOST_COMPARED: usize = 32;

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
    /// Where each rail is in `ports`, by its address in memory, as names may repeat.
    places: HashMap<usize, usize>,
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
    /// Whatever their boards.
    pub(super) fn is_of_model(self, other: Self) -> bool {
        Self { board_id: None, ..self } == Self { board_id: None, ..other }
    }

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
                let mut named = Vec::new();
                let device = |name: &'a String| name.split('/').next().unwrap_or_default();
                for name in names.iter().filter(|name| !matches_any(exclude, device(name))) {
                    let is_it = |port: &&&Port| {
                        port.device == *name
                            || port.name() == *name
                            || port.netdev.as_ref() == Some(name)
                    };
                    let before = named.len();
                    named.extend(all.iter().filter(is_it));
                    missing.extend((named.len() == before).then_some(name.as_str()));
                }
                named
            }
            Some(WantedRails::Number(number)) => {
                infer(&candidates(host, &all, exclude), Some(*number), shape.speed_gbps)
            }
            None => {
                let rails = infer(&candidates(host, &all, exclude), None, shape.speed_gbps);
                if infiniband_ports(host) > rails.len() { Vec::new() } else { rails }
            }
        };
        let chosen: HashSet<usize> = chosen.into_iter().map(address).collect();
        let (ports, others): (Vec<&Port>, _) =
            all.into_iter().partition(|port| chosen.contains(&address(port)));
        let places = ports.iter().map(|port| address(port)).zip(0..).collect();
        Self { ports, others, missing, are_only_some: host.lacks_ports, places }
    }

    /// The ports that are for something else, or have no cable. A VF is part of another port.
    pub fn other_whole_ports(&self) -> impl Iterator<Item = &'a Port> {
        self.others.iter().copied().filter(|port| !port.is_vf())
    }

    /// Of the ports that are no rails, each that is alone at its speed, and has a faster one of its
    /// kind. Ports for storage come in pairs.
    pub fn slower_than_their_twins(&self) -> impl Iterator<Item = &'a Port> {
        let mut kinds: BTreeMap<NicKind<'_>, BTreeMap<u32, Vec<&Port>>> = BTreeMap::new();
        for (port, speed) in self.others.iter().filter_map(|&port| Some((port, speed(port)?))) {
            kinds.entry(NicKind::of(port)).or_default().entry(speed).or_default().push(port);
        }
        let slower = kinds.into_values().flat_map(|speeds| speeds.into_values().rev().skip(1));
        slower.filter(|alike| alike.len() == 1).flatten()
    }

    /// The rails that `port` is compared with, itself among them. None if it is no rail.
    pub(super) fn around(&self, port: &Port) -> &[&'a Port] {
        let group = |place: &usize| self.ports.chunks(MOST_COMPARED).nth(place / MOST_COMPARED);
        self.places.get(&address(port)).and_then(group).unwrap_or_default()
    }
}

fn address(port: &Port) -> usize {
    std::ptr::from_ref(port).addr()
}

/// Where those that are up outnumber RoCE's, the jobs run on them.
pub(super) fn infiniband_ports(host: &Snapshot) -> usize {
    let is_one = |port: &&Port| !port.is_roce() && !port.is_iwarp && !port.is_vf();
    host.ports.iter().filter(is_one).filter(|port| port.is_active() == Some(true)).count()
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
    port.hardware_gigabits().map(|gigabits| gigabits as u32)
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

fn card(port: &Port) -> Option<(u32, u8)> {
    port.pcie?.bus
}

/// Whether `port` is the second of a card that has one of the `used`. That often has no cable.
pub(super) fn is_beside(port: &Port, used: &[&Port]) -> bool {
    card(port).is_some() && used.iter().any(|other| card(other) == card(port))
}

/// The kind that has the most bandwidth.
fn main_kind<'a>(candidates: &[&'a Port]) -> Option<NicKind<'a>> {
    let mut kinds: BTreeMap<NicKind<'_>, Vec<&Port>> = BTreeMap::new();
    for port in candidates {
        kinds.entry(NicKind::of(port)).or_default().push(port);
    }
    let fastest = top_speed(candidates).unwrap_or(1);
    let bandwidth = |ports: &[&Port]| {
        let used = ports.iter().filter(|port| is_in_use(port)).count();
        let cards: HashSet<_> = ports.iter().map(|port| card(port)).collect();
        // The second port of a card often has no cable, but so many whole cards are not bought idle.
        let is_lost_set = cards.len() == ports.len() && ports.len() - used >= LEAST_LOST_SET;
        if ports.iter().any(|port| port.is_active() != Some(false)) {
            let meant = if is_lost_set { ports.len() } else { used };
            return (meant * top_speed(ports).unwrap_or(fastest) as usize, used);
        }
        let lost = if cards.len() == ports.len() { ports.len() } else { used };
        (if lost >= LEAST_LOST_SET { lost * fastest as usize } else { 0 }, used)
    };
    kinds.into_iter().max_by_key(|(_, ports)| bandwidth(ports)).map(|(kind, _)| kind)
}

/// The rails that have been found so far.
struct Set<'a> {
    rails: Vec<&'a Port>,
    /// How many the policy asks for.
    number: Option<usize>,
}

impl<'a> Set<'a> {
    fn lacking(&self, rails: usize) -> usize {
        self.number.unwrap_or(rails.next_power_of_two()).saturating_sub(rails)
    }

    /// `fits` is given the size of `group`, and how many rails are lacking.
    fn take_if(&mut self, group: &mut Vec<&'a Port>, fits: impl Fn(usize, usize) -> bool) {
        if fits(group.len(), self.lacking(self.rails.len())) {
            self.rails.append(group);
        }
    }

    /// As many again are the other half of the rails, whereas a few more are for something else.
    fn take_if_a_half(&mut self, group: &mut Vec<&'a Port>) {
        let (rails, number) = (self.rails.len(), self.number);
        self.take_if(group, |more, lacking| more >= rails && (number.is_none() || more <= lacking));
    }
}

/// Starts from the main kind's ports at their speed, and fills a short set with the likeliest rest.
fn infer<'a>(candidates: &[&'a Port], number: Option<usize>, least: Option<u32>) -> Vec<&'a Port> {
    if number == Some(0) {
        return Vec::new();
    }
    let Some(kind) = main_kind(candidates) else { return Vec::new() };
    let (like, mut unlike): (Vec<&Port>, Vec<&Port>) =
        candidates.iter().partition(|port| NicKind::of(port) == kind);
    let (used, unused): (Vec<&Port>, Vec<&Port>) = like.iter().partition(|port| is_in_use(port));
    if used.is_empty() {
        return like;
    }
    let pace = least.or(top_speed(&used));
    let (mut slower, rails): (Vec<&Port>, Vec<&Port>) =
        used.iter().partition(|port| speed(port).is_some_and(|own| Some(own) < pace));
    let mut set = Set { rails, number };
    let addressed: Vec<&Port> =
        set.rails.iter().copied().filter(|it| it.best_gid().is_some()).collect();
    if set.lacking(addressed.len()) == 0 && 2 * addressed.len() > set.rails.len() {
        set.rails = addressed;
    }

    let (mut second_ports, mut dead): (Vec<&Port>, Vec<&Port>) =
        unused.into_iter().partition(|port| is_beside(port, &used));
    slower.sort_by_key(|port| Reverse(speed(port)));
    let mut by_speed: Vec<Vec<&Port>> =
        slower.chunk_by(|a, b| speed(a) == speed(b)).map(<[_]>::to_vec).collect();
    if set.rails.is_empty() && !by_speed.is_empty() {
        set.rails = by_speed.remove(0);
    }
    set.take_if(&mut dead, |dead, lacking| dead <= lacking);
    for group in &mut by_speed {
        // Ports for storage come in pairs, so a slow rail may be among some.
        set.take_if(group, |slow, lacking| {
            slow <= lacking || lacking > 0 && (slow - lacking) % 2 == 0
        });
        set.take_if_a_half(group);
    }
    set.take_if(&mut second_ports, |dead, lacking| dead == lacking);

    // A card that was replaced may be of another board.
    let mut replaced: Vec<&Port> = unlike
        .extract_if(.., |port| is_in_use(port) && NicKind::of(port).is_of_model(kind))
        .collect();
    set.take_if(&mut replaced, |cards, lacking| cards == lacking);
    unlike.append(&mut replaced);
    unlike.retain(|port| {
        is_in_use(port) && (speed(port) == pace || least.is_some() && speed(port) > pace)
    });
    set.take_if_a_half(&mut unlike);
    set.take_if(&mut by_speed.concat(), |slow, _| number.is_none() && slow % 2 == 1);
    set.rails
}
