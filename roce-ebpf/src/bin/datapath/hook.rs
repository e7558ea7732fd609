//! What differs between XDP and tc. Every access to a packet or its context is in this file.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{__sk_buff, xdp_md};
use aya_ebpf::helpers::generated as helper;
use roce_common::count::Volume;
use roce_common::frame::{Bytes, Frame, be16};
use roce_common::key::{Direction, Scope};
use roce_common::packet::Packet;
use roce_common::parse::{ETHERNET_LEN, ethertype};
use roce_common::verdict::Sender;

pub trait Hook: Copy + EbpfContext {
    const IS_XDP: bool = false;

    fn interface(self) -> u32;
    /// A packet with the interface, direction and any VLAN tag that the NIC took out.
    fn arriving(self) -> Packet;
    /// The start and end of the part that can be read directly.
    fn linear(self) -> (usize, usize);
    fn frame_len(self) -> u32;
    /// The same, where knowing the end of the IP packet can save a call.
    #[inline(always)]
    fn frame_len_given(self, _declared_end: Option<u32>) -> u32 {
        self.frame_len()
    }
    /// It is a GSO or GRO buffer.
    fn is_segmented(self) -> bool;
    fn volume(self, packet: &Packet) -> Volume;
    /// The sending socket's cgroup, or zero.
    fn cgroup(self) -> u64;
    fn load<const N: usize>(self, offset: u32, into: &mut [u8; N]) -> bool;
    fn store<T: Copy>(self, offset: u32, bytes: &T) -> bool;
    /// Keeps a sum that the NIC has computed right, after one 16-bit word has changed.
    #[inline(always)]
    fn correct_sum(self, _old: u16, _new: u16) {}
}

/// Reads a field of the context, which the kernel keeps alive for the whole run.
macro_rules! context {
    ($hook:ident.$field:ident) => {{
        let context = $hook.0;
        // SAFETY: the pointer is the program's context. The read is volatile because the verifier
        // only accepts loads of a whole field straight from that pointer.
        unsafe { (&raw const (*context).$field).read_volatile() }
    }};
}

#[derive(Clone, Copy)]
pub struct Tc<const EGRESS: bool>(*mut __sk_buff);

impl<const EGRESS: bool> Tc<EGRESS> {
    #[inline(always)]
    pub fn of(context: *mut __sk_buff) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub fn context(self) -> *mut __sk_buff {
        self.0
    }
}

impl<const EGRESS: bool> EbpfContext for Tc<EGRESS> {
    fn as_ptr(&self) -> *mut c_void {
        self.0.cast()
    }
}

impl<const EGRESS: bool> Hook for Tc<EGRESS> {
    #[inline(always)]
    fn interface(self) -> u32 {
        context!(self.ifindex)
    }

    #[inline(always)]
    fn arriving(self) -> Packet {
        let direction = if EGRESS { Direction::Egress } else { Direction::Ingress };
        let mut packet = Packet::arriving(self.interface(), Scope::of(Some(direction)));
        if context!(self.vlan_present) != 0 {
            packet.push_tag(context!(self.vlan_tci) as u16);
            packet.stripped_len = 4;
        }
        packet
    }

    #[inline(always)]
    fn linear(self) -> (usize, usize) {
        (context!(self.data) as usize, context!(self.data_end) as usize)
    }

    #[inline(always)]
    fn frame_len(self) -> u32 {
        context!(self.len)
    }

    #[inline(always)]
    fn is_segmented(self) -> bool {
        context!(self.gso_size) != 0
    }

    #[inline(always)]
    fn volume(self, packet: &Packet) -> Volume {
        match context!(self.gso_size) {
            0 => Volume::single(packet),
            size => Volume::segmented(packet, context!(self.gso_segs), size),
        }
    }

    #[inline(always)]
    fn cgroup(self) -> u64 {
        // SAFETY: the helper gets the program's context.
        if EGRESS { unsafe { helper::bpf_skb_cgroup_id(self.0) } } else { 0 }
    }

