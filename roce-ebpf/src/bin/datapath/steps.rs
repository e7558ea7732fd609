//! The slow path's two large steps: the full parser and the rules.
//!
//! They are global functions, which the verifier checks once each and not once for every way to
//! reach them; Linux 6.12 and older would otherwise give up. Such a function takes only the context
//! and numbers, so the packet travels in this CPU's scratch value.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use roce_common::control::Link;
use roce_common::key::Scope;
use roce_common::parse::{Layer, Mirrors, parse};
use roce_common::verdict::{Sender, UnknownSender, Verdict};

use crate::hook::{Copying, Hook, Tc, Xdp};
use crate::maps::{CONTROL, LINKS, SCRATCH};

/// `bank` names the copy of the policy that is in force.
pub trait Steps: Hook {
    fn dissect(self, bank: u32);

    #[inline(always)]
    fn judge(self, bank: u32) -> Verdict {
        Verdict(judge_arrival(bank))
    }
}

impl Steps for Xdp {
    #[inline(always)]
    fn dissect(self, bank: u32) {
        dissect_xdp(self.context(), bank);
    }
}

impl Steps for Tc<false> {
    #[inline(always)]
    fn dissect(self, bank: u32) {
        dissect_ingress(self.context(), bank);
    }
}

impl Steps for Tc<true> {
    #[inline(always)]
    fn dissect(self, bank: u32) {
        dissect_egress(self.context(), bank);
    }

    #[inline(always)]
    fn judge(self, bank: u32) -> Verdict {
        Verdict(judge_departure(self.context(), bank))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn dissect_xdp(context: *mut xdp_md, bank: u32) -> u32 {
    dissect(Xdp::of(context), bank as usize & 1).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn dissect_ingress(context: *mut __sk_buff, bank: u32) -> u32 {
    dissect(Tc::<false>::of(context), bank as usize & 1).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn dissect_egress(context: *mut __sk_buff, bank: u32) -> u32 {
    dissect(Tc::<true>::of(context), bank as usize & 1).is_some().into()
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

#[inline(always)]
fn dissect(hook: impl Hook, bank: usize) -> Option<()> {
    // SAFETY: the value is this CPU's own, and the caller borrows it only afterwards.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    scratch.packet = hook.arriving();
    // Interface 0 stands for those that are not listed, such as a bond's members under XDP.
    let link = LINKS
        .get_ptr(Link::key(bank, scratch.packet.key.interface))
        .or_else(|| LINKS.get_ptr(Link::key(bank, 0)));
    // SAFETY: a hash map's value stays valid until the run ends.
    scratch.link = link.map_or_else(Link::default, |link| unsafe { *link });

    let mut first = Layer::ETHERNET;
    if scratch.link.is_raw_ip != 0 {
        first = Layer::RAW_IP;
        scratch.packet.key.scope.0 |= Scope::RAW_IP;
    }
    let unwraps = CONTROL.get(0)?.banks[bank].unwrap_mirrors.get() != 0;
    let mirrors = if unwraps { Mirrors::Unwrap } else { Mirrors::Opaque };
    parse(&mut Copying::new(hook, &mut scratch.header), first, mirrors, &mut scratch.packet);
    Some(())
}

#[inline(always)]
fn judge(sender: &impl Sender, bank: usize) -> Option<Verdict> {
    let (rules, scratch) = (&CONTROL.get(0)?.banks[bank].rules, SCRATCH.get_ptr(0)?);
    // SAFETY: the value is this CPU's own, and nothing writes these two parts after `dissect`.
    let (packet, link) = unsafe { (&(*scratch).packet, &(*scratch).link) };
    Some(rules.judge(packet, rules.first_match(packet, &link.rules, sender)))
}
