//! Reports the peer and traffic class of each queue pair as it is connected.
#![no_std]
#![no_main]

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_probe_read_kernel;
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
    if let Some(event) = connection(&ctx) {
        // If the ring is full, the queue pair is listed without its class.
        let _ = EVENTS.output::<Connected>(&event, 0);
    }
    0
}

#[inline(always)]
fn connection(ctx: &ProbeContext) -> Option<Connected> {
    let layout = LAYOUT.get(0)?;
    let argument = |at: usize| read::<usize>(ctx.as_ptr() as usize, layout.arguments[at]);
    if argument(2)? as u32 & CONNECTS != CONNECTS {
        return None;
    }
    let (qp, attributes) = (argument(0)?, argument(1)?);
    Some(Connected {
        pid: ctx.tgid(),
        qp: read(qp, layout.qp_number)?,
        peer_qp: read(attributes, layout.peer_qp)?,
        traffic_class: read::<u8>(attributes, layout.traffic_class)?.into(),
        comm: ctx.command().ok()?,
        peer_gid: read(attributes, layout.peer_gid)?,
        device: read(read(qp, layout.qp_device)?, layout.device_name)?,
    })
}

#[inline(always)]
fn read<T: Copy>(base: usize, offset: u32) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and every `T` here is valid for any bytes.
    unsafe { bpf_probe_read_kernel((base + offset as usize) as *const T) }.ok()
}