    #[inline(always)]
    fn load<const N: usize>(self, offset: u32, into: &mut [u8; N]) -> bool {
        let into = into.as_mut_ptr().cast();
        // SAFETY: the helper gets the program's context and room for N bytes.
        unsafe { helper::bpf_skb_load_bytes(self.0.cast(), offset, into, N as u32) == 0 }
    }

    // With a direct write anywhere in the program, the kernel makes the headers of each cloned buffer
    // writable before the first instruction (Linux 6.12, `bpf_unclone_prologue`). So only a program
    // that is loaded to rewrite has one. TCP sends clones, but their headers are their own
    // (`skb_clone_writable`), and nothing is copied.
    #[inline(always)]
    fn store<T: Copy>(self, offset: u32, bytes: &T) -> bool {
        if is_loaded_to_rewrite() && write_in_place(self, offset, bytes) {
            return true;
        }
        core::hint::cold_path();
        // Only this copy needs a place on the stack.
        let bytes = *bytes;
        let (from, len) = ((&raw const bytes).cast(), size_of::<T>() as u32);
        // SAFETY: the helper gets the program's context and `len` readable bytes.
        unsafe { helper::bpf_skb_store_bytes(self.0, offset, from, len, 0) == 0 }
    }

    #[inline(always)]
    fn correct_sum(self, old: u16, new: u16) {
        // SAFETY: the helper gets the program's context. It fails if there is no such sum.
        unsafe { helper::bpf_csum_update(self.0, u32::from(!old) + u32::from(new)) };
    }
}

impl Sender for Tc<true> {
    #[inline(always)]
    fn cgroup_at(&self, level: u32) -> u64 {
        // SAFETY: the helper gets the program's context.
        unsafe { helper::bpf_skb_ancestor_cgroup_id(self.0, level as i32) }
    }
}

#[derive(Clone, Copy)]
pub struct Xdp(*mut xdp_md);

impl Xdp {
    #[inline(always)]
    pub fn of(context: *mut xdp_md) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub fn context(self) -> *mut xdp_md {
        self.0
    }
}

impl EbpfContext for Xdp {
    fn as_ptr(&self) -> *mut c_void {
        self.0.cast()
    }
}

impl Hook for Xdp {
    const IS_XDP: bool = true;

    #[inline(always)]
    fn interface(self) -> u32 {
        context!(self.ingress_ifindex)
    }

    #[inline(always)]
    fn arriving(self) -> Packet {
        Packet::arriving(self.interface(), Scope::of(Some(Direction::Ingress)))
    }

    #[inline(always)]
    fn linear(self) -> (usize, usize) {
        (context!(self.data) as usize, context!(self.data_end) as usize)
    }

    #[inline(always)]
    fn frame_len(self) -> u32 {
        // SAFETY: the helper gets the program's context.
        unsafe { helper::bpf_xdp_get_buff_len(self.0) as u32 }
    }

    // A packet that ends in the linear part has no fragments behind it.
    #[inline(always)]
    fn frame_len_given(self, declared_end: Option<u32>) -> u32 {
        let (start, end) = self.linear();
        match (declared_end, (end - start) as u32) {
            (Some(declared_end), linear) if declared_end <= linear => linear,
            _ => self.frame_len(),
        }
    }

    #[inline(always)]
    fn is_segmented(self) -> bool {
        false
    }

    #[inline(always)]
    fn volume(self, packet: &Packet) -> Volume {
        Volume::single(packet)
    }

    #[inline(always)]
    fn cgroup(self) -> u64 {
        0
    }

    #[inline(always)]
    fn load<const N: usize>(self, offset: u32, into: &mut [u8; N]) -> bool {
        // SAFETY: the helper gets the program's context and room for N bytes.
        unsafe {
            helper::bpf_xdp_load_bytes(self.0, offset, into.as_mut_ptr().cast(), N as u32) == 0
        }
    }

