//! Rules of the policy that send RoCE where hosts and switches are neither set nor checked for it.

use roce_model::policy::{Dscp, Policy, Rule};
use roce_model::{Finding, Status};

use crate::kinds;

pub fn check(policy: &Policy) -> Vec<Finding> {
    let finding = |(rule, dscp): (&Rule, Dscp)| {
        let message = format!(
            "it names no protocol, so it also puts RoCE in DSCP {dscp}, which gets neither PFC nor ECN"
        );
        Finding::new(kinds::RULE_CLASS, Status::Warn, &rule.name, message)
            .fix("give it protocol = \"tcp\"; or name \"roce\" there, which makes its class RoCE's")
    };
    policy.rules_without_lane().into_iter().map(finding).collect()
}

/// The same, for a command that prints no findings.
pub fn warn(policy: &Policy) {
    for finding in check(policy) {
        log::warn!("{}: {}: {}", finding.subject, finding.message, finding.fix.unwrap_or_default());
    }
}
