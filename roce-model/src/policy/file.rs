//! Reads the policy file.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::{Error, Result, anyhow};
use ipnet::IpNet;
use roce_common::key::Direction;
use roce_common::packet::Class;
use roce_common::tenant::MAX_DEPTH;
use roce_common::verdict::MAX_RULES;
use toml::de::DeTable;

use super::section::{Fault, Parsed, Section, Value};
use super::{
    Dscp, Host, Lane, Mode, Policy, Roce, Rule, Shape, TenantKeys, Thresholds, Trust, is_pattern,
};
use crate::host::cgroup_names;
use crate::text;

const HOST_KEYS: [&str; 11] = [
    "rails",
    "speed_gbps",
    "firmware",
    "trust",
    "pfc",
    "mtu",
    "cable_length",
    "tcp_ecn",
    "force_class",
    "exclude",
    "takes_tos",
];
const RULE_KEYS: [&str; 18] = [
    "name",
    "protocol",
    "src",
    "dst",
    "port",
    "src_port",
    "dst_port",
    "vlan",
    "interface",
    "direction",
    "cgroup",
    "partition",
    "qos",
    "account",
    "namespace",
    "label",
    "dscp",
    "ect",
];

impl Policy {
    /// `origin` names the text in errors.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| Fault {
            span: error.span().unwrap_or_default(),
            message: format!("not valid TOML: {}", error.message()),
        });
        let policy = table.and_then(|table| policy(table.get_ref()));
        let policy = policy.map_err(|fault| explain(&fault, text, origin))?;
        Ok(Self { text: text.into(), ..policy })
    }
}

fn explain(fault: &Fault, text: &str, origin: &str) -> Error {
    let before = text.get(..fault.span.start).unwrap_or(text);
    let number = before.matches('\n').count() + 1;
    let line: String = text.lines().nth(number - 1).unwrap_or_default().chars().take(100).collect();
    let message = text::printable(&fault.message);
    let line = text::printable(line.trim());
    anyhow!("{origin}:{number}: {message}\n  line {number}: {line}")
}

fn policy(table: &DeTable<'_>) -> Parsed<Policy> {
    let top = Section::new(
        table,
        "at the top",
        &["mode", "roce", "rule", "host", "thresholds", "switch_metrics"],
    )?;
    let modes = Mode::ALL.map(|mode| (mode.name(), mode));
    let roce = top.optional("roce", roce)?.unwrap_or_default();
    let mut rules = Vec::new();
    let mut combinations = 0usize;
    for value in top.get("rule").map(Value::items).unwrap_or_default() {
        let rule = rule(value, rules.len() + 1)?;
        combinations = combinations.saturating_add(rule.combinations());
        if combinations > MAX_RULES {
            return value.fault(format!(
                "more than {MAX_RULES} rules, counting each combination of listed values: merge \
                 some with wider prefixes or port ranges"
            ));
        }
        rules.push(rule);
    }
    let policy = Policy {
        mode: top.optional("mode", |value| value.choice(&modes))?.unwrap_or_default(),
        host: host(top.get("host"), &roce)?,
        thresholds: top.optional("thresholds", Thresholds::parse)?.unwrap_or_default(),
        switch_metrics: top.list("switch_metrics", super::SwitchMetrics::parse)?,
        roce,
        rules,
        text: String::new(),
        path: None,
    };
    match (top.get("host"), policy.rule_parting_tenants()) {
        (Some(host), Some(rule)) if policy.host.force_class => host.fault(format!(
            "force_class puts all jobs in one class, and the rule {:?} does not: remove one, or \
             give the rule protocol = \"tcp\"",
            rule.name
        )),
        _ => Ok(policy),
    }
}

fn priority(value: Value<'_>) -> Parsed<u8> {
    value.integer(0..=7)
}

