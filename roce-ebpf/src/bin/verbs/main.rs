//! The verbs probe: records each queue pair as it connects, and corrects its class.
//!
//! On the way into `ib_uverbs`, a request is parsed and [judged](judge), before the kernel has
//! copied it. On the way out, one that the kernel accepted is [recorded](record). Marking needs
//! only the first half, and no room in any table. Each half ends with a jump to steering, which
//! is an object of its own, and is not there unless it was asked for.
#![no_std]
#![no_main]

mod judge;
mod maps;
mod own;
mod record;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{kprobe, kretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use roce_common::verbs::maps::{Board, Step};
use roce_common::verbs::request::{self, Request};
use roce_common::verbs::steering::Jump;
use roce_ebpf::kernel::{self, Caller, argument};

use maps::{BOARD, JUMPS, SCRATCH, STEPS};

roce_ebpf::bpf_object!();

/// On `ib_uverbs_ioctl(file, command, argument)`.
#[kprobe]
pub fn rocemark_ioctl(ctx: ProbeContext) -> u32 {
    go_to(&ctx, Step::Ioctl)
}

/// On `ib_uverbs_write(file, buffer, count, position)`.
#[kprobe]
pub fn rocemark_write(ctx: ProbeContext) -> u32 {
    go_to(&ctx, Step::Write)
}

/// In place of [`rocemark_ioctl`], for a probe that acts on its loader alone.
#[kprobe]
pub fn rocemark_own_i(ctx: ProbeContext) -> u32 {
    if own::is_caller() { go_to(&ctx, Step::Ioctl) } else { 0 }
}

/// The same for [`rocemark_write`].
#[kprobe]
pub fn rocemark_own_w(ctx: ProbeContext) -> u32 {
    if own::is_caller() { go_to(&ctx, Step::Write) } else { 0 }
}

/// On the return from either.
#[kretprobe]
pub fn rocemark_return(ctx: RetProbeContext) -> u32 {
    go_to(&ctx, Step::Return)
}

#[kprobe]
pub fn rocemark_parsei(ctx: ProbeContext) -> u32 {
    enter(&ctx, |board, place| {
        let code = argument(&ctx, board, 1)? as u32;
        request::from_ioctl(&Caller(board), code, argument(&ctx, board, 2)?, place)
    });
    0
}

#[kprobe]
pub fn rocemark_parsew(ctx: ProbeContext) -> u32 {
    enter(&ctx, |board, place| {
        request::from_write(
            &Caller(board),
            argument(&ctx, board, 1)?,
            argument(&ctx, board, 2)?,
            place,
        )
    });
    0
}

/// [`Step::Judge`] without the means to write. It also loads under lockdown.
#[kprobe]
pub fn rocemark_watch(_: ProbeContext) -> u32 {
    judge::judge::<false>();
    0
}

/// [`Step::Judge`] for the modes that correct.
#[kprobe]
pub fn rocemark_mark(ctx: ProbeContext) -> u32 {
    judge::judge::<true>();
    steer(&ctx, Jump::Entry)
}

#[kretprobe]
pub fn rocemark_record(ctx: RetProbeContext) -> u32 {
    record::finish(&ctx);
    steer(&ctx, Jump::Return)
}

#[inline(always)]
fn steer(ctx: &impl EbpfContext, jump: Jump) -> u32 {
    // SAFETY: as in `go_to`.
    unsafe { JUMPS.tail_call(ctx, jump as u32) };
    0
}

/// It returns only if there is no such step, as after `detach`.
#[inline(always)]
fn go_to(ctx: &impl EbpfContext, step: Step) -> u32 {
    // SAFETY: every step is a kprobe's program, and nothing is left to clean up here.
    unsafe { STEPS.tail_call(ctx, step as u32) };
    0
}

#[inline(always)]
fn enter(ctx: &ProbeContext, parse: impl FnOnce(&Board, &mut Request) -> Option<()>) -> Option<()> {
    let board = BOARD.get(0)?;
    record::abandon_last_call(board);
    // SAFETY: the value is this CPU's own, and the kernel runs one kprobe's program at a time there.
    let call = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    parse(board, &mut call.request)?;
    call.file = argument(ctx, board, 0)?;
    call.device = kernel::device_of(call.file, board)?;
    go_to(ctx, Step::Judge);
    Some(())
}
