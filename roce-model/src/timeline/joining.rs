//! Joins all that a [`Builder`] has collected into one timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::machine::distinct_names;
use super::names::Names;
use super::raw::{RawEnds, RawReading};
use super::readings::{self, PortReading};
use super::{
    Builder, LinkTrust, Machine, NO_TIME, Node, Port, PortHandle, PortId, Role, Step, Timeline,
    is_routable,
};
use crate::host::QpState;
use crate::text::natural;
use crate::{Gap, Span};

/// A step with less than this share of its time in the span that was asked for is left out.
const LEAST_WITHIN: f64 = 0.1;

impl Builder {
    /// What lies outside `within` is left out.
    pub fn finish(mut self, within: Option<Span>) -> Result<Timeline> {
        let is_within = |span: Span| within.is_none_or(|within| within.overlaps(span));
        self.keep_events(is_within);
        let hosts = distinct_names(&self.hosts, &self.entries);
        for entry in &mut self.entries {
            if let Some(machine) = entry.machine {
                entry.node.clone_from(&hosts[machine.0]);
            }
        }
        self.name_writers();
        self.name_peers()?;
        self.place_addresses()?;
        let names = Names::resolve(&self.entries, &self.node_addresses);
        let mut timeline = Timeline::default();
        let (ports, readings) = self.merge(&names, &mut timeline);
        self.add_readings(readings, is_within, &mut timeline);
        timeline.ports.iter_mut().for_each(|port| put_steps_in_order(port, within));
        self.connect(&ports, &mut timeline);
        self.assign_roles(&names, &mut timeline);
        timeline.names = names.numbers(&timeline.nodes);

        let mut machines: BTreeMap<_, Machine> = BTreeMap::new();
        for (name, machine) in hosts.iter().zip(self.machines) {
            let Some(node) = timeline.node_named(name) else { continue };
            machines.entry(node).or_insert(Machine { node, ..Machine::default() }).absorb(machine);
        }
        machines.values_mut().for_each(Machine::join_queue_pairs);
        let mut timeline = Timeline {
            machines: machines.into_values().collect(),
            traffic: self.traffic,
            job: self.job,
            probed: self.probed,
            gaps: self.gaps,
            ..timeline
        };
        timeline.place_logs(within);
        // So the answer does not depend on the order of the inputs.
        timeline.gaps.sort_by_cached_key(|gap| format!("{gap:?}"));
        Ok(timeline)
    }

    /// Captures are cut to the time as they are read. What has no time stays.
    fn keep_events(&mut self, is_within: impl Fn(Span) -> bool) {
        let keeps = |end: Option<f64>, seconds: f64| {
            end.is_none_or(|end| is_within(Span { start: end - seconds, end }))
        };
        self.traffic.recorded.retain(|flow| is_within(flow.span));
        for machine in &mut self.machines {
            machine.episodes.retain(|episode| episode.span().is_none_or(&is_within));
        }
        self.job.collectives.retain(|part| {
            let seconds = part.seconds.unwrap_or(0.0);
            keeps(part.start.map(|start| start + seconds), seconds)
        });
        self.probed.retain(|path| keeps(path.time, 0.0));
    }

    fn add_readings(
        &mut self,
        mut of_ports: Vec<Vec<PortReading>>,
        is_within: impl Fn(Span) -> bool,
        timeline: &mut Timeline,
    ) {
        let mut pairs = BTreeSet::new();
        let mut example = None;
        for (port, readings) in of_ports.iter_mut().enumerate() {
            readings::sort(readings);
            pairs.extend(readings::contradicting(readings));
            example = example.or((!pairs.is_empty()).then_some(port));
        }
        let doubted: BTreeSet<usize> = pairs.into_iter().flatten().collect();
        if let Some(port) = example {
            let inputs: BTreeSet<_> = doubted.iter().map(|&at| self.inputs[at].clone()).collect();
            let port = format!("{} {}", timeline.node_of(port).name, timeline.ports[port].name);
            self.gaps.push(Gap::Contradiction { inputs: inputs.into_iter().collect(), port });
        }
        for (port, mut readings) in timeline.ports.iter_mut().zip(of_ports) {
            // Counts of two fabrics can be in step by chance, so all that those inputs share goes.
            let mut inputs = readings.iter().map(|it| it.input).filter(|it| doubted.contains(it));
            if inputs.next().is_some_and(|first| inputs.any(|other| other != first)) {
                readings.retain(|reading| !doubted.contains(&reading.input));
            }
            if self.keeps_raw && port.raw.is_none() {
                let raw = |it: &PortReading| RawReading::translated(it.time, it.values.clone());
                let within =
                    readings.iter().filter(|it| !it.is_timed || is_within(Span::at(it.time)));
                let ends = within.clone().next().map(raw).zip(within.clone().next_back().map(raw));
                port.raw = ends.map(|(first, last)| Box::new(RawEnds { first, last }));
            }
            let is_wanted = port.steps.is_empty()
                && readings
                    .first()
                    .is_some_and(|it| it.time == NO_TIME || is_within(Span::at(it.time)));
            let totals = readings::add_steps(&readings, &mut port.steps, &mut self.packer);
            port.totals = if is_wanted { totals } else { None };
        }
    }

