//! The path of a plain packet whose flow and verdict are known.

use roce_common::control::Control;
use roce_common::count::{Outcome, Volume};
use roce_common::packet::{Class, Packet, tcp};
use roce_common::parse::Envelope;
use roce_common::plain::{Handler, Plain, recognise};
use roce_common::table::{Cached, Slot, Stamp};

use crate::act::{Fate, consume, count, enforce, set_tos};
use crate::flows;
use crate::hook::{Direct, Hook};
use crate::maps::CONTROL;

/// A bare packet, whose flow is in the first place to look. `None` means that nothing was counted
/// or changed.
#[inline(always)]
pub fn at_home(hook: impl Hook) -> Option<Fate> {
    let control = CONTROL.get(0)?;
    recognise(&mut Direct::new(hook), AtHome(KnownFlow { hook, control }))
}

/// The same for one behind tags or in a tunnel. With `SEARCHES`, also for the few flows that found
/// that place taken.
#[inline(always)]
pub fn enveloped<const SEARCHES: bool>(hook: impl Hook, envelope: &Envelope) -> Option<Fate> {
    let control = CONTROL.get(0)?;
    envelope.recognise(
        &mut Direct::new(hook),
        Enveloped::<_, SEARCHES>(KnownFlow { hook, control }, envelope),
    )
}

struct AtHome<H>(KnownFlow<H>);

impl<H: Hook> Handler for AtHome<H> {
    type Output = Fate;

    #[inline(always)]
    fn handle(self, plain: Plain<'_>) -> Option<Fate> {
        let Self(flow) = self;
        let mut packet = flow.hook.arriving();
        packet.key = plain.key(packet.key)?;
        let slot = flows::at_home(flow.control, &packet.key, plain.is_v6)?;
        packet.len = flow.hook.frame_len_given(plain.declared_end());
        if plain.is_request() {
            // A copy in which the compiler has settled every other question about the opcode.
            plain.fill(&mut packet)?;
            return flow.process::<true>(&packet, slot);
        }
        plain.fill(&mut packet)?;
        flow.process::<true>(&packet, slot)
    }
}

struct Enveloped<'a, H, const SEARCHES: bool>(KnownFlow<H>, &'a Envelope);

impl<H: Hook, const SEARCHES: bool> Handler for Enveloped<'_, H, SEARCHES> {
    type Output = Fate;

    #[inline(always)]
    fn handle(self, plain: Plain<'_>) -> Option<Fate> {
        let Self(flow, envelope) = self;
        let mut packet = envelope.arriving(flow.hook.interface());
        packet.key = plain.key(packet.key)?;
        let slot = if SEARCHES {
            flows::find(flow.control, &packet.key, plain.is_v6)?
        } else {
            flows::at_home(flow.control, &packet.key, plain.is_v6)?
        };
        if plain.is_request() {
            envelope.fill(plain, &mut packet)?;
            return flow.process::<false>(&packet, slot);
        }
        envelope.fill(plain, &mut packet)?;
        flow.process::<false>(&packet, slot)
    }
}

#[derive(Clone, Copy)]
struct KnownFlow<H> {
    hook: H,
    control: &'static Control,
}

impl<H: Hook> KnownFlow<H> {
    #[inline(always)]
    fn process<const IS_BARE: bool>(self, packet: &Packet, slot: &Slot) -> Option<Fate> {
        let Self { hook, control } = self;
        // Both open a connection, which may reuse a key that another has left behind.
        if packet.is_management() || packet.tcp_flags & tcp::SYN != 0 {
            return None;
        }
        let volume = match packet.class {
            Class::Tcp => hook.volume(packet),
            _ if hook.is_segmented() => return None,
            _ => Volume::single(packet),
        };

        let stamp = Stamp(control.stamp.get());
        let answer = Cached(slot.cache_for(packet).get());
        let question = stamp.question(packet, || hook.cgroup());
        // The usual answer gets a copy of its own, in which nothing tests the outcome.
        let fate = if answer.passes(question) {
            count(packet, volume, Outcome::default(), answer.cell(), Some(slot))
        } else if !answer.answers(question) {
            return None;
        } else if IS_BARE
            && !packet.key.is_v6()
            && answer.verdict().sets_dscp()
            && set_tos(hook, &mut Direct::new(hook), packet, answer.verdict().tos_for(packet))
        {
            // So does the usual correction. More copies would make loading slower.
            let outcome = Outcome { mismarked: true, rewritten: true, dropped: false };
            count(packet, volume, outcome, answer.cell(), Some(slot))
        } else {
            core::hint::cold_path();
            let outcome = enforce(hook, &mut Direct::new(hook), control, packet, answer.verdict());
            count(packet, volume, outcome, answer.cell(), Some(slot))
        };
        Some(consume::<H>(stamp, packet, fate))
    }
}
