//! Collects what the inputs say, under whatever names they use, and then joins it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use strum::EnumCount;

use super::names::Names;
use super::{
    Counter, Counters, Job, Node, Port, PortId, Role, Settings, Step, Timeline, Transfer, Witness,
};
use crate::probe::Probed;
use crate::text::{count, natural};
use crate::{Finding, Span};

const MAX_NAME_BYTES: usize = 256;

/// A port as one input names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Draft(pub(super) usize);

/// How far a link can be trusted, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The user gave it in a table.
    Stated,
    /// LLDP tells of it.
    Heard,
    /// A configuration expects it.
    Planned,
}

#[derive(Default)]
pub(super) struct Entry {
    pub node: String,
    pub port: String,
    /// It is a neighbour's word for the port, which is often an alias.
    pub is_announced: bool,
    pub aliases: Vec<String>,
    pub addresses: Vec<IpAddr>,
    settings: Settings,
    readings: Vec<(f64, Counters)>,
    steps: Vec<Step>,
}

#[derive(Default)]
pub struct Builder {
    entries: Vec<Entry>,
    drafts: HashMap<(String, String, bool), Draft>,
    roles: HashMap<String, Role>,
    /// A switch's own addresses, under which sFlow knows it.
    node_addresses: Vec<(IpAddr, String)>,
    hints: Vec<(IpAddr, String, String)>,
    links: Vec<(Standing, Draft, Draft)>,
    steps: usize,
    pub transfers: Vec<Transfer>,
    pub job: Job,
    pub probed: Vec<Probed>,
    pub findings: Vec<Finding>,
    pub unseen: Vec<String>,
    pub is_partial: bool,
}

impl Builder {
    pub const MAX_PORTS: usize = 1 << 20;
    pub const MAX_STEPS: usize = 1 << 22;

    pub fn port(&mut self, node: &str, port: &str) -> Result<Draft> {
        self.draft(node, port, false)
    }

    /// A port as it names itself in LLDP.
    pub fn announced(&mut self, node: &str, port: &str) -> Result<Draft> {
        self.draft(node, port, true)
    }

    /// The host's port that has `address`, whatever it is called.
    pub fn at_address(&mut self, address: IpAddr) -> Result<Draft> {
        let draft = self.port(&address.to_string(), "")?;
        self.address(draft, address);
        self.role(draft, Role::Host);
        Ok(draft)
    }

    fn draft(&mut self, node: &str, port: &str, is_announced: bool) -> Result<Draft> {
        ensure!(!node.is_empty(), "a node has no name");
        ensure!(
            node.len().max(port.len()) <= MAX_NAME_BYTES,
            "a name is longer than the limit of {MAX_NAME_BYTES} bytes"
        );
        let next = Draft(self.entries.len());
        let key = (node.to_owned(), port.to_owned(), is_announced);
        if let Some(draft) = self.drafts.get(&key) {
            return Ok(*draft);
        }
        ensure!(
            next.0 < Self::MAX_PORTS,
            "the inputs have more than the limit of {} ports: give a part of the fabric",
            Self::MAX_PORTS
        );
        self.drafts.insert(key, next);
        self.entries.push(Entry {
            node: node.into(),
            port: port.into(),
            is_announced,
            ..Entry::default()
        });
        Ok(next)
    }

    pub fn role(&mut self, port: Draft, role: Role) {
        let node = &self.entries[port.0].node;
        match self.roles.get_mut(node) {
            Some(known) => *known = role.min(*known),
            None => drop(self.roles.insert(node.clone(), role)),
        }
    }

    pub fn alias(&mut self, port: Draft, name: &str) {
        let aliases = &mut self.entries[port.0].aliases;
        let name = name.to_lowercase();
        if !aliases.contains(&name) {
            aliases.push(name);
        }
    }

    pub fn address(&mut self, port: Draft, address: IpAddr) {
        let addresses = &mut self.entries[port.0].addresses;
        if addresses.last() != Some(&address) {
            addresses.push(address);
        }
    }

    /// The same for a host's port, unless another input says where the address is.
    pub fn hint_address(&mut self, node: &str, port: &str, address: IpAddr) {
        self.hints.push((address, node.into(), port.into()));
    }

    pub fn node_address(&mut self, node: &str, address: IpAddr) {
        self.node_addresses.push((address, node.into()));
    }

    pub fn link(&mut self, standing: Standing, one: Draft, other: Draft) {
        self.links.push((standing, one, other));
    }

    pub fn settings(&mut self, port: Draft) -> &mut Settings {
        &mut self.entries[port.0].settings
    }

    /// Counters since they started. Two such readings make a step.
    pub fn reading(&mut self, port: Draft, time: f64, counters: Counters) -> Result<()> {
        self.make_room(port, &counters)?;
        self.entries[port.0].readings.push((time, counters));
        Ok(())
    }

    pub fn step(&mut self, port: Draft, step: Step) -> Result<()> {
        self.make_room(port, &step.counts)?;
        self.entries[port.0].steps.push(step);
        Ok(())
    }

