//! The slow path's two large steps: the full parser and the rules.
//!
//! They are global functions, which the verifier checks once each and not once for every way to
//! reach them; Linux 6.12 and older would otherwise give up. Such a function takes only the context
//! and numbers, so the packet travels in this CPU's scratch value.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use roce_common::control::Link;
use roce_common::key::Scope;
use roce_common::parse::{Layer, Mirrors, parse};
use roce_common::verdict::Verdict;

use crate::hook::{Copying, Hook, Tc, Xdp};
use crate::maps::{CONTROL, LINKS, SCRATCH};

/// `bank` names the copy of the policy that is in force.
pub trait Steps: Hook {
    fn dissect(self, bank: usize);
    fn judge(self, bank: usize) -> Verdict;
}

macro_rules! steps {
    ($hook:ty, $context:ty, $dissect:ident, $judge:ident) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $dissect(context: *mut $context, bank: u32) -> u32 {
            dissect(<$hook>::of(context), bank as usize & 1).is_some().into()
        }

        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $judge(context: *mut $context, bank: u32) -> u32 {
            judge(<$hook>::of(context), bank as usize & 1).unwrap_or(Verdict::PASS).0
        }

        impl Steps for $hook {
            #[inline(always)]
            fn dissect(self, bank: usize) {
                $dissect(self.context(), bank as u32);
            }

            #[inline(always)]
            fn judge(self, bank: usize) -> Verdict {
                Verdict($judge(self.context(), bank as u32))
            }
        }
    };
}

steps!(Xdp, xdp_md, dissect_xdp, judge_xdp);
steps!(Tc<false>, __sk_buff, dissect_ingress, judge_ingress);
steps!(Tc<true>, __sk_buff, dissect_egress, judge_egress);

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
fn judge(hook: impl Hook, bank: usize) -> Option<Verdict> {
    let (rules, scratch) = (&CONTROL.get(0)?.banks[bank].rules, SCRATCH.get_ptr(0)?);
    // SAFETY: the value is this CPU's own, and nothing writes these two parts after `dissect`.
    let (packet, link) = unsafe { (&(*scratch).packet, &(*scratch).link) };
    Some(rules.judge(packet, rules.first_match(packet, &link.rules, &hook)))
}
