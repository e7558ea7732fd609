//! The XDP and tc programs.
//!
//! A plain packet of a known flow takes the [`fast`] path: one probe of the index, a cached verdict
//! and a few unlocked additions. [`unwrap`] leads there too, past tags and one tunnel, and counts
//! other traffic. Everything else takes the [`slow`] path, which parses in full, finds or makes the
//! flow's slot and consults the rules. All end in [`act`].
#![no_std]
#![no_main]

mod act;
mod fast;
mod flows;
mod hook;
mod maps;
mod slow;
mod steps;
mod strays;
mod unwrap;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};

use act::Fate;
use hook::{Tc, Xdp};
use steps::Steps;

roce_ebpf::bpf_object!();

// The macros wrap each of these in the real entry point, and a call from there would cost time.
#[xdp(frags)]
#[inline(always)]
pub fn rocemark_xdp(ctx: XdpContext) -> u32 {
    match process(Xdp::of(ctx.ctx)) {
        Fate::Pass => XDP_PASS,
        Fate::Drop => XDP_DROP,
    }
}

#[classifier]
#[inline(always)]
pub fn rocemark_tc_in(ctx: TcContext) -> i32 {
    tc_action(process(Tc::<false>::of(ctx.as_ptr().cast())))
}

#[classifier]
#[inline(always)]
pub fn rocemark_tc_out(ctx: TcContext) -> i32 {
    tc_action(process(Tc::<true>::of(ctx.as_ptr().cast())))
}

#[inline(always)]
fn process(hook: impl Steps) -> Fate {
    if let Some(fate) = fast::at_home(hook) {
        return fate;
    }
    core::hint::cold_path();
    if let Some(fate) = unwrap::process(hook) {
        return fate;
    }
    slow::process(hook)
}

/// "Unspecified" is also tcx's "next": the programs after ours, such as a CNI's, still run.
#[inline(always)]
fn tc_action(fate: Fate) -> i32 {
    match fate {
        Fate::Pass => TC_ACT_UNSPEC,
        Fate::Drop => TC_ACT_SHOT,
    }
}
