//! Follows the requests that are not the next in their flow's sequence.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use roce_common::table::Slot;

use crate::maps::{GAPS, ORDER, SLOTS};

/// The kernel's tick in 1024ths of a millisecond. The loader sets it.
#[unsafe(no_mangle)]
static TICK: u32 = 4 << 10;

/// The slot's number comes from its address, so that the usual packet need not keep it.
#[inline(always)]
pub fn follow(slot: &Slot, psn: u32, packets: u32) {
    let Some(first) = SLOTS.get(0) else { return };
    let offset = core::ptr::from_ref(slot).addr() - core::ptr::from_ref(first).addr();
    // Or the compiler drops the result, and a global function must have one.
    core::hint::black_box(follow_stray((offset / size_of::<Slot>()) as u32, psn, packets));
}

/// A global function, which the verifier checks once. It tells whether the maps have the number.
///
/// It is not marked cold, which would put it at the start of another section: the loader tells
/// functions apart by their offsets alone (aya-obj, `linked_functions` in src/relocation.rs).
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn follow_stray(number: u32, psn: u32, packets: u32) -> u32 {
    let (Some(slot), Some(order), Some(gaps)) =
        (SLOTS.get(number), ORDER.get(number), GAPS.get(number))
    else {
        return 0;
    };
    gaps.follow(slot, order, psn, packets, now_ms());
    1
}

/// Every other clock takes a call. The verifier turns this helper into a load (Linux 6.12,
/// `do_misc_fixups` in kernel/bpf/verifier.c).
#[inline(always)]
fn now_ms() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail. `TICK` is a live static, and the read
    // is volatile because the loader changes the value.
    let (ticks, tick) = unsafe { (bpf_jiffies64(), (&raw const TICK).read_volatile()) };
    ticks.wrapping_mul(tick.into()) >> 10
}