    #[inline(always)]
    fn store<T: Copy>(self, offset: u32, bytes: &T) -> bool {
        if write_in_place(self, offset, bytes) {
            return true;
        }
        core::hint::cold_path();
        let mut bytes = *bytes;
        let (from, len) = ((&raw mut bytes).cast(), size_of::<T>() as u32);
        // SAFETY: the helper gets the program's context and `len` bytes, which it only reads.
        unsafe { helper::bpf_xdp_store_bytes(self.0, offset, from, len) == 0 }
    }
}

/// Set by the loader. While it is zero, the verifier never reaches tc's direct write.
#[unsafe(no_mangle)]
static LOADED_TO_REWRITE: u8 = 0;

#[inline(always)]
fn is_loaded_to_rewrite() -> bool {
    // SAFETY: it is a live static. The read is volatile because the loader changes the value.
    unsafe { (&raw const LOADED_TO_REWRITE).read_volatile() != 0 }
}

/// False if the place is not in the part that can be written directly.
#[inline(always)]
fn write_in_place<T: Copy>(hook: impl Hook, offset: u32, bytes: &T) -> bool {
    let (start, end) = hook.linear();
    // The verifier needs a bound.
    let place = start + (offset & 0xff) as usize;
    if offset > 0xff || place + size_of::<T>() > end {
        return false;
    }
    // SAFETY: the place lies inside the packet, as was just checked.
    unsafe { (place as *mut T).write_unaligned(*bytes) };
    true
}

/// Reads headers in place, at offsets for which the verifier knows a bound.
pub struct Direct {
    start: usize,
    end: usize,
}

impl Direct {
    #[inline(always)]
    pub fn new(hook: impl Hook) -> Self {
        let (start, end) = hook.linear();
        Self { start, end }
    }
}

impl Bytes for Direct {
    #[inline(always)]
    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]> {
        let header = self.start + offset as usize;
        // SAFETY: the bytes lie inside the packet, as was just checked, and need no alignment. No
        // packet is at address zero; saying so spares the caller's test for `None`.
        (header + N <= self.end).then(|| unsafe {
            core::hint::assert_unchecked(header != 0);
            &*(header as *const [u8; N])
        })
    }
}

/// The same, with the frame's length.
pub struct Measured {
    direct: Direct,
    len: u32,
}

impl Measured {
    #[inline(always)]
    pub fn new(hook: impl Hook) -> Self {
        let mut direct = Direct::new(hook);
        Self { len: hook.frame_len_given(declared_end(&mut direct)), direct }
    }
}

/// Where the outermost IP packet says that it ends, if it is IPv4 behind at most one tag.
#[inline(always)]
fn declared_end(frame: &mut Direct) -> Option<u32> {
    let start = frame.header::<22>(0)?;
    let (offset, len) = match (be16::<12, 22>(start), be16::<16, 22>(start)) {
        (ethertype::IPV4, len) => (ETHERNET_LEN, len),
        (ethertype::VLAN, ethertype::IPV4) => (ETHERNET_LEN + 4, be16::<20, 22>(start)),
        _ => return None,
    };
    (len != 0).then_some(offset + u32::from(len))
}

impl Bytes for Measured {
    #[inline(always)]
    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]> {
        self.direct.header(offset)
    }
}

impl Frame for Measured {
    #[inline(always)]
    fn wire_len(&self) -> u32 {
        self.len
    }
}

/// Copies headers out, which works at any offset and across fragments.
pub struct Copying<'a, H> {
    hook: H,
    buffer: &'a mut [u8; 40],
    len: u32,
}

impl<'a, H: Hook> Copying<'a, H> {
    #[inline(always)]
    pub fn new(hook: H, buffer: &'a mut [u8; 40]) -> Self {
        Self { hook, buffer, len: hook.frame_len() }
    }
}

impl<H: Hook> Bytes for Copying<'_, H> {
    #[inline(always)]
    fn header<const N: usize>(&mut self, offset: u32) -> Option<&[u8; N]> {
        let header = self.buffer.first_chunk_mut()?;
        self.hook.load(offset, header).then_some(header)
    }
}

impl<H: Hook> Frame for Copying<'_, H> {
    #[inline(always)]
    fn wire_len(&self) -> u32 {
        self.len
    }
}
