//! Looks for the classic faults in a script that sets up lossless RoCE.

use std::collections::HashMap;

use roce_model::listing::Findings;
use roce_model::policy::dscp::parse_integer;
use roce_model::policy::{Policy, Tos, priority_list};
use roce_model::{Finding, Kind, Status};

use crate::audit::kinds;

const SETS_TOS: [&str; 6] = [
    "default_roce_tos",
    "cma_roce_tos",
    "traffic_class",
    "NCCL_IB_TC",
    "rocemark apply",
    "rocemark exec",
];
const SETS_QOS: [&str; 3] = ["mlnx_qos", "dcb ", "ecn/roce_"];
/// Each use of a variable repeats its value, so a longer one is taken to be out of sight.
const MAX_VARIABLE_BYTES: usize = 256;
const PRIORITIES: usize = 8;

/// What a script sets.
#[derive(Default)]
pub struct Review {
    pub sets_pfc: bool,
    pub sets_tos: bool,
}

/// A finding's kind, status, message and fix.
type Fault = (&'static Kind, Status, String, String);

/// Adds the script's faults to `findings`.
pub fn review(script: &str, subject: &str, policy: &Policy, findings: &mut Findings) -> Review {
    let mut review = Review::default();
    let script = script.replace("\\\n", " ");
    let mut variables = HashMap::new();
    let lines = script.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    for text in lines.flat_map(|line| line.split("; ")) {
        let words = text.split([' ', '\t', '=', ';']).map(|word| word.trim_matches(['"', '\'']));
        let expand = |word| {
            let name = str::strip_prefix(word, '$').map(|name| name.trim_matches(['{', '}']));
            name.and_then(|name| variables.get(name).copied()).unwrap_or(word)
        };
        let command = Command {
            text,
            words: words.filter(|word| !word.is_empty()).map(expand).collect(),
            policy,
        };
        if let [name, value] | [_, name, value] = command.words[..]
            && text.contains(&format!("{name}="))
        {
            if value.len() <= MAX_VARIABLE_BYTES {
                variables.insert(name, value);
            } else {
                variables.remove(name);
            }
        }
        let quoted: String = text.chars().take(120).collect();
        for (kind, status, message, fix) in command.faults() {
            findings.push(
                Finding::new(kind, status, subject, format!("{message}: `{quoted}`")).fix(fix),
            );
        }
        review.sets_pfc |= command.pfc().is_some();
        review.sets_tos |= command.mentions(&SETS_TOS);
    }
    review
}

struct Command<'a> {
    text: &'a str,
    /// With the variables that the script has set so far filled in.
    words: Vec<&'a str>,
    policy: &'a Policy,
}

