//! Reports the peer and traffic class of each queue pair as it is connected.
#![no_std]
#![no_main]

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_current_comm;
use aya_ebpf::helpers::{bpf_probe_read_kernel, bpf_probe_read_kernel_buf};
use aya_ebpf::macros::{kprobe, map};
use aya_ebpf::maps::{Array, RingBuf};
use aya_ebpf::programs::ProbeContext;
use roce_common::probe::{Connected, Layout};

roce_ebpf::bpf_object!();

/// `IB_QP_AV` and `IB_QP_DEST_QPN`: both are set in the step from INIT to RTR.
const CONNECTS: u32 = 1 << 7 | 1 << 20;

#[map(name = "rocemark_layout")]
static LAYOUT: Array<Layout> = Array::with_max_entries(1, 0);

/// Room for 17,000 connections between two reads.
#[map(name = "rocemark_qps")]
static EVENTS: RingBuf = RingBuf::with_byte_size(2 << 20, 0);

/// On `ib_modify_qp` and `ib_modify_qp_with_udata`, whose first three arguments are the same.
#[kprobe]
pub fn rocemark_qp(ctx: ProbeContext) -> u32 {
    let mut event = Connected::EMPTY;
    if describe(&ctx, &mut event).is_some() {
        // If the ring is full, the queue pair is listed without its class.
        let _ = EVENTS.output::<Connected>(&event, 0);
    }
    0
}

/// Arrays are filled in place: inside an `Option` they are misaligned, which the verifier refuses.
#[inline(always)]
fn describe(ctx: &ProbeContext, event: &mut Connected) -> Option<()> {
    let layout = LAYOUT.get(0)?;
    let argument = |at: usize| read::<usize>(ctx.as_ptr() as usize, layout.arguments[at]);
    if argument(2)? as u32 & CONNECTS != CONNECTS {
        return None;
    }
    let (qp, attributes) = (argument(0)?, argument(1)?);
    event.pid = ctx.tgid();
    event.qp = read(qp, layout.qp_number)?;
    event.peer_qp = read(attributes, layout.peer_qp)?;
    event.traffic_class = read::<u8>(attributes, layout.traffic_class)?.into();
    // SAFETY: the helper gets the array's own length.
    unsafe { bpf_get_current_comm(event.comm.as_mut_ptr().cast(), event.comm.len() as u32) };
    read_into(attributes, layout.peer_gid, &mut event.peer_gid)?;
    read_into(read(qp, layout.qp_device)?, layout.device_name, &mut event.device)
}

#[inline(always)]
fn read<T: Copy>(base: usize, offset: u32) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and every `T` here is valid for any bytes.
    unsafe { bpf_probe_read_kernel((base + offset as usize) as *const T) }.ok()
}

#[inline(always)]
fn read_into(base: usize, offset: u32, bytes: &mut [u8]) -> Option<()> {
    // SAFETY: the helper fails on a bad address.
    unsafe { bpf_probe_read_kernel_buf((base + offset as usize) as *const u8, bytes) }.ok()
}
