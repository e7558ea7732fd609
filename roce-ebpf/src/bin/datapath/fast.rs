//! The path of a plain packet whose flow and verdict are known.

use roce_common::packet::{Class, Packet, tcp};
use roce_common::parse::{Plain, parse_plain};
use roce_common::table::{Cached, Stamp};

use crate::act::{Fate, act};
use crate::flows;
use crate::hook::{Direct, Hook};
use crate::maps::CONTROL;

/// `None`, with nothing counted or changed, hands the packet to the slow path.
#[inline(always)]
pub fn process(hook: impl Hook) -> Option<Fate> {
    parse_plain(&mut Direct::new(hook), hook.arriving(), KnownFlow(hook))
}

struct KnownFlow<H>(H);

impl<H: Hook> Plain<Direct> for KnownFlow<H> {
    type Output = Fate;

    #[inline(always)]
    fn packet(self, frame: &mut Direct, packet: &Packet) -> Option<Fate> {
        let Self(hook) = self;
        // Both open a connection, which may reuse a key that another has left behind.
        if packet.is_management()
            || (packet.class == Class::Tcp && packet.tcp_flags & tcp::SYN != 0)
        {
            return None;
        }
        let control = CONTROL.get(0)?;
        let slot = flows::at_home(control, &packet.key)?;
        let answer = Cached(slot.cache_for(packet).get());
        let question = Stamp(control.stamp.get()).question(packet, || hook.cgroup());
        answer.answers(question).then(|| act(hook, frame, control, packet, answer, Some(slot)))
    }
}
