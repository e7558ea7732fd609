//! Tells the loader's own process from all others, whose requests are then not even read.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::generated::bpf_get_ns_current_pid_tgid;

/// The device and inode of the loader's PID namespace, and its id there. Unless the loader sets
/// them, they are no process's.
#[unsafe(no_mangle)]
static OWN_PROCESS: [u64; 3] = [0; 3];

#[inline(always)]
pub fn is_caller() -> bool {
    // SAFETY: it is a live static. The read is volatile because the loader changes the value.
    let [device, inode, pid] = unsafe { (&raw const OWN_PROCESS).read_volatile() };
    let mut caller = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: the helper fills `size` bytes. It fails for a caller in another namespace.
    let code = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &raw mut caller, size) };
    code == 0 && u64::from(caller.tgid) == pid
}