    fn make_room(&mut self, port: Draft, counters: &Counters) -> Result<()> {
        self.steps += 1;
        ensure!(
            self.steps <= Self::MAX_STEPS,
            "the inputs have more than the limit of {} readings of ports: give a shorter time",
            Self::MAX_STEPS
        );
        if let Some(role) = counters.iter().find_map(|(counter, _)| counter.role()) {
            self.role(port, role);
        }
        Ok(())
    }

    /// Joins it all. What lies outside `within` is left out.
    pub fn finish(mut self, within: Option<Span>) -> Result<Timeline> {
        self.place_addresses()?;
        let names = Names::resolve(&self.entries, &self.node_addresses);
        let mut timeline = Timeline::default();
        let (ports, mut readings) = self.merge(&names, &mut timeline);
        let mut read_once = 0;
        for (port, readings) in timeline.ports.iter_mut().zip(&mut readings) {
            read_once += usize::from(add_steps(port, std::mem::take(readings), within));
        }
        if read_once > 0 {
            self.unseen.push(format!(
                "{} had only one reading, and it takes two to see what grew.",
                count(read_once, "port")
            ));
        }
        self.connect(&ports, &mut timeline);
        self.assign_roles(&names, &mut timeline);
        timeline.names = names.numbers(&timeline.nodes);
        self.transfers.retain(|transfer| within.is_none_or(|span| span.overlaps(transfer.span)));
        self.job.errors.retain(|error| {
            let time = error.time.map(|time| Span { start: time - error.waited, end: time });
            within.zip(time).is_none_or(|(span, time)| span.overlaps(time))
        });
        self.unseen.sort();
        self.unseen.dedup();
        Ok(Timeline {
            transfers: joined(self.transfers),
            job: self.job,
            probed: self.probed,
            findings: self.findings,
            unseen: self.unseen,
            is_partial: self.is_partial,
            ..timeline
        })
    }

    /// Gives every address of a flow or a log a port.
    fn place_addresses(&mut self) -> Result<()> {
        let named = self.entries.iter().filter(|entry| !entry.port.is_empty());
        let mut placed: foldhash::HashSet<IpAddr> =
            named.flat_map(|entry| entry.addresses.clone()).collect();
        let mut hints = std::mem::take(&mut self.hints);
        // The first hint for an address wins, so those that name a port go first.
        hints.sort_by(|a, b| (a.2.is_empty(), a).cmp(&(b.2.is_empty(), b)));
        for (address, node, port) in hints {
            if placed.insert(address) {
                let draft = self.port(&node, &port)?;
                self.address(draft, address);
                self.role(draft, Role::Host);
            }
        }
        let mut ends: foldhash::HashSet<IpAddr> =
            self.transfers.iter().flat_map(|transfer| [transfer.src, transfer.dst]).collect();
        ends.extend(self.job.errors.iter().filter_map(|error| error.remote_gid));
        ends.into_iter().try_for_each(|address| self.at_address(address).map(drop))
    }

    /// Returns the port of each draft, and the readings of each port.
    fn merge(
        &mut self,
        names: &Names,
        timeline: &mut Timeline,
    ) -> (Vec<PortId>, Vec<Vec<(f64, Counters)>>) {
        let mut order: Vec<usize> = (0..self.entries.len()).collect();
        order.sort_by_key(|&at| {
            let (node, port) = names.of(Draft(at));
            (natural(node), natural(port))
        });
        let mut ports = vec![0; order.len()];
        let mut readings = Vec::new();
        for same in order.chunk_by(|a, b| names.of(Draft(*a)) == names.of(Draft(*b))) {
            let (node, name) = names.of(Draft(same[0]));
            if timeline.nodes.last().is_none_or(|last| last.name != node) {
                timeline.nodes.push(Node {
                    name: node.into(),
                    role: Role::Switch,
                    is_role_known: false,
                    ports: Vec::new(),
                });
            }
            let mut port =
                Port { node: timeline.nodes.len() - 1, name: name.into(), ..Port::default() };
            let mut own = Vec::new();
            for &at in same {
                let entry = &mut self.entries[at];
                ports[at] = timeline.ports.len();
                port.addresses.append(&mut entry.addresses);
                port.steps.extend(std::mem::take(&mut entry.steps));
                own.extend(std::mem::take(&mut entry.readings));
                port.settings.fill(std::mem::take(&mut entry.settings));
            }
            port.addresses.sort_unstable();
            port.addresses.dedup();
            timeline
                .addresses
                .extend(port.addresses.iter().map(|address| (*address, timeline.ports.len())));
            timeline.ports.push(port);
            readings.push(own);
        }
        (ports, readings)
    }

