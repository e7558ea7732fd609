//! The boot script: lossless.sh, with the policy filled in.
//!
//! It finds ports by their RDMA device, not by the interface's name, and changes only a link that
//! differs. Every port is tried, and any failure shows in the exit status.

use roce_model::policy::{Policy, Trust};
use roce_model::text::printable;

use super::priorities;
use crate::enforce::apply::classes_of;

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
    format!(
        "#!/bin/sh\n\
         # Lossless RoCE: DSCP {} on priority {}. Written by `rocemark render`.\n\
         {preamble}{body}",
        policy.roce.dscp, policy.roce.priority
    )
}

/// The user's own text comes last, so that nothing in it is taken for a blank.
fn blanks(policy: &Policy) -> Vec<(&'static str, String)> {
    let roce = &policy.roce;
    let mut blanks = vec![
        ("TOS", roce.tos().to_string()),
        ("PRIORITY", roce.priority.to_string()),
        ("CNP_DSCP", roce.cnp_dscp.to_string()),
        ("CNP_PRIORITY", roce.cnp_priority.to_string()),
        ("FORCE_CLASS", force_class(policy)),
    ];
    blanks.extend(classes(policy));
    blanks.extend(flow_control(policy.host.pfc));
    let skip = |pattern: &String| format!("case $device in {}) continue ;; esac", glob(pattern));
    let skips: Vec<String> = policy.host.exclude.iter().map(skip).collect();
    blanks.push(("EXCLUDE", skips.join("\n    ")));
    blanks
}

fn force_class(policy: &Policy) -> String {
    if !policy.host.force_class {
        return String::new();
    }
    format!(r#"echo {} > "$base/tc/$number/traffic_class" || status=1"#, policy.roce.tos())
}

/// `dcb -N app show` sorts its entries, and ends each with a space (iproute2 6.1, dcb/dcb_app.c).
fn classes(policy: &Policy) -> [(&'static str, String); 3] {
    let roce = &policy.roce;
    if policy.host.trust == Trust::Pcp {
        return [
            ("WATCHED_DSCPS", "[0-9]+".into()),
            ("CLASSES", String::new()),
            ("SET_CLASSES", r#"flush dev "$1" dscp-prio"#.into()),
        ];
    }
    let mut entries = classes_of(roce);
    entries.sort_unstable_by_key(|(dscp, _)| dscp.value());
    let entries = entries.iter().map(|(dscp, priority)| format!("{dscp}:{priority}"));
    let entries = entries.collect::<Vec<_>>().join(" ");
    [
        ("WATCHED_DSCPS", format!("{}|{}", roce.dscp, roce.cnp_dscp)),
        ("CLASSES", format!("{entries} ")),
        ("SET_CLASSES", format!(r#"replace dev "$1" dscp-prio {entries}"#)),
    ]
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