fn roce(value: Value<'_>) -> Parsed<Roce> {
    let keys = ["dscp", "allow", "priority", "cnp_dscp", "cnp_priority", "ect", "remark_others"];
    let section = value.section("[roce]", &keys)?;
    let default = Roce::default();
    let dscp = section.optional("dscp", Value::dscp)?.unwrap_or(default.dscp);
    let cnp_dscp = section.optional("cnp_dscp", Value::dscp)?.unwrap_or(default.cnp_dscp);
    let elsewhere = |value: Value<'_>| match value.dscp()? {
        same if same == dscp => value.fault("this is RoCE's own class: choose another, such as 0"),
        other => Ok(other),
    };
    let allowed = section.list("allow", |value| allowed(value, dscp))?;
    let named = |&(dscp, priority): &(Dscp, Option<u8>)| Some(Lane { dscp, priority: priority? });
    Ok(Roce {
        dscp,
        allow: allowed.iter().map(|(dscp, _)| *dscp).collect(),
        named_lanes: allowed.iter().filter_map(named).collect(),
        priority: section.optional("priority", priority)?.unwrap_or(dscp.lossless_priority()),
        cnp_dscp,
        cnp_priority: section
            .optional("cnp_priority", priority)?
            .unwrap_or(cnp_dscp.default_priority()),
        names_cnp_class: section.get("cnp_dscp").or(section.get("cnp_priority")).is_some(),
        ect: section.optional("ect", Value::boolean)?.unwrap_or_default(),
        remark_others: section.optional("remark_others", elsewhere)?,
        is_of_rule: false,
    })
}

/// A class, or a table with a class and its priority.
fn allowed(value: Value<'_>, own: Dscp) -> Parsed<(Dscp, Option<u8>)> {
    if !value.is_table() {
        return Ok((value.dscp()?, None));
    }
    let section = value.section("`allow`", &["dscp", "priority"])?;
    match section.optional("dscp", Value::dscp)? {
        None => value.fault("this has no `dscp`: write it as { dscp = 46, priority = 5 }"),
        Some(dscp) if dscp == own => {
            value.fault("this is RoCE's own class: set priority in [roce]")
        }
        Some(dscp) => Ok((dscp, section.optional("priority", priority)?)),
    }
}

fn host(value: Option<Value<'_>>, roce: &Roce) -> Parsed<Host> {
    let mut host = Host { pfc: 1 << roce.priority, ..Host::default() };
    let Some(value) = value else { return Ok(host) };
    let section = value.section("[host]", &HOST_KEYS)?;
    host.shape = Shape::parse(&section)?;
    host.names_tcp_ecn = section.get("tcp_ecn").is_some();
    let trusts = [Trust::Dscp, Trust::Pcp].map(|trust| (trust.name(), trust));
    section.set("trust", &mut host.trust, |value| value.choice(&trusts))?;
    if let Some(list) = section.get("pfc") {
        host.pfc = section.list("pfc", priority)?.iter().fold(0, |bitmap, bit| bitmap | 1 << bit);
        if host.pfc != 0 && host.pfc >> roce.priority & 1 == 0 {
            return list.fault(format!(
                "this leaves out RoCE's priority, {}: add it, change priority in [roce], or \
                 write [] for a lossy fabric",
                roce.priority
            ));
        }
    }
    host.mtu = section.optional("mtu", |value| value.integer(576..=65535))?;
    host.cable_length = section.optional("cable_length", |value| value.integer(1..=1000))?;
    section.set("tcp_ecn", &mut host.tcp_ecn, |value| value.integer(0..=5))?;
    section.set("force_class", &mut host.force_class, Value::boolean)?;
    host.exclude = section.list("exclude", Value::string)?;
    host.takes_tos = section.list("takes_tos", Value::string)?;
    Ok(host)
}

