//! The CLI of Enterprise SONiC: ansible-collections/dellemc.enterprise_sonic 9851e68, and AMD's
//! RoCE guide (ROCm/gpu-cluster-networking 1156b4e, docs/how-to/roce-network-config.rst). For the
//! buffers, its design document for RoCEv2, revision 0.5.

pub mod render;

use anyhow::Result;

use super::chain::{
    Classified, Curve, Dialect, EIGHT, Ingress, Lookup, LookupOutcome, LookupResult, PORT,
    Schedule, SwitchPorts,
};
use super::line::{Line, Lines, lists};
use super::stanzas::{Grammar, Stanzas};

const GRAMMAR: Grammar = Grammar {
    globals: &["roce enable", "buffer init", "qos buffer init"],
    heads: &["qos map _ _", "qos wred-policy _", "qos scheduler-policy _"],
    blocks: &["queue _"],
    of_port: &["qos-map", "queue", "scheduler-policy", "priority-flow-control"],
};

/// The priorities, priority groups and queues that can be lossless (sections 2.2.1.4 and 2.2.4).
const LOSSLESS: [u8; 2] = [3, 4];

/// An Enterprise SONiC configuration.
pub struct EnterpriseSonic(Stanzas);

impl EnterpriseSonic {
    pub fn parse(text: &str) -> Result<Self> {
        Stanzas::parse(text, &GRAMMAR).map(Self)
    }

    fn lines(&self, port: &str) -> Lines<'_> {
        self.0.lines_of_port(port, None)
    }

    /// Why the buffers drop this traffic in spite of PFC, or may. All are lossy until one of two
    /// commands and a reboot (sections 2.2.2 and 2.2.4).
    fn lossy_buffers(&self, at: &Classified<'_, u8>) -> Option<Lookup<()>> {
        let globals = self.0.globals();
        let init = globals.set("buffer init").or(globals.set("qos buffer init"));
        let roce = globals.set("roce enable");
        if init.filter(|line| line.has("lossless")).or(roce).is_none() {
            let lookup = Lookup::broken(
                "without `buffer init lossless` or `roce enable`, all buffers are lossy",
            );
            return Some(
                lookup.fix("buffer init lossless, which saves the configuration and reboots"),
            );
        }
        let port = at.traffic.port;
        let or_priority = |map| {
            let lookup = self.look_up(port, map, *at.class, at.priority);
            lookup.and_then(|lookup| lookup.value().copied()).unwrap_or(at.priority)
        };
        let used = [
            ("priority", at.priority),
            ("priority group", or_priority(Map::GROUP)),
            ("queue", or_priority(Map::QUEUE)),
        ];
        let (what, number) = used.into_iter().find(|(_, number)| !LOSSLESS.contains(number))?;
        // Later releases let it choose the priorities, and no source says what becomes of the rest.
        let lookup = match globals.listing("roce enable pfc-priority _", number) {
            Some(line) => {
                Lookup::unknown(format!("{} may give {what} {number} buffers", line.quoted()))
            }
            None => Lookup::broken(format!(
                "{what} {number} has no lossless buffers, which only 3 and 4 get"
            )),
        };
        Some(lookup.fix("move RoCE to priority, priority group and queue 3 or 4"))
    }

    /// `roce enable` binds maps, PFC and ECN of its own to every port (section 2.2.7), which a
    /// release may have changed.
    fn lacks<T>(&self, what: &str) -> Lookup<T> {
        if self.0.globals().set("roce enable").is_some() {
            Lookup::unknown(format!("the port has no `{what}`, which `roce enable` may have added"))
        } else {
            Lookup::broken(format!("the port has no `{what}`"))
        }
    }

    /// Follows `key` through the port's map of this kind, whose lines read "FROM list TO number".
    /// Returns `None` if the port has no such map.
    fn look_up(&self, port: &str, map: Map, key: u8, wanted: u8) -> Option<Lookup<u8>> {
        let Map { kind, from, to } = map;
        let (name, _) = self.lines(port).word(&format!("qos-map {kind} _"))?;
        let head = format!("qos map {kind} {name}");
        let Some(stanza) = self.0.named(&head) else { return Some(Lookup::dangling(head)) };
        let lookup = match stanza.lines().mapped(&format!("{from} .. {to} _"), key) {
            Some((value, line)) => Lookup::number(value, line),
            None => Lookup::broken(format!("`{head}` does not have {key}")),
        };
        Some(lookup.fix_with(format!("{head}; {from} {key} {to} {wanted}")))
    }
}

#[derive(Clone, Copy)]
struct Map {
    kind: &'static str,
    from: &'static str,
    to: &'static str,
}

impl Map {
    const CLASS: Self = Self { kind: "dscp-tc", from: "dscp", to: "traffic-class" };
    const QUEUE: Self = Self { kind: "tc-queue", from: "traffic-class", to: "queue" };
    const GROUP: Self = Self { kind: "tc-pg", from: "traffic-class", to: "priority-group" };
    const PAUSED_GROUP: Self = Self { kind: "pfc-priority-pg", from: "pfc-priority", to: "pg" };
    const PAUSED_QUEUE: Self =
        Self { kind: "pfc-priority-queue", from: "pfc-priority", to: "queue" };

