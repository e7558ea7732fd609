//! Turns a policy into the rules that the kernel and `read` evaluate.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use roce_common::key::{Addresses, Direction, Scope};
use roce_common::packet::Class;
use roce_common::verdict::{self, RuleMask, Ruleset, Target};
use serde::{Deserialize, Serialize};

use super::{Dscp, Mode, Policy, Rule, matches_any};

const ANY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

/// A cgroup as the kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    pub id: u64,
    /// Its depth below the root.
    pub level: u32,
}

/// A policy with its lists multiplied out, in the order of evaluation.
pub struct Compiled<'a> {
    pub(super) policy: &'a Policy,
    pub(super) entries: Vec<Entry<'a>>,
    has_verbs_probe: bool,
}

pub(super) struct Entry<'a> {
    pub rule: &'a Rule,
    value: (Addresses, Scope),
    mask: (Addresses, Scope),
    /// Source, destination and either.
    pub ports: [RangeInclusive<u16>; 3],
    cgroup: Option<Cgroup>,
}

impl Rule {
    /// A rule by cgroup that names no protocol is for TCP alone, unless the verbs kprobe is there.
    pub(super) fn has_queue_pairs(&self, has_verbs_probe: bool) -> bool {
        self.classes.contains(&Class::Roce) || (has_verbs_probe && !self.names_protocol)
    }

    /// How many of the kernel's rules this one takes at most.
    pub(super) fn combinations(&self) -> usize {
        let lists = [self.src.len(), self.dst.len(), self.vlan.len()];
        let ports = [&self.src_port, &self.dst_port, &self.port].map(Vec::len);
        lists.into_iter().chain(ports).fold(1, |product, len| product.saturating_mul(len.max(1)))
    }
}

impl<'a> Compiled<'a> {
    /// A rule whose [anchor](Rule::anchor) is not found matches nothing.
    pub fn new(policy: &'a Policy, find_cgroup: impl Fn(&str) -> Option<Cgroup>) -> Self {
        let mut entries = Vec::new();
        for rule in &policy.rules {
            let cgroup = rule.anchor().and_then(&find_cgroup);
            if rule.anchor().is_some() && cgroup.is_none() {
                continue;
            }
            for ((src, dst), vlan) in
                product(product(each(&rule.src), each(&rule.dst)), each(&rule.vlan))
            {
                let Some([value, mask]) = pattern(rule, src, dst, vlan) else { continue };
                let ports =
                    product(product(each(&rule.src_port), each(&rule.dst_port)), each(&rule.port));
                entries.extend(ports.into_iter().map(|((src, dst), either)| {
                    let ports = [src, dst, either].map(|range| range.unwrap_or(ANY_PORT));
                    Entry { rule, value, mask, ports, cgroup }
                }));
            }
        }
        Self { policy, entries, has_verbs_probe: false }
    }

    pub fn with_verbs_probe(self, has_verbs_probe: bool) -> Self {
        Self { has_verbs_probe, ..self }
    }

    /// A RoCE packet shows no cgroup, so it may be in any class that a rule gives to one. And what
    /// the verbs kprobe leaves to a queue pair, the datapath leaves to its packets.
    fn allowed_for_packets(&self) -> u64 {
        let is_for_jobs =
            |rule: &&Rule| rule.anchor().is_some() && rule.has_queue_pairs(self.has_verbs_probe);
        let of_jobs = self.policy.rules.iter().filter(is_for_jobs).filter_map(|rule| rule.dscp);
        let roce = &self.policy.roce;
        let kept = if self.has_verbs_probe { dscp_bits(roce.kept_by_queue_pairs()) } else { 0 };
        dscp_bits(of_jobs.chain(roce.allow.iter().copied())) | kept
    }

