//! The large steps: one layer of the full parser, the rules, and the fast path inside an envelope.
//!
//! They are global functions, which the verifier checks once each and not once for every way to
//! reach them; Linux 6.12 and older would otherwise give up. The slow path's packet travels in this
//! CPU's scratch value.
//!
//! aya tells functions apart by their address alone (aya-obj, `linked_functions` in relocation.rs).
//! The first of these by name shares address 0 with ingress's slow path, so it must be egress's own.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use roce_common::control::Link;
use roce_common::frame::{be16, field};
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{self, Envelope, Layer, MAX_TUNNELS, ethertype};
use roce_common::plain;
use roce_common::table::Stamp;
use roce_common::tenant::OfTenant;
use roce_common::verdict::{BATCHES, Sender, Target, UnknownSender, Verdict};

use crate::act::Fate;
use crate::fast;
use crate::hook::{Copying, Hook, Measured, Tc, Xdp};
use crate::maps::{CONTROL, LINKS, SCRATCH, Scratch, rules_of_tenant};

/// Two MAC addresses and a VLAN tag.
const START_LEN: usize = 16;
const NO_RULE: Target = Target(u32::MAX);

/// What the rules say. It is one word, as a global function returns no more.
#[derive(Clone, Copy)]
pub struct Judgement(u32);

impl Judgement {
    const UNIDENTIFIED: u32 = 1 << Verdict::BITS;

    #[inline(always)]
    pub fn verdict(self) -> Verdict {
        Verdict(self.0 & (Self::UNIDENTIFIED - 1))
    }

    /// It passes only because its tenant is not known yet.
    #[inline(always)]
    pub fn is_unidentified(self) -> bool {
        self.0 & Self::UNIDENTIFIED != 0
    }
}

pub trait Steps: Hook {
    /// See [`parse::advance`].
    fn advance(self, stamp: Stamp) -> bool;

    /// Puts [`Envelope::deeper`] in its place. False if there is none.
    fn deepen(self, envelope: &mut Envelope, stamp: Stamp) -> bool;

    /// See [`fast::enveloped`].
    fn enveloped(self, envelope: &Envelope) -> Option<Fate>;

    #[inline(always)]
    fn judge(self, stamp: Stamp) -> Judgement {
        judge(stamp, |bank, batch| match_arrival(bank, batch))
    }
}

impl Steps for Xdp {
    #[inline(always)]
    fn advance(self, stamp: Stamp) -> bool {
        advance_xdp(self.context(), stamp.0) != 0
    }

