//! Knows the files of switches that are not read. Several share commands with those that are.

use std::sync::LazyLock;

use regex::Regex;

/// The starts of lines that none of our dialects has. The first system with such a line is named.
const SIGNS: [(&str, &str); 13] = [
    (
        "Nokia SR Linux or EDA",
        r#"set / |/? ?interface ethernet-\d+/\d|network-instance \S+ \{|(- )?apiVersion: \S*nokia\.com|dscp-policy \S+ \{|[{ ]*"srl_nokia"#,
    ),
    ("Nokia SR OS", r"# TiMOS-|/configure "),
    (
        "MikroTik RouterOS",
        r"/(interface|ip|routing|system)[ /](ethernet|bridge|bonding|vlan|address|route|bgp|identity)(?-u:\b)|# .* by RouterOS",
    ),
    (
        "H3C Comware",
        r"priority-flow-control no-drop dot1p |port link-mode |qos map-table |qos wred (queue|apply) |version \d\.\d+\.\d+, (Release|Feature|ESS) ",
    ),
    (
        "Huawei VRP",
        r"!Software Version V\d00R|dcb pfc(?-u:\b)|interface \d+GE\d|trust upstream |diffserv domain ",
    ),
    ("H3C Comware or Huawei VRP", r"sysname \S+\s*$|port link-type "),
    (
        "Aruba CX",
        r"!Version (ArubaOS|AOS)-CX|qos (queue|schedule)-profile |apply qos |flow-control priority |qos (dscp|cos)-map \d+ local-priority ",
    ),
    (
        "NVIDIA Onyx",
        r"dcb priority-flow-control |interface ethernet \S+ (qos|traffic-class|dcb) |## (Running|Active saved) database|roce (semi-)?loss(less|y)\s*$|qos trust (L2|L3|both)\s*$",
    ),
    ("Dell OS9", r"dcb-map |service-class dynamic "),
    ("Extreme EXOS", r"(create|configure) qosprofile |# Module \S+ configuration"),
    (
        "Pica8 PicOS",
        r"set class-of-service (pfc-profile|interface) |set interface (gigabit|aggregate)-ethernet ",
    ),
    ("Cisco IOS XR", r"!! IOS XR "),
    ("Cisco IOS, or one like it", r"mls qos(?-u:\b)"),
];
/// "<leaf1>", "[leaf1-HundredGigE1/0/1]" or "[admin@leaf1] >".
const PROMPT: &str = r"(<[[:word:].-]+>|\[[[:word:]@~*/:.-]+\] ?>?)?";

fn line_starts(signs: &str) -> Regex {
    Regex::new(&format!(r"(?m)^[ \t]*{PROMPT}[ \t]*({signs})")).expect("a valid expression")
}

static ANY_SIGN: LazyLock<Regex> =
    LazyLock::new(|| line_starts(&SIGNS.map(|(_, signs)| signs).join("|")));
/// Such as "HundredGigE1/0/1", "TFGigabitEthernet 0/1" or "1/1/1".
static PORT: LazyLock<Regex> =
    LazyLock::new(|| line_starts(r"interface ([\w-]*Gig[\w-]* ?\d|\d+/\d)"));

/// The name of the system whose file this is.
pub fn system(text: &str) -> Option<&'static str> {
    // Most files have no sign, and one pass shows that.
    let rest = &text[ANY_SIGN.find(text)?.start()..];
    SIGNS.into_iter().find(|(_, signs)| line_starts(signs).is_match(rest)).map(|(name, _)| name)
}

/// The start of a line that opens a port of a kind that none of our dialects has.
pub fn port(text: &str) -> Option<&str> {
    let line = text[PORT.find(text)?.start()..].lines().next()?.trim();
    Some(&line[..line.floor_char_boundary(60)])
}
