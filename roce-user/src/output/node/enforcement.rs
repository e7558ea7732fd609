//! What is enforced on a node's rails.

use roce_model::policy::Mode;
use roce_model::text::some_of;
use serde::Serialize;

/// What is attached on a node, and what that leaves out.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "enforcement")]
pub struct EnforcementRecord {
    /// `None` if that cannot be read.
    pub attached: Option<bool>,
    pub mode: Option<Mode>,
    /// The rails whose queue pairs the verbs kprobe corrects.
    pub corrected: Vec<String>,
    /// Those whose queue pairs it only records.
    pub recorded: Vec<String>,
    /// Those that have the tc or XDP programs, which see TCP and Soft-RoCE.
    pub interfaces: Vec<String>,
    /// The rails whose RoCE nothing corrects.
    pub uncovered: Vec<String>,
    /// The rails' interfaces whose TCP nothing corrects.
    pub uncovered_interfaces: Vec<String>,
}

impl EnforcementRecord {
    /// What is enforced and what is not, on a node with so many `rails`.
    pub(super) fn lines(&self, rails: usize) -> [String; 2] {
        let on = |names: &[String]| match names.len() {
            all @ 2.. if all == rails => format!("all {all} rails"),
            _ => some_of(names, 3),
        };
        let part = |what: &str, names: &[String]| {
            (!names.is_empty()).then(|| format!("{what} on {}", on(names)))
        };
        let packets = || {
            (!self.interfaces.is_empty())
                .then(|| format!("packets on {}", some_of(&self.interfaces, 3)))
        };
        let enforced = match (self.attached, self.mode) {
            (None, _) => return ["unknown: that takes root".into(), "unknown".into()],
            (_, None) => "nothing, as nothing is attached".into(),
            (_, Some(Mode::Observe)) => {
                let watched = part("queue pairs", &self.recorded).into_iter().chain(packets());
                format!("nothing; mode observe watches {}", or_none(watched.collect()))
            }
            (_, Some(mode)) => {
                let parts = part("queue pairs", &self.corrected).into_iter().chain(packets());
                format!("mode {}, for {}", mode.name(), or_none(parts.collect()))
            }
        };
        let mut uncovered = Vec::new();
        if self.uncovered.len() == rails && self.uncovered_interfaces.len() == rails {
            uncovered.extend(part("RoCE and TCP", &self.uncovered));
        } else {
            uncovered.extend(part("RoCE", &self.uncovered));
            uncovered.extend(part("TCP", &self.uncovered_interfaces));
        }
        if !self.corrected.is_empty() {
            uncovered.push("queue pairs that are the kernel's or older than the attach".into());
        }
        if uncovered.is_empty() {
            uncovered.push(if rails == 0 { "RoCE, as there is no rail" } else { "nothing" }.into());
        }
        [enforced, uncovered.join("; ")]
    }
}

fn or_none(parts: Vec<String>) -> String {
    if parts.is_empty() { "no rail and no interface".into() } else { parts.join(" and ") }
}