    /// Each end keeps its best link. One between two ports that have counters is better than one to
    /// a name that nothing else knows.
    fn connect(&mut self, ports: &[PortId], timeline: &mut Timeline) {
        let is_silent = |port: PortId| usize::from(timeline.ports[port].steps.is_empty());
        let rank = |&(standing, a, b): &(Standing, Draft, Draft)| {
            let (a, b) = (ports[a.0], ports[b.0]);
            (standing, is_silent(a) + is_silent(b), a, b)
        };
        let mut links: Vec<_> = self.links.iter().map(rank).collect();
        links.sort_unstable();
        for (_, silent, a, b) in links {
            if timeline.ports[a].node == timeline.ports[b].node || timeline.peer(a).is_some() {
                continue;
            }
            // Both members of a bond lead to the one port that it is.
            if timeline.peer(b).is_none() || silent == 0 && !timeline.ports[b].addresses.is_empty()
            {
                timeline.ports[a].peer = Some(b);
                timeline.ports[b].peer.get_or_insert(a);
            }
        }
        for (id, port) in timeline.ports.iter().enumerate() {
            if port.peer.is_some() || !port.steps.is_empty() || !port.addresses.is_empty() {
                timeline.nodes[port.node].ports.push(id);
            }
        }
    }

    fn assign_roles(&self, names: &Names, timeline: &mut Timeline) {
        let mut known: HashMap<&str, Role> = HashMap::default();
        for (node, role) in &self.roles {
            let slot = known.entry(names.node(node)).or_insert(*role);
            *slot = (*role).min(*slot);
        }
        let is_host = |node: &Node| known.get(&*node.name) == Some(&Role::Host);
        let guess = |node: &Node| {
            let has_address =
                node.ports.iter().any(|&port| !timeline.ports[port].addresses.is_empty());
            let mut peers = node.ports.iter().filter_map(|&port| timeline.peer(port));
            if peers.any(|peer| is_host(timeline.node_of(peer))) {
                Role::Switch
            } else if has_address || node.ports.len() == 1 {
                Role::Host
            } else {
                Role::Switch
            }
        };
        let roles: Vec<Role> = timeline.nodes.iter().map(guess).collect();
        for (node, guessed) in timeline.nodes.iter_mut().zip(roles) {
            let role = known.get(&*node.name).copied();
            node.role = role.unwrap_or(guessed);
            node.is_role_known = role.is_some();
        }
        // Every host has a switch port, though nothing may tell of it.
        let hosts = timeline.nodes.iter().filter(|node| node.role == Role::Host);
        let mut loose: Vec<PortId> = hosts.flat_map(|node| node.ports.clone()).collect();
        loose.retain(|&port| timeline.peer(port).is_none());
        for host in loose {
            let port = timeline.ports.len();
            timeline.ports[host].peer = Some(port);
            timeline.ports.push(Port {
                node: timeline.nodes.len(),
                peer: Some(host),
                ..Port::default()
            });
            timeline.nodes.push(Node {
                name: String::new(),
                role: Role::Switch,
                is_role_known: false,
                ports: vec![port],
            });
        }
    }
}

/// Turns readings into steps, and tells whether the port's counters were read only once.
fn add_steps(port: &mut Port, mut readings: Vec<(f64, Counters)>, within: Option<Span>) -> bool {
    readings.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    readings.dedup_by(|later, earlier| {
        let is_same_time = later.0 == earlier.0;
        if is_same_time {
            earlier.1.fill(&later.1);
        }
        is_same_time
    });
    // Two tables may have different counters of one port, each read at its own times.
    let mut last_read = [None; Counter::COUNT];
    for (at, (end, now)) in readings.iter().enumerate() {
        let mut parts: BTreeMap<usize, Counters> = BTreeMap::new();
        for (counter, value) in now.iter() {
            let mut earlier = last_read[counter as usize].replace(at);
            if earlier.is_none() && counter.is_gauge() {
                earlier = at.checked_sub(1);
            }
            if let Some(earlier) = earlier {
                parts.entry(earlier).or_default().set(counter, Some(value));
            }
        }
        for (earlier, part) in parts {
            let (start, before) = &readings[earlier];
            let span = Span { start: *start, end: *end };
            port.steps.push(Step::new(span, Witness::Readings, part.since(before)));
        }
    }
    let mut is_read_once = false;
    if let [(time, only)] = readings[..] {
        is_read_once = port.steps.is_empty() && only.iter().any(|(counter, _)| !counter.is_gauge());
        let gauges = only.since(&Counters::default());
        port.steps.push(Step::new(Span { start: time, end: time }, Witness::Readings, gauges));
    }
    port.steps
        .retain(|step| step.seconds == 0.0 || within.is_none_or(|span| span.overlaps(step.span)));
    port.steps.sort_by(|a, b| {
        a.span
            .start
            .total_cmp(&b.span.start)
            .then((a.witness, a.counts).cmp(&(b.witness, b.counts)))
    });
    // A file may be given twice, or be in a bundle too.
    port.steps.dedup();
    port.steps.shrink_to_fit();
    is_read_once
}

fn joined(mut transfers: Vec<Transfer>) -> Vec<Transfer> {
    transfers.sort_by(|a, b| a.key().cmp(&b.key()).then(a.span.start.total_cmp(&b.span.start)));
    let mut all: Vec<Transfer> = Vec::new();
    for transfer in transfers {
        match all.last_mut() {
            Some(last) if last.key() == transfer.key() && last.is_near(transfer.span) => {
                last.absorb(transfer);
            }
            _ => all.push(transfer),
        }
    }
    all
}
