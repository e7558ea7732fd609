//! Programs that the benchmark and the tests compare rocemark with. They are not in the product.
#![no_std]
#![no_main]

use aya_ebpf::bindings::xdp_action::{XDP_ABORTED, XDP_PASS};
use aya_ebpf::bindings::{BPF_NOEXIST, TC_ACT_OK, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::macros::{classifier, map, xdp};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, PerCpuHashMap, ProgramArray};
use aya_ebpf::programs::{TcContext, XdpContext};
use roce_common::frame::{be16, be32, raw64};
use roce_common::packet::ROCE_PORT;
use roce_common::parse::{ethertype, protocol};
use roce_common::shared::Shared64;

roce_ebpf::bpf_object!();

#[xdp(frags)]
pub fn empty_xdp(_ctx: XdpContext) -> u32 {
    XDP_PASS
}

#[classifier]
pub fn empty_tc(_ctx: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

#[xdp(frags)]
pub fn baseline_xdp(ctx: XdpContext) -> u32 {
    count_in_hash_map(ctx.data(), ctx.data_end());
    XDP_PASS
}

#[classifier]
pub fn baseline_tc(ctx: TcContext) -> i32 {
    count_in_hash_map(ctx.data(), ctx.data_end());
    TC_ACT_UNSPEC
}

#[xdp(frags)]
pub fn per_cpu_xdp(ctx: XdpContext) -> u32 {
    count_in_per_cpu_map(ctx.data(), ctx.data_end());
    XDP_PASS
}

#[classifier]
pub fn per_cpu_tc(ctx: TcContext) -> i32 {
    count_in_per_cpu_map(ctx.data(), ctx.data_end());
    TC_ACT_UNSPEC
}

/// A test run repeats one packet. The drivers turn it into a stream before each run of the program
/// that is measured.
#[xdp(frags)]
pub fn driver_xdp(ctx: XdpContext) -> u32 {
    next_packet(ctx.data(), ctx.data_end());
    // SAFETY: the benchmark puts only XDP programs there.
    unsafe { MEASURED_XDP.tail_call(&ctx, 0) };
    XDP_ABORTED
}

#[classifier]
pub fn driver_tc(ctx: TcContext) -> i32 {
    next_packet(ctx.data(), ctx.data_end());
    // SAFETY: the benchmark puts only tc programs there.
    unsafe { MEASURED_TC.tail_call(&ctx, 0) };
    TC_ACT_SHOT
}

#[map]
static MEASURED_XDP: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[map]
static MEASURED_TC: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// The next flow, the next PSN, the number of flows, where their id lies in the frame, an IPv4 ToS
/// byte to put back unless it is zero, the bits of the PSN to keep, and those to flip.
#[map]
static STREAM: PerCpuArray<[u32; 7]> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn next_packet(start: usize, end: usize) -> Option<()> {
    // SAFETY: the value is this CPU's own.
    let [flow, psn, flows, offset, tos, keep, flip] = unsafe { &mut *STREAM.get_ptr_mut(0)? };
    let id = start + (*offset & 0xff) as usize;
    if id + 8 > end || start + 16 > end {
        return None;
    }
    // SAFETY: both places lie inside the packet, as was just checked.
    unsafe {
        (id as *mut [u32; 2])
            .write_unaligned([(*flow + 2).to_be(), (*psn & *keep ^ *flip).to_be()]);
        if *tos != 0 {
            ((start + 15) as *mut u8).write(*tos as u8);
        }
    }
    (*flow, *psn) = if *flow + 1 < *flows { (*flow + 1, *psn) } else { (0, psn.wrapping_add(1)) };
    Some(())
}

/// Stands in for a CNI's program: it counts, and ends the chain.
#[classifier]
pub fn neighbour_tc(_ctx: TcContext) -> i32 {
    if let Some(packets) = NEIGHBOUR.get(0) {
        packets.add(1);
    }
    TC_ACT_OK
}

#[map]
static NEIGHBOUR: Array<Shared64> = Array::with_max_entries(1, 0);

/// Packets and bytes by a 48-byte key.
#[map]
static BASELINE: HashMap<[u64; 6], [Shared64; 2]> = HashMap::with_max_entries(65536, 0);

#[map]
static PER_CPU: PerCpuHashMap<[u64; 6], [u64; 2]> = PerCpuHashMap::with_max_entries(65536, 0);

#[inline(always)]
fn key_of(frame: &Linear) -> Option<[u64; 6]> {
    let mut key = [0; 6];
    key[4] = match be16::<12, 14>(frame.at(0)?) {
        ethertype::IPV4 => {
            let ip = frame.at::<20>(14).filter(|ip| ip[0] == 0x45)?;
            key[0] = raw64::<12, 20>(ip);
            frame.flow_id(ip[9], 34)?
        }
        ethertype::IPV6 => {
            let ip = frame.at::<40>(14)?;
            (key[0], key[1]) = (raw64::<8, 40>(ip), raw64::<16, 40>(ip));
            (key[2], key[3]) = (raw64::<24, 40>(ip), raw64::<32, 40>(ip));
            frame.flow_id(ip[6], 54)?
        }
        _ => return None,
    };
    Some(key)
}

/// The other usual design, which needs no atomic addition.
#[inline(always)]
fn count_in_per_cpu_map(start: usize, end: usize) -> Option<()> {
    let key = &key_of(&Linear { start, end })?;
    let Some(counters) = PER_CPU.get_ptr_mut(key) else {
        return PER_CPU.insert(key, [0; 2], BPF_NOEXIST.into()).ok();
    };
    // SAFETY: the value is this CPU's own, and stays valid until the run ends.
    let [packets, bytes] = unsafe { &mut *counters };
    *packets += 1;
    *bytes += (end - start) as u64;
    Some(())
}

/// The usual design at its leanest: parse, look up, and two atomic additions.
#[inline(always)]
fn count_in_hash_map(start: usize, end: usize) -> Option<()> {
    // By reference, so that the baseline is not charged for a copy.
    let key = &key_of(&Linear { start, end })?;
    let Some(counters) = BASELINE.get_ptr(key) else {
        return BASELINE.insert(key, <[Shared64; 2]>::default(), BPF_NOEXIST.into()).ok();
    };
    // SAFETY: a hash map's value stays valid until the run ends.
    let [packets, bytes] = unsafe { &*counters };
    packets.add(1);
    bytes.add((end - start) as u64);
    Some(())
}

struct Linear {
    start: usize,
    end: usize,
}

impl Linear {
    #[inline(always)]
    fn at<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        let header = self.start + offset;
        // SAFETY: the bytes lie inside the packet, as was just checked, and need no alignment.
        (header + N <= self.end).then(|| unsafe { &*(header as *const [u8; N]) })
    }

    #[inline(always)]
    fn flow_id(&self, protocol: u8, offset: usize) -> Option<u64> {
        let header = self.at::<20>(offset)?;
        match protocol {
            protocol::UDP if be16::<2, 20>(header) == ROCE_PORT => {
                Some(u64::from(be32::<12, 20>(header) & 0xff_ffff))
            }
            protocol::TCP => Some(u64::from(be32::<0, 20>(header)) | 1 << 32),
            _ => None,
        }
    }
}
