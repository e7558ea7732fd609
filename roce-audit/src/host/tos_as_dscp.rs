//! A driver on which the usual advice, and our own corrections, would give another class.

use roce_model::host::Port;
use roce_model::policy::Policy;
use roce_model::text::some_of;
use roce_model::{Finding, Status};

use crate::kinds;

pub const CAUSE: &str = "the kernel's own bnxt_re before Linux 6.13 gives the firmware the whole ToS \
                         byte as the DSCP, so the policy's byte may end in a lossy class";
pub const FIX: &str = "install Broadcom's own driver; or, if a capture shows that this kernel has \
                       the correction, list the device under takes_tos in [host]";

pub fn check(ports: &[&Port], policy: &Policy) -> Option<Finding> {
    let misreading = ports.iter().filter(|port| port.misreads_tos(&policy.host.takes_tos));
    let names: Vec<String> = misreading.map(|port| port.name()).collect();
    if names.is_empty() {
        return None;
    }
    let message = format!(
        "ToS {} is not known to give DSCP {} here, so no class is judged or set",
        policy.roce.tos(),
        policy.roce.dscp
    );
    let finding = Finding::new(kinds::TOS_AS_DSCP, Status::Warn, some_of(&names, 4), message);
    Some(finding.subjects(names).cause(CAUSE).fix(FIX))
}