    /// Gives every address of a flow or a log a port.
    fn place_addresses(&mut self) -> Result<()> {
        let named = self.entries.iter().filter(|entry| !entry.port.is_empty());
        let mut placed: HashSet<IpAddr> = named.flat_map(|entry| entry.addresses.clone()).collect();
        let mut hints = std::mem::take(&mut self.hints);
        // The first hint for an address wins, so those that name a port go first.
        hints.sort_by(|a, b| (a.2.is_empty(), a).cmp(&(b.2.is_empty(), b)));
        let mut hinted = HashSet::default();
        for (address, node, port) in hints {
            if placed.insert(address) {
                hinted.insert(address);
                let handle = self.port(&node, &port)?;
                self.address(handle, address);
                self.role(handle, Role::Host);
            }
        }
        let captured = self.traffic.captures.flows().filter(|flow| flow.is_roce());
        let recorded = self.traffic.recorded.iter().map(|flow| (flow.src, flow.dst));
        let probed = self.probed.iter().map(|path| (path.src, path.dst));
        let pairs = captured.map(|flow| flow.hosts()).chain(recorded).chain(probed);
        let mut ends: HashSet<IpAddr> = pairs.flat_map(<[IpAddr; 2]>::from).collect();
        let queue_pairs = self.machines.iter().flat_map(|machine| &machine.queue_pairs);
        ends.extend(queue_pairs.filter(|qp| qp.state == QpState::Err).filter_map(|qp| qp.peer));
        ends.extend(
            self.job.errors.iter().filter_map(|error| error.remote_gid).filter(is_routable),
        );
        ends.retain(|address| !hinted.contains(address));
        ends.into_iter().try_for_each(|address| self.at_address(address).map(drop))
    }

    /// Returns the port of each handle, and the readings of each port.
    fn merge(
        &mut self,
        names: &Names,
        timeline: &mut Timeline,
    ) -> (Vec<PortId>, Vec<Vec<PortReading>>) {
        let mut order: Vec<usize> = (0..self.entries.len()).collect();
        order.sort_by_cached_key(|&at| {
            let (node, port) = names.of(PortHandle(at));
            (natural(node), natural(port))
        });
        let mut ports = vec![0; order.len()];
        let mut readings = Vec::new();
        for same in order.chunk_by(|a, b| names.of(PortHandle(*a)) == names.of(PortHandle(*b))) {
            let (node, name) = names.of(PortHandle(same[0]));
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
                entry.raw.take().into_iter().for_each(|ends| RawEnds::join(&mut port.raw, *ends));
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
        let rank = |&(trust, a, b): &(LinkTrust, PortHandle, PortHandle)| {
            let (a, b) = (ports[a.0], ports[b.0]);
            (trust, is_silent(a) + is_silent(b), a, b)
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
        for (node, role) in self.entries.iter().filter_map(|it| Some((&it.node, it.role?))) {
            let slot = known.entry(names.node(node)).or_insert(role);
            *slot = role.min(*slot);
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

fn put_steps_in_order(port: &mut Port, within: Option<Span>) {
    let is_inside = |span: Span| within.is_none_or(|it| span.start < it.end && it.start < span.end);
    port.steps.retain(|step| step.seconds == 0.0 || is_inside(step.span));
    // The step across a gap between two exports may only just reach into the time.
    let is_of_it = |step: &Step| {
        let shared = |it: Span| it.end.min(step.span.end) - it.start.max(step.span.start);
        within.is_none_or(|it| shared(it) >= LEAST_WITHIN * step.span.seconds())
    };
    if port.steps.iter().any(|step| step.seconds > 0.0 && is_of_it(step)) {
        port.steps.retain(|step| step.seconds == 0.0 || is_of_it(step));
    }
    port.steps.sort_by(|a, b| {
        let by_content = || (a.source, &a.counts).cmp(&(b.source, &b.counts));
        a.span.start.total_cmp(&b.span.start).then_with(by_content)
    });
    // A file may be given twice, or be in a bundle too.
    port.steps.dedup();
    port.steps.shrink_to_fit();
}
