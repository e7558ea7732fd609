//! How rules apply to a queue pair, of which less is known than of a packet.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use roce_common::key::Direction;
use roce_common::packet::ROCE_PORT;
use roce_common::tenant::OfTenant;
use roce_common::verbs::request::Path;
use roce_common::verbs::ruling::{PortRules, Ruling, rule_on};
use roce_common::verdict::{Ruleset, Sender, has_rule};
use serde::{Deserialize, Serialize};

use super::compile::{Entry, dscp_bits};
use super::{Cgroup, Compiled, Dscp, Mode, Policy, Rule, matches_any};
use crate::host::{QueuePair, Tenant, cgroup_names};

/// `IB_ROCE_UDP_ENCAP_VALID_PORT_MIN` (Linux 6.12, include/rdma/ib_verbs.h).
const FIRST_SOURCE_PORT: u16 = 0xc000;

/// What a rule's `interface` can call an RDMA port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortNames {
    /// Its device, its interface and the members of that.
    pub own: Vec<String>,
    /// Those that are stacked on it, such as VLANs. Some of its queue pairs may use one.
    pub upper: Vec<String>,
}

/// Whether a condition holds, as far as that is known. The least of several counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    Never,
    Maybe,
    Always,
}

impl Holds {
    pub(super) fn when(condition: bool) -> Self {
        if condition { Self::Always } else { Self::Never }
    }

    fn of_source_port(range: &RangeInclusive<u16>) -> Self {
        if *range.end() < FIRST_SOURCE_PORT {
            Self::Never
        } else if range.contains(&FIRST_SOURCE_PORT) && range.contains(&u16::MAX) {
            Self::Always
        } else {
            Self::Maybe
        }
    }

    fn of_interface(patterns: &[String], names: Option<&PortNames>) -> Self {
        let has_match = |names: &[String]| names.iter().any(|name| matches_any(patterns, name));
        match names {
            _ if patterns.is_empty() => Self::Always,
            Some(names) if has_match(&names.own) => Self::Always,
            Some(names) if !has_match(&names.upper) => Self::Never,
            _ => Self::Maybe,
        }
    }
}

impl Rule {
    /// Whether its protocols and ports leave any RoCE for it, with or without the verbs kprobe.
    pub fn can_match_roce(&self) -> bool {
        let as_source = |range: &_| Holds::of_source_port(range) != Holds::Never;
        let as_destination = |range: &RangeInclusive<u16>| range.contains(&ROCE_PORT);
        let as_either = |range: &_| as_source(range) || as_destination(range);
        self.has_queue_pairs(true)
            && (self.src_port.is_empty() || self.src_port.iter().any(as_source))
            && (self.dst_port.is_empty() || self.dst_port.iter().any(as_destination))
            && (self.port.is_empty() || self.port.iter().any(as_either))
    }
}

impl Entry<'_> {
    /// All its conditions but destination, cgroup and tenant.
    fn holds_on(&self, names: Option<&PortNames>, has_verbs_probe: bool) -> Holds {
        let rule = self.rule;
        let [src_port, dst_port, either_port] = &self.ports;
        // A request names its source by an index into a table that changes with any address.
        let asks_for_source = !rule.src.is_empty() || !rule.vlan.is_empty();
        let conditions = [
            Holds::when(rule.has_queue_pairs(has_verbs_probe)),
            Holds::when(rule.direction != Some(Direction::Ingress)),
            Holds::when(dst_port.contains(&ROCE_PORT)),
            Holds::of_source_port(src_port),
            Holds::of_source_port(either_port).max(Holds::when(either_port.contains(&ROCE_PORT))),
            Holds::of_interface(&rule.interface, names),
            if asks_for_source { Holds::Maybe } else { Holds::Always },
        ];
        conditions.into_iter().fold(Holds::Always, Holds::min)
    }
}

impl<'a> Compiled<'a> {
    /// What the verbs kprobe goes by.
    pub fn rules_of_port(&self, names: &PortNames) -> PortRules {
        self.rules_for(Some(names), true)
    }

    fn rules_for(&self, names: Option<&PortNames>, has_verbs_probe: bool) -> PortRules {
        let allowed = dscp_bits(self.policy.roce.kept_by_queue_pairs());
        let mut rules = PortRules { allowed, ..PortRules::default() };
        for (at, entry) in self.entries.iter().enumerate() {
            let holds = entry.holds_on(names, has_verbs_probe);
            rules.possible[at / 64] |= u64::from(holds != Holds::Never) << (at % 64);
            rules.doubtful[at / 64] |= u64::from(holds == Holds::Maybe) << (at % 64);
        }
        rules
    }

