//! The boot script: lossless.sh, with the policy filled in.
//!
//! It finds ports by their RDMA device, not by the interface's name, and changes only a link that
//! differs. Every port is tried, and any failure shows in the exit status.

use roce_model::flows::Ets;
use roce_model::host::wanted::{self, OfLink};
use roce_model::host::{Driver, Netdev, Stage};
use roce_model::policy::{Lane, Policy};
use roce_model::text::printable;

use crate::switch::rendering::priorities;

const TEMPLATE: &str = include_str!("lossless.sh");
/// Turns ethtool's "RX: on" into "rx on", and passes over "RX negotiated: on".
const FIND_PAUSE: &str =
    r#"ethtool -a "$1" | sed -n 's/^RX:.*on$/rx on/p; s/^TX:.*on$/tx on/p' | tr '\n' ' '"#;

/// `preamble` runs first.
pub(super) fn script(policy: &Policy, preamble: &str) -> String {
    let mut body = TEMPLATE.to_owned();
    for (name, text) in blanks(policy) {
        if text.is_empty() {
            body = body.replace(&format!("    @{name}@\n"), "");
        }
        body = body.replace(&format!("@{name}@"), &text);
    }
    let lane = |Lane { dscp, priority }| format!("DSCP {dscp} on priority {priority}");
    format!(
        "#!/bin/sh\n\
         # Lossless RoCE: {}. Written by `rocemark render`.\n\
         {preamble}{body}",
        policy.lanes().into_iter().map(lane).collect::<Vec<_>>().join(", ")
    )
}

/// The user's own text comes last, so that nothing in it is taken for a blank.
fn blanks(policy: &Policy) -> Vec<(&'static str, String)> {
    let roce = &policy.roce;
    let data = policy.data_priorities();
    let mut lossless = data.clone();
    lossless.retain(|priority| *priority == roce.priority || policy.is_lossless(*priority));
    let dcqcn = |priority: &u8| {
        ["np", "rp"]
            .map(|end| format!(r#"echo 1 > "$ecn/roce_{end}/enable/{priority}" || status=1"#))
    };
    let mut blanks = vec![
        ("TOS", roce.tos().to_string()),
        ("STARVES", data.iter().map(starves).collect::<Vec<_>>().join(" && return\n    ")),
        ("LOSSLESS", any_of(&lossless)),
        // The CNPs' class is the last of the list.
        ("WITHOUT_CNP", if policy.lanes().len() == 1 { "%% *" } else { "% *" }.into()),
        ("DCQCN", data.iter().flat_map(dcqcn).collect::<Vec<_>>().join("\n    ")),
        ("CNP_DSCP", roce.cnp_dscp.to_string()),
        ("CNP_PRIORITY", roce.cnp_priority.to_string()),
        ("FORCE_CLASS", force_class(policy)),
    ];
    blanks.push(("DRIVERS", drivers(policy)));
    blanks.extend(flow_control(policy.host.pfc));
    let skip = |pattern: &String| format!("case $device in {}) continue ;; esac", glob(pattern));
    let skips: Vec<String> = policy.host.exclude.iter().map(skip).collect();
    blanks.push(("EXCLUDE", skips.join("\n    ")));
    blanks
}

fn starves(priority: &u8) -> String {
    format!(
        r#"[ -n "$later_ets" ] && dcb ets show dev "$1" tc-tsa | grep -q ' {priority}:ets' &&
        dcb ets show dev "$1" tc-bw | grep -q ' {priority}:0'"#
    )
}

/// A pattern for grep.
fn any_of(priorities: &[u8]) -> String {
    let digits: String = priorities.iter().map(u8::to_string).collect();
    if priorities.len() == 1 { digits } else { format!("[{digits}]") }
}

fn force_class(policy: &Policy) -> String {
    if !policy.host.force_class {
        return String::new();
    }
    format!(r#"echo {} > "$base/tc/$number/traffic_class" || status=1"#, policy.roce.tos())
}

/// The arms of a `case` on the driver's name, for those that want something of their own.
fn drivers(policy: &Policy) -> String {
    let usual = variables(&Driver::OTHER, policy);
    let mut arms = Vec::new();
    for driver in Driver::ALL {
        let own = variables(driver, policy);
        if own != usual {
            arms.push(format!("{}*) {own} ;;", driver.names.join("* | ")));
        }
    }
    arms.push(format!("*) {usual} ;;"));
    arms.join("\n        ")
}

/// What a driver's fresh link needs, as the arguments of `dcb`.
fn variables(driver: &Driver, policy: &Policy) -> String {
    let mut classes = Vec::new();
    let mut ets = Vec::new();
    for wanted in wanted::of_link(driver, &Netdev::default(), policy) {
        match wanted {
            OfLink::DscpPriority { dscp, priority } => classes.push(format!("{dscp}:{priority}")),
            OfLink::Shares(shares) => {
                let name = |algorithm| if algorithm == Ets::SHARED { "ets" } else { "strict" };
                ets.push(table("tc-tsa", shares.algorithms.map(name)));
                ets.push(table("tc-bw", shares.bandwidth));
            }
            OfLink::TrafficClasses(of_priority) => ets.push(table("prio-tc", of_priority)),
            _ => {}
        }
    }
    let mut text = format!("classes='{}'", classes.join(" "));
    if !ets.is_empty() {
        let name = if driver.order.contains(&Stage::FirstEts) { "first_ets" } else { "later_ets" };
        text += &format!(" {name}='{}'", ets.join(" "));
    }
    let maps_cnps = classes.len() > policy.lanes().len();
    if driver.cnp_priority.is_some() && !policy.roce.names_cnp_class && maps_cnps {
        text += " keeps_cnp=yes";
    }
    text
}

fn table(name: &str, values: [impl std::fmt::Display; 8]) -> String {
    let entries = values.iter().enumerate().map(|(at, value)| format!(" {at}:{value}"));
    format!("{name}{}", entries.collect::<String>())
}

/// `dcb pfc show` lists all eight priorities (iproute2 6.1, dcb/dcb_pfc.c).
fn flow_control(lossless: u8) -> [(&'static str, String); 3] {
    let state = |priority: u8| if lossless >> priority & 1 != 0 { "on" } else { "off" };
    let shown: Vec<String> = (0..8).map(|at| format!("{at}:{}", state(at))).collect();
    let switches: String = priorities(lossless).map(|at| format!(" {at}:on")).collect();
    // Without PFC to take its place, link pause is left as it is.
    let find_pause = if lossless == 0 { ":" } else { FIND_PAUSE };
    [
        ("PFC_SHOWN", shown.join(" ")),
        ("PFC_SWITCHES", format!("all:off{switches}")),
        ("FIND_PAUSE", find_pause.into()),
    ]
}

/// A pattern in which nothing but `*` and `?` is special.
fn glob(pattern: &str) -> String {
    // Always quoted: bare, "esac" would end the statement.
    let literal = |text: &str| format!("'{}'", printable(text).replace('\'', r"'\''"));
    if pattern.is_empty() {
        return literal("");
    }
    let part = |part: &str| match part.strip_suffix(['*', '?']) {
        Some(text) => literal(text) + &part[text.len()..],
        None => literal(part),
    };
    pattern.split_inclusive(['*', '?']).map(part).collect()
}
