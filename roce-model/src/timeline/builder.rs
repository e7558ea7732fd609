//! Collects what the inputs say, under whatever names they use.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::raw::{RawEnds, RawPacker};
use super::readings::PortReading;
use super::{
    JobLogs, Machine, NO_TIME, PackedValues, Packer, PortSettings, Role, SeenTraffic, Step,
    StepSource,
};
use crate::host::{self, identity};
use crate::{Gap, Span, Values, probe};

/// A port as one input names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortHandle(pub(super) usize);

/// A host as a snapshot or a history shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MachineHandle(pub(super) usize);

/// How far a link can be trusted, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkTrust {
    /// The user gave it in a table.
    Stated,
    /// LLDP tells of it.
    Heard,
    /// A configuration expects it.
    Planned,
}

/// All that was said of a port under one name.
#[derive(Default)]
pub(super) struct NamedPort {
    pub node: String,
    pub port: String,
    pub machine: Option<MachineHandle>,
    /// It is a neighbour's word for the port, which is often an alias.
    pub is_announced: bool,
    pub role: Option<Role>,
    pub aliases: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub settings: PortSettings,
    pub readings: Vec<PortReading>,
    pub steps: Vec<Step>,
    pub raw: Option<Box<RawEnds>>,
}

#[derive(Default)]
pub struct Builder {
    pub(super) entries: Vec<NamedPort>,
    handles: HashMap<(String, String, bool, Option<MachineHandle>), PortHandle>,
    /// The host name and the addresses of each machine.
    pub(super) hosts: Vec<(String, Vec<IpAddr>)>,
    pub(super) machines: Vec<Machine>,
    machine_handles: HashMap<(String, Vec<IpAddr>), MachineHandle>,
    /// A switch's own addresses, under which sFlow knows it.
    pub(super) node_addresses: Vec<(IpAddr, String)>,
    pub(super) hints: Vec<(IpAddr, String, String)>,
    pub(super) links: Vec<(LinkTrust, PortHandle, PortHandle)>,
    pub(super) inputs: Vec<String>,
    pub(super) packer: Packer,
    raw_packer: RawPacker,
    /// Whether each port keeps its first and its last reading, which no diagnosis needs.
    pub keeps_raw: bool,
    steps: usize,
    pub traffic: SeenTraffic,
    pub job: JobLogs,
    pub probed: Vec<probe::Path>,
    pub gaps: Vec<Gap>,
}

impl Builder {
    pub const MAX_NAME_BYTES: usize = 256;
    pub const MAX_PORTS: usize = 1 << 20;
    pub const MAX_STEPS: usize = 1 << 22;

    /// Names the input that the readings from now on come from.
    pub fn begin_input(&mut self, name: &str) {
        self.inputs.push(name.into());
    }