    pub fn write(&self, mode: Mode, ruleset: &Ruleset) {
        let roce = &self.policy.roce;
        let mode = match mode {
            Mode::Observe => verdict::Mode::Observe,
            Mode::Fill => verdict::Mode::Fill,
            Mode::Rewrite => verdict::Mode::Rewrite,
            Mode::Drop => verdict::Mode::Drop,
        };
        ruleset.mode.set(mode as u32);
        ruleset.roce.set(target(Some(roce.dscp), roce.ect));
        ruleset.roce_allowed.set(self.allowed_for_packets());
        ruleset.intruders.set(target(roce.remark_others, false));
        ruleset.rule_count.set(self.entries.len() as u32);
        for (entry, rule) in self.entries.iter().zip(&ruleset.rules) {
            rule.set_pattern(entry.value, entry.mask);
            rule.classes
                .set(entry.rule.classes.iter().fold(0, |bits, &class| bits | 1 << class as u8));
            let ports = [&rule.src_ports, &rule.dst_ports, &rule.either_port];
            for (ports, range) in ports.into_iter().zip(&entry.ports) {
                ports.set(*range.start(), *range.end());
            }
            rule.cgroup_id.set(entry.cgroup.map_or(0, |cgroup| cgroup.id));
            rule.cgroup_level.set(entry.cgroup.map_or(0, |cgroup| cgroup.level));
            rule.target.set(target(entry.rule.dscp, entry.rule.ect));
        }
    }

    /// The rules that apply on an interface, or on one without a name.
    pub fn rules_on(&self, interface: Option<&str>) -> RuleMask {
        self.mask(|rule| {
            let patterns = &rule.interface;
            patterns.is_empty() || interface.is_some_and(|name| matches_any(patterns, name))
        })
    }

    /// The source port is no part of a RoCE flow's key, so verdicts must then be cached by it too.
    pub fn uses_roce_src_port(&self) -> bool {
        self.entries.iter().any(|entry| {
            let [src, _, either] = &entry.ports;
            entry.rule.classes != [Class::Tcp] && (*src != ANY_PORT || *either != ANY_PORT)
        })
    }

    pub fn uses_cgroups(&self) -> bool {
        self.entries.iter().any(|entry| entry.cgroup.is_some())
    }
}

pub(super) fn dscp_bits(classes: impl Iterator<Item = Dscp>) -> u64 {
    classes.fold(0, |bits, dscp| bits | 1 << dscp.value())
}

fn target(dscp: Option<Dscp>, ect: bool) -> u32 {
    Target::new(dscp.map(Dscp::value), ect).0
}

/// Each value of a list, or one `None` for an empty list.
fn each<T: Clone>(list: &[T]) -> Vec<Option<T>> {
    if list.is_empty() { vec![None] } else { list.iter().cloned().map(Some).collect() }
}

fn product<A: Clone, B: Clone>(left: Vec<A>, right: Vec<B>) -> Vec<(A, B)> {
    left.iter().flat_map(|a| right.iter().map(move |b| (a.clone(), b.clone()))).collect()
}

/// The value and mask that a key must match. `None` for addresses of different versions.
fn pattern(
    rule: &Rule,
    src: Option<IpNet>,
    dst: Option<IpNet>,
    vlan: Option<u16>,
) -> Option<[(Addresses, Scope); 2]> {
    let any = match src.or(dst) {
        Some(IpNet::V6(_)) => IpNet::new(Ipv6Addr::UNSPECIFIED.into(), 0),
        _ => IpNet::new(Ipv4Addr::UNSPECIFIED.into(), 0),
    };
    let any = any.ok()?;
    let (addresses, netmasks, version) = match (src.unwrap_or(any), dst.unwrap_or(any)) {
        (IpNet::V4(s), IpNet::V4(d)) => {
            (Addresses::v4(s.addr(), d.addr()), Addresses::v4(s.netmask(), d.netmask()), 0)
        }
        (IpNet::V6(s), IpNet::V6(d)) => (
            Addresses::v6(s.addr(), d.addr()),
            Addresses::v6(s.netmask(), d.netmask()),
            Scope::IPV6,
        ),
        _ => return None,
    };
    let direction = Scope::of(rule.direction.or(rule.anchor().map(|_| Direction::Egress)));
    let mut value = Scope(direction.0 | version);
    let mut mask = Scope(direction.0 | if src.or(dst).is_some() { Scope::IPV6 } else { 0 });
    if let Some(vlan) = vlan {
        value = value.with_vlan(vlan);
        mask.0 |= Scope::VLAN;
    }
    Some([(addresses, value), (netmasks, mask)])
}
