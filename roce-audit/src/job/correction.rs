//! What the verbs kprobe will make of a job's class, by the probe's own code.

use roce_common::verbs::request::Path;
use roce_common::verbs::ruling::{PortRules, rule_on};
use roce_common::verdict::{Ruleset, UnknownSender};
use roce_model::policy::{Compiled, Mode, Policy, PortNames, Tos};

/// The verbs kprobe's rules, to predict the class that it will give a queue pair.
pub struct Correction {
    rules: Box<Ruleset>,
    port: PortRules,
}

impl Correction {
    /// `policy` is the one in force, and has no rule for RoCE.
    pub fn new(policy: &Policy, mode: Mode) -> Self {
        let compiled = Compiled::new(policy, |_| None);
        let rules = Box::<Ruleset>::default();
        compiled.write(mode, &rules);
        Self { rules, port: compiled.rules_of_port(&PortNames::default()) }
    }

    /// The byte that the driver gets.
    pub fn of(&self, asked: Tos) -> Tos {
        let path = Path { tos: asked.0, ..Path::default() };
        rule_on(&self.rules, &self.port, &path, &UnknownSender)
            .map_or(asked, |ruling| Tos(ruling.tos))
    }
}