fn rule(value: Value<'_>, number: usize) -> Parsed<Rule> {
    let section = value.section("[[rule]]", &RULE_KEYS)?;
    if let Some(empty) =
        RULE_KEYS.iter().filter_map(|key| section.get(key)).find(|list| list.items().is_empty())
    {
        return empty.fault("an empty list matches nothing: remove the key or the rule");
    }
    let Some(dscp) = section.get("dscp") else {
        return value.fault(
            "this rule has no `dscp`: give a class, or \"keep\" to leave its traffic alone",
        );
    };
    let is_keep = dscp.as_str().is_some_and(|word| word.eq_ignore_ascii_case("keep"));
    let protocols = [("roce", Class::Roce), ("cnp", Class::Cnp), ("tcp", Class::Tcp)];
    let directions = [Direction::Ingress, Direction::Egress].map(|way| (way.name(), way));
    let mut rule = Rule {
        name: section.optional("name", Value::string)?.unwrap_or_else(|| format!("rule {number}")),
        classes: section.list("protocol", |value| value.choice(&protocols))?,
        names_protocol: section.get("protocol").is_some(),
        src: section.list("src", prefix)?,
        dst: section.list("dst", prefix)?,
        port: section.list("port", ports)?,
        src_port: section.list("src_port", ports)?,
        dst_port: section.list("dst_port", ports)?,
        vlan: section.list("vlan", |value| value.integer(0..=4095))?,
        interface: section.list("interface", Value::string)?,
        direction: section.optional("direction", |value| value.choice(&directions))?,
        cgroup: section.optional("cgroup", cgroup)?,
        tenant: TenantKeys::parse(&section)?,
        dscp: if is_keep { None } else { Some(dscp.dscp()?) },
        ect: section.optional("ect", Value::boolean)?.unwrap_or_default(),
    };
    if rule.classes.is_empty() {
        // CNPs are only ever touched by a rule that names them.
        let is_by_cgroup = rule.cgroup.is_some() && rule.tenant.scheduler().is_none();
        rule.classes = if is_by_cgroup { vec![Class::Tcp] } else { vec![Class::Roce, Class::Tcp] };
    }
    match contradiction(&rule) {
        Some((key, message)) => section.get(key).unwrap_or(value).fault(message),
        None => Ok(rule),
    }
}

/// The key at fault in a rule that could never do what it says, and why.
fn contradiction(rule: &Rule) -> Option<(&'static str, &'static str)> {
    let is_v4 = |net: &IpNet| net.addr().is_ipv4();
    let share_a_family = [true, false].iter().any(|&v4| {
        [&rule.src, &rule.dst]
            .iter()
            .all(|nets| nets.is_empty() || nets.iter().any(|net| is_v4(net) == v4))
    });
    if !share_a_family {
        Some(("dst", "`src` and `dst` are of different IP versions, so nothing can match"))
    } else if rule.tenant.asks_slurm() && rule.tenant.asks_kubernetes() {
        Some(("namespace", "a job is Slurm's or a pod, never both: write a rule for each"))
    } else if rule.anchor().is_some() && rule.classes.contains(&Class::Cnp) {
        Some(("cgroup", "a NIC sends CNPs by itself, from no cgroup: leave out \"cnp\""))
    } else if rule.anchor().is_some() && rule.direction == Some(Direction::Ingress) {
        Some(("cgroup", "a packet's cgroup is only known on its way out: remove `direction`"))
    } else if rule.ect && rule.classes.contains(&Class::Tcp) {
        Some((
            "ect",
            "TCP sets ECT itself once it has agreed to react to marks: set protocol = \"roce\"",
        ))
    } else {
        None
    }
}

fn cgroup(value: Value<'_>) -> Parsed<String> {
    let path = value.string()?;
    if !is_pattern(&path) {
        Ok(path)
    } else if path.contains("**") {
        value
            .fault("`**` is not known: write one `*` for each level. All below a match matches too")
    } else if cgroup_names(&path).any(|name| name == "..") {
        value.fault("this has `..` in it: give the path from the root")
    } else if cgroup_names(&path).count() > MAX_DEPTH as usize {
        value.fault(format!("a pattern can have {MAX_DEPTH} levels: name a cgroup further up"))
    } else {
        Ok(path)
    }
}

fn prefix(value: Value<'_>) -> Parsed<IpNet> {
    let text = value.as_str().unwrap_or_default().trim();
    let net = text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from));
    net.map_or_else(
        || value.fault("expected an address or a prefix, such as \"10.0.0.0/8\" or \"fd00::/64\""),
        |net| Ok(net.trunc()),
    )
}