    #[inline(always)]
    fn deepen(self, envelope: &mut Envelope, stamp: Stamp) -> bool {
        deepen_xdp(self.context(), envelope, stamp.0) != 0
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
    fn deepen(self, envelope: &mut Envelope, stamp: Stamp) -> bool {
        deepen_ingress(self.context(), envelope, stamp.0) != 0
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
    fn deepen(self, envelope: &mut Envelope, stamp: Stamp) -> bool {
        deepen_egress(self.context(), envelope, stamp.0) != 0
    }

    #[inline(always)]
    fn enveloped(self, envelope: &Envelope) -> Option<Fate> {
        fate_of(enveloped_egress(self.context(), envelope))
    }

    #[inline(always)]
    fn judge(self, stamp: Stamp) -> Judgement {
        core::hint::black_box(find_tenant(self.context(), stamp.0));
        judge(stamp, |bank, batch| match_departure(self.context(), bank, batch))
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
extern "C" fn deepen_xdp(context: *mut xdp_md, envelope: *mut Envelope, stamp: u64) -> u32 {
    deepen(Xdp::of(context), envelope, Stamp(stamp)).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn deepen_ingress(context: *mut __sk_buff, envelope: *mut Envelope, stamp: u64) -> u32 {
    deepen(Tc::<false>::of(context), envelope, Stamp(stamp)).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn deepen_egress(context: *mut __sk_buff, envelope: *mut Envelope, stamp: u64) -> u32 {
    deepen(Tc::<true>::of(context), envelope, Stamp(stamp)).is_some().into()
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
extern "C" fn match_arrival(bank: u32, batch: u32) -> u32 {
    first_in(&UnknownSender, bank, batch).unwrap_or(NO_RULE).0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn match_departure(context: *mut __sk_buff, bank: u32, batch: u32) -> u32 {
    let Some(scratch) = SCRATCH.get(0) else { return NO_RULE.0 };
    let sender = OfTenant(&Tc::<true>::of(context), &scratch.tenant);
    first_in(&sender, bank, batch).unwrap_or(NO_RULE).0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn verdict_for(bank: u32, target: u32) -> u32 {
    let (Some(control), Some(scratch)) = (CONTROL.get(0), SCRATCH.get(0)) else {
        return Verdict::PASS.0;
    };
    let rule = (target != NO_RULE.0).then_some(Target(target));
    control.banks[bank as usize & 1].rules.judge(&scratch.packet, rule).0
}

/// Puts the rules of the sending socket's tenant into the scratch value.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_tenant(context: *mut __sk_buff, stamp: u64) -> u32 {
    let Some(scratch) = SCRATCH.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value is this CPU's own, and nothing borrows this part of it now.
    unsafe { (*scratch).tenant = rules_of_tenant(&Tc::<true>::of(context), Stamp(stamp)) };
    1
}

/// A VLAN or macvlan that defers to this interface still has its rules. The scratch value has the
/// frame's start, and the packet as it arrives.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn merge_rules_of_uppers(bank: u32) -> u32 {
    let Some(scratch) = SCRATCH.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value is this CPU's own, and the caller's borrow of it has ended.
    let Scratch { packet, link, header, .. } = unsafe { &mut *scratch };
    let (bank, scope) = (bank as usize & 1, packet.key.scope);
    let own_mac = if scope.has(Scope::EGRESS) {
        field::<6, 6, 40>(header)
    } else {
        field::<0, 6, 40>(header)
    };
    let is_tagged = [ethertype::VLAN, ethertype::QINQ].contains(&be16::<12, 40>(header));
    let vlan = scope.vlan().or(is_tagged.then(|| be16::<14, 40>(header) & 0xfff));
    let by_vlan = Link::vlan_key(bank, packet.key.interface, vlan.unwrap_or(0));
    let mut found = 0;
    for key in [Link::mac_key(bank, own_mac), by_vlan] {
        if let Some(upper) = LINKS.get_ptr(key) {
            // SAFETY: a hash map's value stays valid until the run ends.
            let rules = unsafe { (*upper).rules };
            link.rules = core::array::from_fn(|word| link.rules[word] | rules[word]);
            found += 1;
        }
    }
    found
}

#[inline(always)]
fn deepen(hook: impl Hook, envelope: *mut Envelope, stamp: Stamp) -> Option<()> {
    // SAFETY: as in `enveloped`.
    let envelope = unsafe { core::hint::black_box(envelope).as_mut() }?;
    *envelope = envelope.deeper(&mut Measured::new(hook), stamp.mirrors())?;
    Some(())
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

/// Parses the packet into the scratch value. `None` if it is left to another interface.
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

    if scratch.link.flags & Link::DEFERS != 0 {
        return None;
    }

    scratch.layer = Layer::ETHERNET;
    if scratch.link.flags & Link::RAW_IP != 0 {
        scratch.layer = Layer::RAW_IP;
        scratch.packet.key.scope.0 |= Scope::RAW_IP;
    } else if !stamp.has(Stamp::PLAIN_LINKS)
        && hook.load::<START_LEN>(0, scratch.header.first_chunk_mut()?)
    {
        core::hint::black_box(merge_rules_of_uppers(bank as u32));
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
    // Most first packets are plain, and each header that is copied out takes three calls.
    let is_outermost = !packet.key.scope.has(Scope::TUNNELLED | Scope::RAW_IP);
    if is_outermost
        && !stamp.has(Stamp::MIRROR)
        && plain::parse(&mut Measured::new(hook), packet).is_some()
    {
        return Some(false);
    }
    Some(parse::advance(&mut Copying::new(hook, header), layer, stamp.mirrors(), packet))
}

/// `first_in` takes a bank and a batch of its rules, and gives a [`Target`] or [`NO_RULE`].
#[inline(always)]
fn judge(stamp: Stamp, first_in: impl Fn(u32, u32) -> u32) -> Judgement {
    let bank = stamp.bank() as u32;
    let Some(control) = CONTROL.get(0) else { return Judgement(Verdict::PASS.0) };
    let has_rules = |batch: &u32| control.banks[stamp.bank()].rules.has_batch(*batch);
    let mut targets =
        (0..BATCHES as u32).take_while(has_rules).map(|batch| Target(first_in(bank, batch)));
    match targets.find(|target| *target != NO_RULE).unwrap_or(NO_RULE) {
        Target::UNIDENTIFIED => Judgement(Judgement::UNIDENTIFIED),
        target => Judgement(verdict_for(bank, target.0)),
    }
}

#[inline(always)]
fn first_in(sender: &impl Sender, bank: u32, batch: u32) -> Option<Target> {
    let (rules, scratch) = (&CONTROL.get(0)?.banks[bank as usize & 1].rules, SCRATCH.get(0)?);
    rules.first_in(batch, &scratch.packet, &scratch.link.rules, sender)
}
