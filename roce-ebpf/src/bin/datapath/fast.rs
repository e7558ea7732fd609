//! The path of a plain packet whose flow and verdict are known.

use roce_common::control::Control;
use roce_common::count::{Outcome, Volume};
use roce_common::packet::{Class, Packet, tcp};
use roce_common::plain::{Handler, Plain, recognise};
use roce_common::table::{Cached, Slot, Stamp};

use crate::act::{Fate, count, enforce};
use crate::flows;
use crate::hook::{Direct, Hook};
use crate::maps::CONTROL;

/// Looks for the flow in one place only. `None` means that nothing was counted or changed.
#[inline(always)]
pub fn at_home(hook: impl Hook) -> Option<Fate> {
    let control = CONTROL.get(0)?;
    recognise(&mut Direct::new(hook), AtHome(KnownFlow { hook, control }))
}

/// The same, for the few flows that found that place taken.
#[inline(always)]
pub fn displaced(hook: impl Hook) -> Option<Fate> {
    let control = CONTROL.get(0)?;
    recognise(&mut Direct::new(hook), Displaced(KnownFlow { hook, control }))
}

struct AtHome<H>(KnownFlow<H>);

impl<H: Hook> Handler for AtHome<H> {
    type Output = Fate;

    #[inline(always)]
    fn handle(self, plain: Plain<'_>) -> Option<Fate> {
        let mut packet = self.0.hook.arriving();
        packet.key = plain.key(packet.key)?;
        let slot = flows::at_home(self.0.control, &packet.key, plain.is_v6)?;
        packet.len = self.0.hook.frame_len_given(plain.declared_end());
        if plain.is_request() {
            // A copy in which the compiler has settled every other question about the opcode.
            return self.0.process(plain, packet, slot);
        }
        self.0.process(plain, packet, slot)
    }
}

struct Displaced<H>(KnownFlow<H>);

impl<H: Hook> Handler for Displaced<H> {
    type Output = Fate;

    #[inline(always)]
    fn handle(self, plain: Plain<'_>) -> Option<Fate> {
        let mut packet = self.0.hook.arriving();
        let key = plain.key(packet.key)?;
        (packet.key, packet.len) = (key, self.0.hook.frame_len());
        self.0.process(plain, packet, flows::search(self.0.control, &key)?)
    }
}

#[derive(Clone, Copy)]
struct KnownFlow<H> {
    hook: H,
    control: &'static Control,
}

impl<H: Hook> KnownFlow<H> {
    #[inline(always)]
    fn process(self, plain: Plain<'_>, mut packet: Packet, slot: &Slot) -> Option<Fate> {
        let Self { hook, control } = self;
        plain.fill(&mut packet)?;
        // Both open a connection, which may reuse a key that another has left behind.
        if packet.is_management() || packet.tcp_flags & tcp::SYN != 0 {
            return None;
        }
        let volume = match packet.class {
            Class::Tcp => hook.volume(&packet),
            _ if hook.is_segmented() => return None,
            _ => Volume::single(&packet),
        };

        let answer = Cached(slot.cache_for(&packet).get());
        let question = Stamp(control.stamp.get()).question(&packet, || hook.cgroup());
        // The usual answer gets a copy of its own, in which nothing tests the outcome.
        if answer.passes(question) {
            Some(count(&packet, volume, Outcome::default(), answer.cell(), Some(slot)))
        } else if answer.answers(question) {
            core::hint::cold_path();
            let outcome = enforce(hook, &mut Direct::new(hook), control, &packet, answer.verdict());
            Some(count(&packet, volume, outcome, answer.cell(), Some(slot)))
        } else {
            None
        }
    }
}
