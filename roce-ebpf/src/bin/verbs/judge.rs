//! Judges a request before the kernel has read it. This is the only place that writes to a job.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_probe_write_user};
use roce_common::table::Stamp;
use roce_common::verbs::maps::{Board, Outcome, PortKey};
use roce_common::verbs::request::{Path, Request};
use roce_common::verbs::ruling::rule_on;

use crate::kernel::Caller;
use crate::maps::{BOARD, CALLS, CONTROL, Call, PORTS, SCRATCH};

#[inline(always)]
pub fn judge<const WRITES: bool>() -> Option<()> {
    let board = BOARD.get(0)?;
    // SAFETY: the value is this CPU's own, and the step before has filled it and ended.
    let call = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    // A copy, so that the verifier goes through the rules once and not for each kind of request.
    if let Some(path) = core::hint::black_box(call.request.path().copied()) {
        call.outcome = enforce::<WRITES>(board, call, &path)?;
    }
    if CALLS.insert(bpf_get_current_pid_tgid(), &*call, 0).is_err() {
        board.unfinished.add(1);
    }
    Some(())
}

/// `rocemark probe` must be able to send any class.
#[inline(always)]
fn is_path_probe(board: &Board, call: &Call) -> bool {
    const NAME: [u64; 2] = [u64::from_ne_bytes(*b"rocemark"), 0];
    matches!(call.request, Request::AddressHandle { .. })
        && Caller(board).comm().is_some_and(|comm| comm[0] == NAME[0] && comm[1] == NAME[1])
}

/// `None` for a port or a request that is none of our business.
#[inline(always)]
fn enforce<const WRITES: bool>(board: &Board, call: &Call, path: &Path) -> Option<Outcome> {
    let control = CONTROL.get(0)?;
    // Read once, so that a request is judged by one policy even while it is being swapped.
    let bank = Stamp(control.stamp.get()).bank();
    let key = PortKey { device: call.device, port: path.port.into(), bank: bank as u32 };
    // SAFETY: the loader changes only the entries of the other bank.
    let Some(port) = (unsafe { PORTS.get(key) }) else { return Some(Outcome::UnknownPort) };
    if port.is_covered == 0 || is_path_probe(board, call) {
        return None;
    }
    let Some(ruling) = rule_on(&control.banks[bank].rules, &port.rules, path, &Caller(board))
    else {
        return Some(Outcome::Undecided);
    };

    let is_in_vain =
        matches!(call.request, Request::AddressHandle { .. }) && port.obeys_address_handles == 0;
    if WRITES
        && ruling.tos != path.tos
        && !is_in_vain
        && let Some(address) = call.request.tos_at()
    {
        // A copy, as the verifier refuses the way in which the whole ruling would be stored.
        let tos = ruling.tos;
        // SAFETY: the parser has shown this byte to be the traffic class of a sound request.
        let written = unsafe { bpf_probe_write_user(address as *mut u8, &tos) };
        return Some(if written.is_ok() { Outcome::Rewritten } else { Outcome::Failed });
    }
    Some(if ruling.wanted_dscp.is_some() { Outcome::Mismarked } else { Outcome::Conforming })
}