    /// The host with this name and these ports. One with no name goes by its first address.
    pub fn machine<'a>(
        &mut self,
        name: Option<&str>,
        ports: impl Iterator<Item = &'a host::Port> + Clone,
    ) -> Result<MachineHandle> {
        let name = name.filter(|name| !name.is_empty() && !name.starts_with("localhost"));
        let address = || Some(ports.clone().find_map(host::Port::best_gid)?.address.to_string());
        let name = name.map(String::from).or_else(address).unwrap_or("localhost".into());
        let host = (name, identity::addresses(ports));
        let next = MachineHandle(self.machines.len());
        let machine = *self.machine_handles.entry(host.clone()).or_insert(next);
        if machine == next {
            self.machines.push(Machine::default());
            self.hosts.push(host);
        }
        // So it is a node even if it has no port.
        self.port_of(machine, "")?;
        Ok(machine)
    }

    pub fn record_of(&mut self, machine: MachineHandle) -> &mut Machine {
        &mut self.machines[machine.0]
    }

    /// Those of all machines.
    pub fn queue_pairs(&self) -> impl Iterator<Item = &host::QueuePair> + Clone {
        self.machines.iter().flat_map(|machine| &machine.queue_pairs)
    }

    pub fn name_of(&self, machine: MachineHandle) -> &str {
        &self.hosts[machine.0].0
    }

    pub fn port_of(&mut self, machine: MachineHandle, port: &str) -> Result<PortHandle> {
        let node = self.name_of(machine).to_owned();
        let port = self.handle(&node, port, false, Some(machine))?;
        self.role(port, Role::Host);
        Ok(port)
    }

    /// A machine's RDMA port, with its names, addresses, neighbour and settings.
    pub fn nic(&mut self, machine: MachineHandle, nic: &host::Port) -> Result<PortHandle> {
        let port = self.port_of(machine, &nic.name())?;
        nic.names().for_each(|name| self.alias(port, name));
        for gid in nic.gids.iter().flatten().filter(|gid| !gid.is_link_local()) {
            self.address(port, gid.address);
        }
        if let Some(neighbour) = nic.neighbour() {
            let other = self.announced(&neighbour.switch, &neighbour.port)?;
            self.role(other, Role::Switch);
            self.link(LinkTrust::Heard, port, other);
        }
        let settings = host::Port { counters: host::Raw::new(), ..nic.clone() };
        self.settings(port).device = Some(Arc::new(settings));
        Ok(port)
    }

    /// A switch's port, as its sFlow agent tells of it.
    pub fn sampled_port(&mut self, sampled: &Arc<host::Port>) -> Result<PortHandle> {
        let name = sampled.netdev.clone().unwrap_or(sampled.port.to_string());
        let port = self.port(&sampled.device, &name)?;
        self.role(port, Role::Switch);
        self.settings(port).device = Some(sampled.clone());
        Ok(port)
    }

    pub fn port(&mut self, node: &str, port: &str) -> Result<PortHandle> {
        self.handle(node, port, false, None)
    }

    /// A port as it names itself in LLDP.
    pub fn announced(&mut self, node: &str, port: &str) -> Result<PortHandle> {
        self.handle(node, port, true, None)
    }

    /// The host's port that has `address`, whatever it is called.
    pub fn at_address(&mut self, address: IpAddr) -> Result<PortHandle> {
        let handle = self.port(&address.to_string(), "")?;
        self.address(handle, address);
        self.role(handle, Role::Host);
        Ok(handle)
    }

    fn handle(
        &mut self,
        node: &str,
        port: &str,
        is_announced: bool,
        machine: Option<MachineHandle>,
    ) -> Result<PortHandle> {
        ensure!(!node.is_empty(), "a node has no name");
        ensure!(
            node.len().max(port.len()) <= Self::MAX_NAME_BYTES,
            "a name is longer than the limit of {} bytes",
            Self::MAX_NAME_BYTES
        );
        let next = PortHandle(self.entries.len());
        let key = (node.to_owned(), port.to_owned(), is_announced, machine);
        if let Some(handle) = self.handles.get(&key) {
            return Ok(*handle);
        }
        ensure!(
            next.0 < Self::MAX_PORTS,
            "the inputs have more than the limit of {} ports: give a part of the fabric",
            Self::MAX_PORTS
        );
        self.handles.insert(key, next);
        self.entries.push(NamedPort {
            node: node.into(),
            port: port.into(),
            is_announced,
            machine,
            ..NamedPort::default()
        });
        Ok(next)
    }

    pub fn role(&mut self, port: PortHandle, role: Role) {
        let known = &mut self.entries[port.0].role;
        *known = Some(known.map_or(role, |known| known.min(role)));
    }

    pub fn alias(&mut self, port: PortHandle, name: &str) {
        let aliases = &mut self.entries[port.0].aliases;
        let name = name.to_lowercase();
        if !aliases.contains(&name) {
            aliases.push(name);
        }
    }

    pub fn address(&mut self, port: PortHandle, address: IpAddr) {
        let addresses = &mut self.entries[port.0].addresses;
        if !addresses.contains(&address) {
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

    pub fn link(&mut self, trust: LinkTrust, one: PortHandle, other: PortHandle) {
        self.links.push((trust, one, other));
    }

    pub fn settings(&mut self, port: PortHandle) -> &mut PortSettings {
        &mut self.entries[port.0].settings
    }

    pub fn pack(&mut self, values: &Values) -> PackedValues {
        self.packer.pack(values)
    }

    /// Counters since they started. Two such readings make a step.
    pub fn reading(&mut self, port: PortHandle, time: f64, values: PackedValues) -> Result<()> {
        self.make_room(port, &values)?;
        let input = self.inputs.len().saturating_sub(1);
        self.entries[port.0].readings.push(PortReading { time, input, values, is_timed: true });
        Ok(())
    }

    /// The same counters under the driver's names.
    pub fn raw_reading(&mut self, port: PortHandle, time: f64, raw: &host::Raw) {
        if self.keeps_raw && !raw.is_empty() {
            let first = self.raw_packer.pack(time, raw);
            RawEnds::join(&mut self.entries[port.0].raw, RawEnds { last: first.clone(), first });
        }
    }

    /// Counters at an unknown time. They count only for a port that has no other reading.
    pub fn totals(&mut self, port: PortHandle, values: &Values) -> Result<()> {
        let values = self.pack(values);
        self.make_room(port, &values)?;
        let input = self.inputs.len().saturating_sub(1);
        let reading = PortReading { time: NO_TIME, input, values, is_timed: false };
        self.entries[port.0].readings.push(reading);
        Ok(())
    }

    /// What a port counted in so many `seconds` of `span`.
    pub fn step(
        &mut self,
        port: PortHandle,
        source: StepSource,
        span: Span,
        seconds: f64,
        counts: &Values,
    ) -> Result<()> {
        let counts = self.pack(counts);
        self.make_room(port, &counts)?;
        self.entries[port.0].steps.push(Step { span, seconds, source, counts });
        Ok(())
    }

    fn make_room(&mut self, port: PortHandle, values: &PackedValues) -> Result<()> {
        self.steps += 1;
        ensure!(
            self.steps <= Self::MAX_STEPS,
            "the inputs have more than the limit of {} readings of ports: give a shorter time",
            Self::MAX_STEPS
        );
        if let Some(role) = values.columns().iter().find_map(|series| series.metric.role()) {
            self.role(port, role);
        }
        Ok(())
    }
}
