//! What is left of a policy for one job.

use roce_common::key::Direction;
use roce_common::packet::Class;

use super::{Dscp, Holds, Policy, Rule};
use crate::host::Tenant;

/// A rule that some of a job's traffic may meet, as no rule ahead takes all of that.
#[derive(Clone, Copy)]
pub struct Reached<'a> {
    /// In the policy's rules.
    pub position: usize,
    pub rule: &'a Rule,
    /// Whether the job is one of those that the rule is for.
    pub holds: Holds,
    /// Whether the job's RoCE comes as far as this rule.
    pub by_roce: Holds,
    pub by_tcp: Holds,
}

impl Policy {
    /// In the policy's order.
    pub fn rules_reached(&self, cgroup: Option<&str>, tenant: &Tenant) -> Vec<Reached<'_>> {
        let mut untaken = [Holds::Always; 2];
        let mut reached = Vec::new();
        for (position, rule) in self.rules.iter().enumerate() {
            let holds = rule.admits(cgroup, tenant);
            let covers = [rule.can_match_roce(), rule.classes.contains(&Class::Tcp)];
            let [by_roce, by_tcp] = [0, 1].map(|at| untaken[at].min(Holds::when(covers[at])));
            if holds.min(by_roce.max(by_tcp)) == Holds::Never
                || rule.direction == Some(Direction::Ingress)
            {
                continue;
            }
            reached.push(Reached { position, rule, holds, by_roce, by_tcp });
            let left = if holds == Holds::Always { Holds::Never } else { Holds::Maybe };
            for at in (0..2).filter(|&at| covers[at] && !rule.is_narrow()) {
                untaken[at] = untaken[at].min(left);
            }
        }
        reached
    }

    /// The policy for one job's RoCE. The class of a rule that is sure to take all the rest of it
    /// stands in `[roce]`, and the rules that it cannot meet are gone.
    pub fn for_roce_of(&self, cgroup: Option<&str>, tenant: &Tenant) -> Self {
        let mut own = Self { rules: Vec::new(), ..self.clone() };
        for Reached { rule, holds, by_roce, .. } in self.rules_reached(cgroup, tenant) {
            match (holds.min(by_roce), rule.dscp) {
                (Holds::Never, _) => {}
                (Holds::Always, Some(dscp)) if !rule.is_narrow() => own.give_roce(dscp),
                (Holds::Always, None) if !rule.is_narrow() => {
                    own.roce.allow = (0..64).map(Dscp::from_bits).collect();
                    own.roce.is_of_rule = true;
                }
                _ => own.rules.push(rule.clone()),
            }
        }
        own
    }

    /// As a rule does, which allows no other class.
    pub fn give_roce(&mut self, dscp: Dscp) {
        (self.roce.dscp, self.roce.cnp_dscp) = (dscp, dscp);
        self.roce.allow.clear();
        self.roce.is_of_rule = true;
    }
}
