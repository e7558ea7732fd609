//! Findings about rocemark's own hooks.

use super::{Finding, Status, condense};
use crate::datapath::{HookStatus, Settings};
use crate::text::some_of;

pub fn check_hooks(hooks: &[HookStatus]) -> Vec<Finding> {
    let finding = |hook: &HookStatus| {
        Finding::new(
            "hook-detached",
            Status::Fail,
            format!("{} {}", hook.interface, hook.direction),
            format!("{} is not attached: nothing is marked or counted there", hook.program),
        )
        .cause("another tool removed it, or the interface is gone")
        .fix("run `rocemark attach` again, or send SIGHUP to `rocemark run`")
    };
    condense(hooks.iter().filter(|hook| hook.attached == Some(false)).map(finding).collect())
}

pub fn check_coverage(settings: &Settings) -> Option<Finding> {
    let message = "no interface matches, so nothing is marked or counted";
    let finding =
        Finding::new("no-interface", Status::Fail, some_of(&settings.patterns, 4), message);
    settings.interfaces.is_empty().then(|| finding.fix("compare --interface with `ip link`"))
}