impl Command<'_> {
    fn faults(&self) -> impl Iterator<Item = Fault> {
        [
            Self::ecn_option,
            Self::hidden_errors,
            Self::long_pfc_list,
            Self::wrong_pfc,
            Self::wrong_tos,
            Self::wrong_trust,
            Self::wrong_priority,
            Self::dcqcn_off,
        ]
        .into_iter()
        .filter_map(|fault| fault(self))
    }

    fn mentions(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.text.contains(name))
    }

    fn is_mlnx_qos(&self) -> bool {
        self.mentions(&["mlnx_qos", "MLNX_QOS"])
    }

    fn after(&self, options: &[&str]) -> Option<&str> {
        self.words.get(self.words.iter().position(|word| options.contains(word))? + 1).copied()
    }

    /// The lossless priorities that it sets, if it sets them; `None` inside if they are out of sight.
    fn pfc(&self) -> Option<Option<u8>> {
        if self.words.contains(&"prio-pfc") {
            let on = self.words.iter().filter_map(|word| word.strip_suffix(":on"));
            return Some(on.into_iter().try_fold(0, |bits, priority| {
                Some(bits | 1 << (priority.parse::<u8>().ok()? & 7))
            }));
        }
        let flags = self.pfc_list()?.split(',');
        if flags.clone().count() > PRIORITIES {
            return Some(None);
        }
        Some(flags.enumerate().try_fold(0, |bits, (priority, flag)| {
            Some(bits | u8::from(flag.parse::<u8>().ok()? != 0) << priority)
        }))
    }

    fn pfc_list(&self) -> Option<&str> {
        if self.is_mlnx_qos() { self.after(&["--pfc", "-f"]) } else { None }
    }

    fn long_pfc_list(&self) -> Option<Fault> {
        let entries = self.pfc_list()?.split(',').count();
        if entries <= PRIORITIES {
            return None;
        }
        let message = format!("the PFC list has {entries} entries for {PRIORITIES} priorities");
        Some((kinds::PFC_BITMAP, Status::Fail, message, self.pfc_list_fix()))
    }

    fn pfc_list_fix(&self) -> String {
        let wanted = self.policy.host.pfc;
        let flags: Vec<String> =
            (0..PRIORITIES).map(|priority| (wanted >> priority & 1).to_string()).collect();
        format!("the list starts at priority 0: --pfc {}", flags.join(","))
    }

    fn ecn_option(&self) -> Option<Fault> {
        let message = "mlnx_qos has no --ecn option, so the whole command fails";
        (self.is_mlnx_qos() && self.words.contains(&"--ecn"))
            .then(|| (kinds::MLNX_QOS_ECN, Status::Fail, message.into(), self.dcqcn_fix()))
    }

    fn dcqcn_off(&self) -> Option<Fault> {
        let is_ours = self.text.contains(&format!("p/enable/{}", self.policy.roce.priority));
        (is_ours && self.after(&["echo"]) == Some("0")).then(|| {
            (
                kinds::DCQCN,
                Status::Fail,
                "it turns DCQCN off for RoCE's priority".into(),
                self.dcqcn_fix(),
            )
        })
    }

    fn dcqcn_fix(&self) -> String {
        let priority = self.policy.roce.priority;
        format!(
            "write 1 to /sys/class/net/IFACE/ecn/roce_np/enable/{priority} and \
             roce_rp/enable/{priority}"
        )
    }

    fn hidden_errors(&self) -> Option<Fault> {
        let hides =
            self.words.windows(2).any(|pair| matches!(pair, ["||", "true" | ":" | "/bin/true"]))
                || self.mentions(&["||true"]);
        let fix = "remove it, so that the unit fails when the setting does";
        (hides && (self.is_mlnx_qos() || self.mentions(&SETS_QOS) || self.mentions(&SETS_TOS)))
            .then(|| {
                (
                    kinds::HIDDEN_ERRORS,
                    Status::Warn,
                    "`|| true` turns a failure into success".into(),
                    fix.into(),
                )
            })
    }

    fn wrong_pfc(&self) -> Option<Fault> {
        let wanted = self.policy.host.pfc;
        let found = self.pfc()?.filter(|found| *found != wanted)?;
        let message = format!(
            "PFC is turned on for priority {}, and the policy says {}",
            priority_list(found),
            priority_list(wanted)
        );
        let fix = if self.is_mlnx_qos() {
            self.pfc_list_fix()
        } else {
            format!("turn on {} and no other", priority_list(wanted))
        };
        Some((kinds::PFC_BITMAP, Status::Fail, message, fix))
    }

    fn wrong_tos(&self) -> Option<Fault> {
        let roce = &self.policy.roce;
        let value =
            self.after(&["-t", "echo", "NCCL_IB_TC"]).filter(|_| self.mentions(&SETS_TOS))?;
        if value.starts_with('$') {
            let message = "the ToS comes from a variable whose value is out of sight".into();
            return Some((
                kinds::WRONG_TOS,
                Status::Unknown,
                message,
                format!("see that it is {}", roce.tos()),
            ));
        }
        let tos = Tos(u8::try_from(parse_integer(value)?).ok()?);
        let message =
            format!("ToS {tos} is DSCP {}, and the policy says {}", tos.dscp(), roce.dscp);
        (!roce.allows(tos.dscp()))
            .then(|| (kinds::WRONG_TOS, Status::Fail, message, format!("write {}", roce.tos())))
    }

    fn wrong_trust(&self) -> Option<Fault> {
        let wanted = self.policy.host.trust.name();
        let found = self
            .after(&["--trust"])
            .filter(|found| self.is_mlnx_qos() && *found != wanted && !found.starts_with('$'))?;
        let found = &found[..found.floor_char_boundary(MAX_VARIABLE_BYTES)];
        let message = format!("the NIC is told to trust {found}, and the policy says {wanted}");
        Some((kinds::TRUST, Status::Fail, message, format!("--trust {wanted}")))
    }

    fn wrong_priority(&self) -> Option<Fault> {
        let (dscp, wanted) = (self.policy.roce.dscp, self.policy.roce.priority);
        let ways = [("dscp-prio", format!("{dscp}:")), ("--dscp2prio", format!("set,{dscp},"))];
        let (_, prefix) = ways
            .iter()
            .find(|(option, _)| self.words.contains(option) && !self.words.contains(&"del"))?;
        let found = self
            .words
            .iter()
            .find_map(|word| word.strip_prefix(prefix)?.parse::<u8>().ok())
            .filter(|found| *found != wanted)?;
        let message =
            format!("DSCP {dscp} is given priority {found}, and the policy says {wanted}");
        Some((kinds::DSCP_PRIORITY, Status::Fail, message, format!("write {prefix}{wanted}")))
    }
}
