//! The rules by tenant that a workload's pods will meet.

use roce_model::host::Pod;
use roce_model::policy::{Holds, Mode, Policy, Reached};
use roce_model::{Finding, Status};

use crate::kinds;

pub struct PodClass<'a> {
    pub policy: &'a Policy,
    pub subject: &'a str,
    pub pod: &'a Pod,
    /// It has no network but the pods' own.
    pub is_routed: bool,
}

impl PodClass<'_> {
    pub fn findings(&self, reached: &[Reached<'_>]) -> Vec<Finding> {
        let by_tenant = reached.iter().filter(|reached| reached.rule.anchor().is_some());
        let findings: Vec<Finding> = by_tenant.map(|reached| self.of_rule(reached)).collect();
        if !findings.is_empty() {
            return findings;
        }
        let takes_roce =
            |reached: &&Reached<'_>| reached.by_roce != Holds::Never && !reached.rule.is_narrow();
        let message = match reached.iter().find(takes_roce) {
            Some(reached) => self.describe(reached),
            None => format!("[roce] {} DSCP {}", self.gives(), self.policy.roce.dscp),
        };
        vec![self.finding(Status::Pass, format!("no rule by tenant is for it: {message}"))]
    }

    fn of_rule(&self, reached: &Reached<'_>) -> Finding {
        let Reached { rule, holds, by_roce, by_tcp, .. } = *reached;
        let unknown =
            |lead| self.finding(Status::Unknown, format!("{lead}, {}", self.describe(reached)));
        let lacks_namespace = !rule.tenant.namespace.is_empty() && self.pod.namespace.is_none();
        match (holds, if by_roce == Holds::Never { by_tcp } else { by_roce }) {
            (Holds::Maybe, _) if lacks_namespace => unknown("if it matches")
                .cause("the manifest names no namespace")
                .fix("set metadata.namespace"),
            (Holds::Maybe, _) => unknown("if it matches")
                .cause("the rule asks for a cgroup, or for a label that a controller or a template may set"),
            (_, Holds::Maybe) => unknown("unless a rule ahead of it matches"),
            _ if by_roce == Holds::Never && self.policy.mode == Mode::Fill => {
                let message = format!("the rule {:?} is for its TCP, which fill leaves", rule.name);
                self.finding(Status::Pass, message)
            }
            _ if by_roce == Holds::Never && self.is_routed => unknown("if it shows whose it is")
                .cause("most network plugins route a pod's TCP, which then has no socket"),
            _ => self.finding(Status::Pass, self.describe(reached)),
        }
    }

    fn describe(&self, Reached { rule, by_roce, by_tcp, .. }: &Reached<'_>) -> String {
        let effect = (rule.dscp).map_or("leaves its class alone".into(), |dscp| {
            format!("{} DSCP {dscp}", self.gives())
        });
        let part = match (by_roce, by_tcp) {
            _ if rule.is_narrow() => " for some of its traffic",
            (Holds::Never, _) => " for TCP",
            _ if self.policy.mode == Mode::Fill => "",
            (_, Holds::Always) if !self.is_routed => "",
            _ => " for RoCE",
        };
        format!("the rule {:?} {effect}{part}", rule.name)
    }

    fn gives(&self) -> &'static str {
        match self.policy.mode {
            Mode::Observe => "would give it, were the mode not observe,",
            Mode::Fill => "gives its RoCE, where that asks for no class,",
            Mode::Rewrite | Mode::Drop => "gives it",
        }
    }

    fn finding(&self, status: Status, message: String) -> Finding {
        Finding::new(kinds::POD_CLASS, status, self.subject, message)
    }
}