    fn fix(self) -> String {
        format!("interface {PORT}; qos-map {} NAME", self.kind)
    }

    fn unset(self) -> Lookup<u8> {
        Lookup::unknown(format!("the port has no `qos-map {}`", self.kind)).fix_with(self.fix())
    }
}

impl Dialect for EnterpriseSonic {
    type Class = u8;
    const NAME: &str = "Enterprise SONiC";
    const TARGET: &str = "enterprise-sonic";

    fn ports(&self) -> SwitchPorts<'_> {
        self.0.ports()
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<u8> {
        let found =
            self.look_up(traffic.port, Map::CLASS, traffic.dscp.value(), traffic.wanted_priority);
        Ok(found.unwrap_or_else(|| self.lacks("qos-map dscp-tc").fix_with(Map::CLASS.fix())))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let port = traffic.port;
        let wanted = traffic.wanted_priority;
        let grouped =
            self.look_up(port, Map::GROUP, *class, wanted).ok_or_else(|| Map::GROUP.unset())?;
        let Some(&group) = grouped.value() else { return Ok(grouped) };
        let Some(paused) = self.look_up(port, Map::PAUSED_GROUP, wanted, group) else {
            return Ok(grouped);
        };
        Ok(match paused.value() {
            Some(&its) if its == group => Lookup::is(wanted, paused.basis),
            Some(_) if group == wanted => Lookup::broken(paused.basis).fix(paused.fix),
            Some(_) => grouped,
            None => paused,
        })
    }

    fn queue(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        self.look_up(traffic.port, Map::QUEUE, *class, *class).ok_or_else(|| Map::QUEUE.unset())
    }

    fn pfc(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let command = format!("priority-flow-control priority {}", at.priority);
        let lookup = match self
            .lines(at.traffic.port)
            .listing("priority-flow-control priority ..", at.priority)
        {
            Some(line) => Lookup::is((), line),
            None => self.lacks(&command),
        };
        Ok(match self.lossy_buffers(at) {
            Some(lossy) if !matches!(lookup.answer, LookupOutcome::Broken) => lossy,
            _ => lookup.fix_with(format!("interface {PORT}; {command}")),
        })
    }

    fn paused_queue(&self, at: &Classified<'_, u8>) -> Option<Lookup<u8>> {
        self.look_up(at.traffic.port, Map::PAUSED_QUEUE, at.priority, at.queue)
    }

    fn ecn(&self, at: &Classified<'_, u8>) -> LookupResult<Curve> {
        let Some((name, _)) = self.lines(at.traffic.port).mapped("queue _ wred-policy _", at.queue)
        else {
            let command = format!("queue {} wred-policy", at.queue);
            return Ok(self.lacks(&command).fix_with(format!("interface {PORT}; {command} NAME")));
        };
        let head = format!("qos wred-policy {name}");
        let lines = self.0.named(&head).ok_or_else(|| Lookup::dangling(&head))?.lines();
        let marks = lines.set("ecn").is_some_and(|line| line.has("green") || line.has("all"));
        let lookup = match lines.set("green") {
            _ if !marks => Lookup::broken(format!("without `ecn green`, `{head}` drops instead")),
            Some(line) => Lookup::is(line.curve(), line),
            None => Lookup::broken(format!("`{head}` has no thresholds for green")),
        };
        Ok(lookup.fix_with(format!(
            "{head}; green minimum-threshold 256 maximum-threshold 2048 drop-probability 5; ecn green"
        )))
    }

    fn scheduler(&self, at: &Classified<'_, u8>) -> LookupResult<Schedule> {
        let Some((name, _)) = self.lines(at.traffic.port).word("scheduler-policy _") else {
            let lookup = Lookup::unknown("the port has no `scheduler-policy`");
            return Ok(lookup.fix_with(format!("interface {PORT}; scheduler-policy NAME")));
        };
        let head = format!("qos scheduler-policy {name}");
        let policy = self.0.named(&head).ok_or_else(|| Lookup::dangling(&head))?;
        let is_its =
            |block: &Line| block.take("queue _").is_some_and(|[list]| lists(list, at.queue));
        let lines = policy.block(is_its);
        let lookup = match (lines.set("type"), lines.set("weight")) {
            (Some(line), _) if line.has("strict") => Lookup::is(Schedule::Strict, line),
            (_, Some(line)) | (Some(line), None) => {
                Lookup::is(Schedule::Shared(line.number_after("weight")), line)
            }
            (None, None) => Lookup::unknown(format!("`{head}` leaves it out")),
        };
        Ok(lookup.fix_with(format!("{head}; queue {}; type dwrr; weight 50", at.queue)))
    }

    fn watchdog(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let command = "priority-flow-control watchdog on";
        let lookup = match self.lines(at.traffic.port).last(command) {
            Some(line) if line.is_negated => Lookup::broken(line),
            Some(line) => Lookup::is((), line),
            None => Lookup::unknown("no line of the port sets it"),
        };
        Ok(lookup.fix_with(format!("interface {PORT}; {command} detect-time 400")))
    }
}
