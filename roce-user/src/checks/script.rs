//! Looks for the classic faults in a script that sets up lossless RoCE.

use std::collections::HashMap;

use super::{Finding, Status};
use crate::policy::dscp::parse_integer;
use crate::policy::{Policy, Tos, priority_list};

const SETS_TOS: [&str; 6] = [
    "default_roce_tos",
    "cma_roce_tos",
    "traffic_class",
    "NCCL_IB_TC",
    "rocemark apply",
    "rocemark exec",
];
const SETS_QOS: [&str; 7] = [
    "mlnx_qos",
    "dcb ",
    "cma_roce_tos",
    "default_roce_tos",
    "traffic_class",
    "ecn/roce_",
    "rocemark apply",
];

#[derive(Default)]
pub struct Review {
    pub findings: Vec<Finding>,
    pub sets_pfc: bool,
    pub sets_tos: bool,
}

pub fn review(script: &str, subject: &str, policy: &Policy) -> Review {
    let mut review = Review::default();
    let mut variables: HashMap<String, String> = HashMap::new();
    for line in
        script.replace("\\\n", " ").lines().map(str::trim).filter(|line| !line.starts_with('#'))
    {
        let words: Vec<&str> = line
            .split([' ', '\t', '=', ';'])
            .map(|word| word.trim_matches(['"', '\'']))
            .filter(|word| !word.is_empty())
            .collect();
        if let [name, value] | [_, name, value] = words[..]
            && line.contains(&format!("{name}="))
        {
            variables.insert(name.into(), value.into());
        }
        let after = |options: &[&str]| {
            let word = *words.get(words.iter().position(|word| options.contains(word))? + 1)?;
            Some(
                word.strip_prefix('$')
                    .and_then(|name| variables.get(name.trim_matches(['{', '}'])))
                    .map_or(word, String::as_str),
            )
        };
        let quoted: String = line.chars().take(120).collect();
        let mut add = |id, status, message: String, fix: String| {
            review
                .findings
                .push(Finding::new(id, status, subject, format!("{message}: `{quoted}`")).fix(fix));
        };

        let is_mlnx_qos = line.contains("mlnx_qos") || line.contains("MLNX_QOS");
        if is_mlnx_qos && words.contains(&"--ecn") {
            let fix = format!(
                "write 1 to /sys/class/net/IFACE/ecn/roce_np/enable/{0} and roce_rp/enable/{0}",
                policy.roce.priority
            );
            add(
                "mlnx-qos-ecn",
                Status::Fail,
                "mlnx_qos has no --ecn option, so the whole command fails".into(),
                fix,
            );
        }
        let hides_errors =
            words.windows(2).any(|pair| matches!(pair, ["||", "true" | ":" | "/bin/true"]))
                || line.contains("||true");
        if hides_errors && (is_mlnx_qos || SETS_QOS.iter().any(|tool| line.contains(tool))) {
            add(
                "hidden-errors",
                Status::Warn,
                "`|| true` turns a failure into success".into(),
                "remove it, so that the unit fails when the setting does".into(),
            );
        }
        let bitmap = after(&["--pfc", "-f"]).filter(|_| is_mlnx_qos);
        let switches = words.contains(&"prio-pfc").then(|| {
            words
                .iter()
                .filter_map(|word| word.strip_suffix(":on")?.parse::<u8>().ok())
                .fold(0, |bits, priority| bits | 1 << (priority & 7))
        });
        let wanted = policy.host.pfc;
        if let Some(found) =
            bitmap.and_then(parse_bitmap).or(switches).filter(|found| *found != wanted)
        {
            let right: Vec<String> =
                (0..8).map(|priority| (wanted >> priority & 1).to_string()).collect();
            let message = format!(
                "PFC is turned on for priority {}, and the policy says {}",
                priority_list(found),
                priority_list(wanted)
            );
            add(
                "pfc-bitmap",
                Status::Fail,
                message,
                format!("the list starts at priority 0: --pfc {}", right.join(",")),
            );
        }
        let sets_tos = SETS_TOS.iter().any(|way| line.contains(way));
        let tos = after(&["-t", "echo", "NCCL_IB_TC"])
            .filter(|_| sets_tos)
            .and_then(parse_integer)
            .and_then(|tos| u8::try_from(tos).ok())
            .map(Tos);
        if let Some(tos) = tos.filter(|tos| !policy.roce.allows(tos.dscp())) {
            add(
                "wrong-tos",
                Status::Fail,
                format!(
                    "ToS {tos} is DSCP {}, and the policy says {}",
                    tos.dscp(),
                    policy.roce.dscp
                ),
                format!("write {}", policy.roce.tos()),
            );
        }
        review.sets_pfc |= bitmap.is_some() || switches.is_some();
        review.sets_tos |= sets_tos;
    }
    review
}

fn parse_bitmap(list: &str) -> Option<u8> {
    list.split(',').take(8).enumerate().try_fold(0, |bits, (priority, flag)| {
        Some(bits | u8::from(flag.parse::<u8>().ok()? != 0) << priority)
    })
}
