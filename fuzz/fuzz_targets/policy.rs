#![no_main]

use roce_common::verdict::Ruleset;
use roce_model::policy::{Compiled, Policy};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = Policy::parse(text, "input") {
        let compiled = Compiled::new(&policy, |_| None);
        compiled.write(policy.mode, &Ruleset::default());
        compiled.rules_on(Some("ens1"));
    }
});