fn ports(value: Value<'_>) -> Parsed<RangeInclusive<u16>> {
    let single =
        value.as_integer().and_then(|port| u16::try_from(port).ok()).map(|port| port..=port);
    let range = || {
        let (first, last) = value.as_str()?.split_once('-')?;
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
    };
    single.or_else(range).filter(|range| !range.is_empty()).map_or_else(
        || value.fault("expected a port from 0 to 65535, or a range such as \"5000-5100\""),
        Ok,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Policy::parse(text, "p.toml").unwrap_err().to_string()
    }

    #[test]
    fn an_empty_file_is_the_default() {
        assert_eq!(Policy::parse("", "p.toml").unwrap(), Policy::default());
    }

    #[test]
    fn letter_case_does_not_matter() {
        let text =
            "MODE = 'Rewrite'\n[RoCE]\nDSCP = 'cs4'\n[[Rule]]\nProtocol = 'TCP'\ndscp = 'KEEP'";
        let policy = Policy::parse(text, "p.toml").unwrap();
        assert_eq!((policy.mode, policy.roce.dscp), (Mode::Rewrite, Dscp::from_bits(32)));
        assert_eq!((policy.roce.priority, policy.host.pfc), (4, 1 << 4));
        assert_eq!((&policy.rules[0].classes[..], policy.rules[0].dscp), (&[Class::Tcp][..], None));
    }

    #[test]
    fn errors_name_file_line_and_fix() {
        for (text, expected) in [
            (
                "[roce]\n\ndscp = 106",
                "p.toml:3: 106 is not a DSCP (0 to 63): it is the ToS byte of DSCP 26",
            ),
            ("[roce]\ndcsp = 26", "p.toml:2: unknown key `dcsp` in [roce]: did you mean `dscp`?"),
            ("[host]\npfc = [4]", "p.toml:2: this leaves out RoCE's priority, 3"),
            ("[roce]\nallow = [{ priority = 4 }]", "p.toml:2: this has no `dscp`"),
            ("[roce]\nallow = [{ dscp = 26, priority = 4 }]", "p.toml:2: this is RoCE's own"),
            ("[[rule]]\nport = 1", "p.toml:1: this rule has no `dscp`"),
            ("[[rule]]\ndscp = 1\nport = '9-2'", "p.toml:3: expected a port"),
            ("[[rule]]\ndscp = 1\nsrc = '10.0.0.1'\ndst = '::1'", "p.toml:4: `src` and `dst`"),
            ("[[rule]]\ndscp = 1\nprotocol = 'cnp'\ncgroup = 'a'", "p.toml:4: a NIC sends"),
            ("[[rule]]\ndscp = 1\nvlan = []", "p.toml:3: an empty list"),
            ("[roce]\ndscp = 1\nDSCP = 2", "given twice"),
            ("[host]\nrails = -1", "p.toml:2: expected a number from 0 to 256"),
            ("[host]\nrails = 'mlx5_*'", "p.toml:2: expected the number of rails, or a list"),
            ("[host]\nrails = ['a', 'a']", "p.toml:2: a is listed twice"),
            ("[host]\nfirmware = []", "p.toml:2: no node has what an empty list"),
            ("[host]\nspeed_gbps = 400000", "p.toml:2: expected a number of Gb/s"),
            ("[roce\n", "p.toml:1: not valid TOML"),
            ("[roce]\n\"\\u001b[2J\" = 1", "unknown key `\\u{1b}[2J`"),
        ] {
            assert!(error(text).contains(expected), "{text}: {}", error(text));
        }
    }

    #[test]
    fn size_and_nesting_are_limited() {
        assert!(Policy::parse(&"[[rule]]\ndscp = 1\n".repeat(MAX_RULES), "p").is_ok());
        assert!(
            error(&"[[rule]]\ndscp = 1\n".repeat(MAX_RULES + 1)).contains("more than 256 rules")
        );
        assert!(error(&format!("a = {}", "[".repeat(100_000))).contains("not valid TOML"));
    }
}