    /// The rules of which no request to this port can tell whether they match.
    pub fn doubtful_on(&self, names: &PortNames) -> impl Iterator<Item = &'a Rule> {
        let doubtful = self
            .entries
            .iter()
            .filter(move |entry| entry.holds_on(Some(names), true) == Holds::Maybe);
        doubtful.map(|entry| entry.rule)
    }
}

/// What a policy says of a queue pair's class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    AsItIs,
    Another(Dscp),
    /// A rule may apply that asks for more than is known.
    Unknown,
}

/// Judges queue pairs that exist, with the code that judges those that connect.
pub struct ClassJudge<'a> {
    compiled: Compiled<'a>,
    rules: Box<Ruleset>,
    /// Each stands in the rules by its position here, as its level, and one more as its id.
    cgroups: Vec<&'a str>,
}

impl<'a> ClassJudge<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let cgroups: Vec<&str> = policy.rules.iter().filter_map(Rule::anchor).collect();
        let compiled = Compiled::new(policy, |path| {
            let level = cgroups.iter().position(|known| *known == path)? as u32;
            Some(Cgroup { id: u64::from(level) + 1, level })
        });
        let rules = Box::<Ruleset>::default();
        compiled.write(Mode::Observe, &rules);
        Self { compiled, rules, cgroups }
    }

    pub fn wanted(&self, qp: &QueuePair) -> Wanted {
        match self.ruling(qp).map(|ruling| ruling.wanted_dscp) {
            Some(Some(dscp)) => Wanted::Another(Dscp::from_bits(dscp)),
            Some(None) => Wanted::AsItIs,
            None => Wanted::Unknown,
        }
    }

    /// The rule that matches it, if it has the class that this rule gives.
    pub fn rule_of(&self, qp: &QueuePair) -> Option<&'a Rule> {
        let ruling = self.ruling(qp).filter(|ruling| ruling.wanted_dscp.is_none())?;
        Some(self.compiled.entries[ruling.rule?].rule)
    }

    fn ruling(&self, qp: &QueuePair) -> Option<Ruling> {
        let was_probed = qp.is_rewritten().is_some();
        let port = self.compiled.rules_for(qp.port_names.as_deref(), was_probed);
        let cgroup = qp.owner.cgroup.as_deref();
        let tenant = match (&qp.owner.tenant, cgroup) {
            (Tenant::Unknown, Some(path)) => &Tenant::of_cgroup(path),
            // The kernel's own queue pairs are no job's.
            (Tenant::Unknown, None) if qp.owner.is_kernel() => &Tenant::Nobody,
            (tenant, _) => tenant,
        };
        let tenant = self.compiled.rules_of_tenant(cgroup, tenant);
        let asks_too_much = |(at, entry): (usize, &Entry<'_>)| {
            let lacks_peer = qp.peer.is_none() && !entry.rule.dst.is_empty();
            let lacks_cgroup = cgroup.is_none() && entry.rule.cgroup.is_some();
            has_rule(&port.possible, at)
                && has_rule(&tenant.possible, at)
                && (lacks_peer || lacks_cgroup)
        };
        if self.compiled.entries.iter().enumerate().any(asks_too_much) {
            return None;
        }
        let path = Path { peer_gid: gid_of(qp.peer), tos: qp.tos()?.0, ..Path::default() };
        let process = Process { judge: self, cgroup: cgroup.unwrap_or("") };
        rule_on(&self.rules, &port, &path, &OfTenant(&process, &tenant)).ok()
    }
}

fn gid_of(peer: Option<IpAddr>) -> [u64; 2] {
    let address = match peer {
        Some(IpAddr::V4(address)) => address.to_ipv6_mapped(),
        Some(IpAddr::V6(address)) => address,
        None => Ipv6Addr::UNSPECIFIED,
    };
    let bytes = u128::from_le_bytes(address.octets());
    [bytes as u64, (bytes >> 64) as u64]
}

struct Process<'a> {
    judge: &'a ClassJudge<'a>,
    cgroup: &'a str,
}

impl Sender for Process<'_> {
    fn cgroup_at(&self, level: u32) -> u64 {
        let mut own = cgroup_names(self.cgroup);
        let mut named = cgroup_names(self.judge.cgroups[level as usize]);
        if named.all(|name| own.next() == Some(name)) { u64::from(level) + 1 } else { 0 }
    }
}
