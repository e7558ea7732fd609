//! The large steps: one layer of the full parser, the rules, and the fast path inside an envelope.
//!
//! They are global functions, which the verifier checks once each and not once for every way to
//! reach them; Linux 6.12 and older would otherwise give up. The slow path's packet travels in this
//! CPU's scratch value.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use roce_common::control::Link;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{self, Envelope, Layer, MAX_TUNNELS};
use roce_common::table::Stamp;
use roce_common::verdict::{Sender, UnknownSender, Verdict};

use crate::act::Fate;
use crate::fast;
use crate::hook::{Copying, Hook, Tc, Xdp};
use crate::maps::{CONTROL, LINKS, SCRATCH, Scratch};

/// `bank` names the copy of the policy that is in force.
pub trait Steps: Hook {
    /// See [`parse::advance`].
    fn advance(self, stamp: Stamp) -> bool;

    /// See [`fast::enveloped`].
    fn enveloped(self, envelope: &Envelope) -> Option<Fate>;

    #[inline(always)]
    fn judge(self, bank: u32) -> Verdict {
        Verdict(judge_arrival(bank))
    }
}

impl Steps for Xdp {
    #[inline(always)]
    fn advance(self, stamp: Stamp) -> bool {
        advance_xdp(self.context(), stamp.0) != 0
    }

    #[inline(always)]
    fn enveloped(self, envelope: &Envelope) -> Option<Fate> {
        fate_of(enveloped_xdp(self.context(), envelope))
    }
}

impl Steps for Tc<false> {
    #[inline(always)]
    fn advance(self, stamp: Stamp) -> bool {
        advance_ingress(self.context(), stamp.0) != 0
    }

    #[inline(always)]
    fn enveloped(self, envelope: &Envelope) -> Option<Fate> {
        fate_of(enveloped_ingress(self.context(), envelope))
    }
}

impl Steps for Tc<true> {
    #[inline(always)]
    fn advance(self, stamp: Stamp) -> bool {
        advance_egress(self.context(), stamp.0) != 0
    }

    #[inline(always)]
    fn enveloped(self, envelope: &Envelope) -> Option<Fate> {
        fate_of(enveloped_egress(self.context(), envelope))
    }

    #[inline(always)]
    fn judge(self, bank: u32) -> Verdict {
        Verdict(judge_departure(self.context(), bank))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_xdp(context: *mut xdp_md, stamp: u64) -> u32 {
    advance(Xdp::of(context), Stamp(stamp)).unwrap_or(false).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_ingress(context: *mut __sk_buff, stamp: u64) -> u32 {
    advance(Tc::<false>::of(context), Stamp(stamp)).unwrap_or(false).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_egress(context: *mut __sk_buff, stamp: u64) -> u32 {
    advance(Tc::<true>::of(context), Stamp(stamp)).unwrap_or(false).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn enveloped_xdp(context: *mut xdp_md, envelope: *const Envelope) -> u32 {
    enveloped(Xdp::of(context), envelope)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn enveloped_ingress(context: *mut __sk_buff, envelope: *const Envelope) -> u32 {
    enveloped(Tc::<false>::of(context), envelope)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn enveloped_egress(context: *mut __sk_buff, envelope: *const Envelope) -> u32 {
    enveloped(Tc::<true>::of(context), envelope)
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

/// A [`Fate`], or zero.
#[inline(always)]
fn enveloped(hook: impl Hook, envelope: *const Envelope) -> u32 {
    // SAFETY: every caller passes a reference. The verifier cannot know that, and wants the test
    // for null, which `black_box` keeps the compiler from removing.
    let envelope = unsafe { core::hint::black_box(envelope).as_ref() };
    envelope
        .and_then(|envelope| fast::enveloped::<true>(hook, envelope))
        .map_or(0, |fate| fate as u32)
}

#[inline(always)]
fn fate_of(number: u32) -> Option<Fate> {
    [Fate::Pass, Fate::Drop].into_iter().find(|fate| *fate as u32 == number)
}

/// Parses the packet into the scratch value.
#[inline(always)]
pub fn dissect(hook: impl Steps, stamp: Stamp) -> Option<()> {
    let bank = stamp.bank();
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
        if !hook.advance(stamp) {
            break;
        }
    }
    Some(())
}

#[inline(always)]
fn advance(hook: impl Hook, stamp: Stamp) -> Option<bool> {
    // SAFETY: the value is this CPU's own, and the caller holds no borrow of it.
    let Scratch { packet, layer, header, .. } = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    Some(parse::advance(&mut Copying::new(hook, header), layer, stamp.mirrors(), packet))
}

#[inline(always)]
fn judge(sender: &impl Sender, bank: usize) -> Option<Verdict> {
    let (rules, scratch) = (&CONTROL.get(0)?.banks[bank].rules, SCRATCH.get_ptr(0)?);
    // SAFETY: the value is this CPU's own, and nothing writes these two parts after `dissect`.
    let (packet, link) = unsafe { (&(*scratch).packet, &(*scratch).link) };
    Some(rules.judge(packet, rules.first_match(packet, &link.rules, sender)))
}
