//! The slow path's two large steps: one layer of the full parser, and the rules.
//!
//! They are global functions, which the verifier checks once each and not once for every way to
//! reach them; Linux 6.12 and older would otherwise give up. Such a function takes only the context
//! and numbers, so the packet travels in this CPU's scratch value.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use roce_common::control::Link;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{self, Layer, MAX_TUNNELS, Mirrors};
use roce_common::verdict::{Sender, UnknownSender, Verdict};

use crate::hook::{Copying, Hook, Tc, Xdp};
use crate::maps::{CONTROL, LINKS, SCRATCH, Scratch};

/// `bank` names the copy of the policy that is in force.
pub trait Steps: Hook {
    /// See [`parse::advance`].
    fn advance(self, bank: u32) -> bool;

    #[inline(always)]
    fn judge(self, bank: u32) -> Verdict {
        Verdict(judge_arrival(bank))
    }
}

impl Steps for Xdp {
    #[inline(always)]
    fn advance(self, bank: u32) -> bool {
        advance_xdp(self.context(), bank) != 0
    }
}

impl Steps for Tc<false> {
    #[inline(always)]
    fn advance(self, bank: u32) -> bool {
        advance_ingress(self.context(), bank) != 0
    }
}

impl Steps for Tc<true> {
    #[inline(always)]
    fn advance(self, bank: u32) -> bool {
        advance_egress(self.context(), bank) != 0
    }

    #[inline(always)]
    fn judge(self, bank: u32) -> Verdict {
        Verdict(judge_departure(self.context(), bank))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_xdp(context: *mut xdp_md, bank: u32) -> u32 {
    advance(Xdp::of(context), bank).unwrap_or(false).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_ingress(context: *mut __sk_buff, bank: u32) -> u32 {
    advance(Tc::<false>::of(context), bank).unwrap_or(false).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_egress(context: *mut __sk_buff, bank: u32) -> u32 {
    advance(Tc::<true>::of(context), bank).unwrap_or(false).into()
}

/// It takes no context: the compiler passes junk for an unused argument, which the verifier refuses.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn judge_arrival(bank: u32) -> u32 {
    judge(&UnknownSender, bank as usize & 1).unwrap_or(Verdict::PASS).0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn judge_departure(context: *mut __sk_buff, bank: u32) -> u32 {
    judge(&Tc::<true>::of(context), bank as usize & 1).unwrap_or(Verdict::PASS).0
}

/// Parses the packet into the scratch value.
#[inline(always)]
pub fn dissect(hook: impl Steps, bank: usize) -> Option<()> {
    // SAFETY: the value is this CPU's own, and this borrow ends before the steps take theirs.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    scratch.packet = Packet { len: hook.frame_len(), ..hook.arriving() };
    // Interface 0 stands for those that are not listed, such as a bond's members under XDP.
    let link = LINKS
        .get_ptr(Link::key(bank, scratch.packet.key.interface))
        .or_else(|| LINKS.get_ptr(Link::key(bank, 0)));
    // SAFETY: a hash map's value stays valid until the run ends.
    scratch.link = link.map_or_else(Link::default, |link| unsafe { *link });

    scratch.layer = Layer::ETHERNET;
    if scratch.link.is_raw_ip != 0 {
        scratch.layer = Layer::RAW_IP;
        scratch.packet.key.scope.0 |= Scope::RAW_IP;
    }
    for _ in 0..=MAX_TUNNELS {
        if !hook.advance(bank as u32) {
            break;
        }
    }
    Some(())
}

#[inline(always)]
fn advance(hook: impl Hook, bank: u32) -> Option<bool> {
    let unwraps = CONTROL.get(0)?.banks[bank as usize & 1].unwrap_mirrors.get() != 0;
    let mirrors = if unwraps { Mirrors::Everything } else { Mirrors::Opaque };
    // SAFETY: the value is this CPU's own, and the caller holds no borrow of it.
    let Scratch { packet, layer, header, .. } = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    Some(parse::advance(&mut Copying::new(hook, header), layer, mirrors, packet))
}

#[inline(always)]
fn judge(sender: &impl Sender, bank: usize) -> Option<Verdict> {
    let (rules, scratch) = (&CONTROL.get(0)?.banks[bank].rules, SCRATCH.get_ptr(0)?);
    // SAFETY: the value is this CPU's own, and nothing writes these two parts after `dissect`.
    let (packet, link) = unsafe { (&(*scratch).packet, &(*scratch).link) };
    Some(rules.judge(packet, rules.first_match(packet, &link.rules, sender)))
}
