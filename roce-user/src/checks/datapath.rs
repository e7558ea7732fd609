//! Findings about rocemark's own hooks.

use super::{Finding, Status, condense};
use crate::datapath::HookStatus;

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
