//! A completion queue, with the NIC's own timestamps where it has them.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::abi::{self, Opaque, Verbs};
use super::{done, made};

#[derive(Clone, Copy)]
struct NicClock {
    kilohertz: u64,
    mask: u64,
}

/// When a packet left or arrived, by one NIC's clock.
#[derive(Clone, Copy)]
pub struct CompletionTime {
    ticks: u64,
    clock: NicClock,
}

impl CompletionTime {
    pub fn since(self, earlier: Self) -> Duration {
        let ticks = self.ticks.wrapping_sub(earlier.ticks) & self.clock.mask;
        let nanoseconds = u128::from(ticks) * 1_000_000 / u128::from(self.clock.kilohertz);
        Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX))
    }
}

pub struct Completed {
    pub slot: usize,
    /// The other fields tell nothing unless this is 0.
    pub status: u32,
    pub byte_len: u32,
    pub src_qp: u32,
    pub stamp: Option<CompletionTime>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClockSource {
    /// If it has a clock.
    ByNic,
    None,
}

/// Its owner destroys `handle`.
pub struct CompletionQueue {
    pub handle: Opaque,
    clock: Option<NicClock>,
}

impl CompletionQueue {
    pub const NONE: Self = Self { handle: null_mut(), clock: None };

    /// # Safety
    ///
    /// The context and the channel are open.
    pub unsafe fn new(
        verbs: &Verbs,
        context: *mut abi::IbvContext,
        channel: *mut abi::Channel,
        depth: usize,
        timing: ClockSource,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            if timing == ClockSource::ByNic
                && let Some(timed) = Self::timed(context, channel, depth)
            {
                return Ok(timed);
            }
            let handle = (verbs.create_cq)(context, depth as c_int, null_mut(), channel, 0);
            Ok(Self { handle: made(handle, "make a completion queue")?, clock: None })
        }
    }

    /// As the header's inline `ibv_query_device_ex` and `ibv_create_cq_ex` do it.
    unsafe fn timed(
        context: *mut abi::IbvContext,
        channel: *mut abi::Channel,
        depth: usize,
    ) -> Option<Self> {
        let mut device = abi::DeviceAttributes::default();
        let mut wanted = abi::QueueAttributes {
            cqe: depth as u32,
            channel,
            wc_flags: abi::WC_EX_WITH_BYTE_LEN
                | abi::WC_EX_WITH_SRC_QP
                | abi::WC_EX_WITH_COMPLETION_TIMESTAMP,
            ..Default::default()
        };
        // SAFETY: the context is open.
        unsafe {
            let extension = abi::Extension::of(context)?;
            let query = extension.query_device_ex?;
            let code = query(context, null_mut(), &raw mut device, size_of_val(&device));
            let clock = NicClock {
                kilohertz: device.hca_core_clock,
                mask: device.completion_timestamp_mask,
            };
            if code != 0 || clock.kilohertz == 0 || clock.mask == 0 {
                return None;
            }
            let queue = extension.create_cq_ex?(context, &raw mut wanted);
            (!queue.is_null()).then_some(Self { handle: queue.cast(), clock: Some(clock) })
        }
    }

    /// Takes up to `most`. `is_receive` tells which slots have a length and a sender.
    ///
    /// # Safety
    ///
    /// The queue is alive, and `context` is its own.
    pub unsafe fn poll(
        &mut self,
        context: *mut abi::IbvContext,
        most: usize,
        is_receive: impl Fn(usize) -> bool,
    ) -> Result<Vec<Completed>> {
        if let Some(clock) = self.clock {
            // SAFETY: the caller's promise.
            return unsafe { self.poll_timed(clock, most, is_receive) };
        }
        let mut batch = vec![abi::Completion::default(); most];
        // SAFETY: there is room for as many as are asked for.
        let count = unsafe { ((*context).poll_cq)(self.handle, most as c_int, batch.as_mut_ptr()) };
        batch.truncate(usize::try_from(count).context("the completion queue has failed")?);
        let completed = |entry: abi::Completion| Completed {
            slot: entry.wr_id as usize,
            status: entry.status,
            byte_len: entry.byte_len,
            src_qp: entry.src_qp,
            stamp: None,
        };
        Ok(batch.into_iter().map(completed).collect())
    }

    /// The order of calls is that of ibv_create_cq_ex(3).
    unsafe fn poll_timed(
        &mut self,
        clock: NicClock,
        most: usize,
        is_receive: impl Fn(usize) -> bool,
    ) -> Result<Vec<Completed>> {
        let queue = self.handle.cast::<abi::IbvCq>();
        let mut batch = Vec::new();
        // SAFETY: a queue with a clock is an extended one, and was made with these three fields.
        // They are read only between a poll that succeeded and its end.
        let code = unsafe {
            let mut code = ((*queue).start_poll)(queue, &mut 0);
            while code == 0 {
                let slot = (*queue).wr_id as usize;
                let status = (*queue).status;
                let mut entry = Completed { slot, status, byte_len: 0, src_qp: 0, stamp: None };
                if status == 0 {
                    entry.stamp =
                        Some(CompletionTime { ticks: ((*queue).read_completion_ts)(queue), clock });
                }
                if status == 0 && is_receive(slot) {
                    entry.byte_len = ((*queue).read_byte_len)(queue);
                    entry.src_qp = ((*queue).read_src_qp)(queue);
                }
                batch.push(entry);
                code = if batch.len() < most { ((*queue).next_poll)(queue) } else { libc::ENOENT };
            }
            if !batch.is_empty() {
                ((*queue).end_poll)(queue);
            }
            code
        };
        if code != libc::ENOENT {
            done(code, "poll the completion queue")?;
        }
        Ok(batch)
    }
}
