//! The capabilities that attaching needs, and giving up the rest.

use anyhow::{Context, Result, bail};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// The verifier allows a program's pointer arithmetic only with `CAP_PERFMON`.
const TO_ATTACH: [(CapabilitySet, &str); 3] = [
    (CapabilitySet::BPF, "CAP_BPF"),
    (CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"),
    (CapabilitySet::PERFMON, "CAP_PERFMON"),
];

/// Whether this thread has it in effect.
pub fn holds(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

/// Names what is missing to load and attach the programs.
pub fn require_to_attach() -> Result<()> {
    // The kernel takes CAP_SYS_ADMIN in place of the two that were split from it.
    let is_covered = |needed| {
        holds(needed) || (needed != CapabilitySet::NET_ADMIN && holds(CapabilitySet::SYS_ADMIN))
    };
    let missing: Vec<&str> = TO_ATTACH
        .iter()
        .filter(|(needed, _)| !is_covered(*needed))
        .map(|(_, name)| *name)
        .collect();
    if !missing.is_empty() {
        bail!(
            "attaching needs {}: run as root (sudo), or grant them with `setcap \
             cap_bpf,cap_net_admin,cap_perfmon+ep` on the binary. `rocemark read` needs no \
             privilege",
            missing.join(", ")
        );
    }
    Ok(())
}

/// Gives up every capability but `kept`, for good. Threads started later inherit the result.
pub fn keep_only(kept: CapabilitySet) -> Result<()> {
    let held = capabilities(None)?.effective;
    let stands_in = kept.contains(CapabilitySet::BPF) && !held.contains(CapabilitySet::BPF);
    let kept = held & if stands_in { kept | CapabilitySet::SYS_ADMIN } else { kept };
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    set_capabilities(None, sets).context("cannot drop capabilities")?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// Runs `work` with no capability but `kept`, which is all that threads started by it get. The
/// calling thread keeps its own.
pub fn with_only<T: Send>(
    kept: CapabilitySet,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            keep_only(kept)?;
            work()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
