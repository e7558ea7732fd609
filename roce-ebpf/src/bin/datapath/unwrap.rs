//! The path of a packet with tags or a tunnel around it, and of one that is neither RoCE nor TCP.

use roce_common::control::Control;
use roce_common::count::{Outcome, Volume};
use roce_common::packet::Packet;
use roce_common::parse::{Contents, Envelope, is_unread_tunnel, open};
use roce_common::table::Stamp;
use roce_common::totals::{CellKey, Miss};
use roce_common::verdict::Verdict;

use crate::act::{Fate, count, count_miss};
use crate::fast;
use crate::hook::{Hook, Measured};
use crate::maps::CONTROL;
use crate::steps::Steps;

/// `None` means that nothing was counted or changed.
#[inline(always)]
pub fn process(hook: impl Steps) -> Option<Fate> {
    // A call costs half as much as the usual packet does, and this copy makes none.
    if let Some(envelope) = Envelope::one_tag(&mut Measured::new(hook), hook.arriving())
        && let Some(fate) = fast::enveloped::<false>(hook, &envelope)
    {
        return Some(fate);
    }
    let control = CONTROL.get(0)?;
    let stamp = Stamp(control.stamp.get());
    let (frame, mut packet) = (&mut Measured::new(hook), hook.arriving());
    let mut envelope = match Envelope::one_tunnel(frame, stamp.mirrors(), packet) {
        Some(envelope) => envelope,
        None => match open(frame, stamp.mirrors(), &mut packet)? {
            Contents::Flow(envelope) => envelope,
            Contents::Tunnel(mut outer) => hook.deepen(&mut outer, stamp).then_some(outer)?,
            Contents::Other => return other(hook, control, stamp, &packet),
        },
    };
    if let Some(fate) = hook.enveloped(&envelope) {
        return Some(fate);
    }
    let has_second_tunnel = envelope.is_tunnelled() && hook.deepen(&mut envelope, stamp);
    if has_second_tunnel { hook.enveloped(&envelope) } else { None }
}

/// Counts a packet that has no flow, if it passes as it is and its cell of the totals is known.
#[inline(always)]
fn other(hook: impl Hook, control: &Control, stamp: Stamp, packet: &Packet) -> Option<Fate> {
    let verdict = control.banks[stamp.bank()].rules.judge(packet, None);
    if verdict != Verdict::PASS || !stamp.has(Stamp::PLAIN_LINKS) || hook.is_segmented() {
        return None;
    }
    let key = CellKey::of(packet);
    let is_its =
        |cell: &u32| control.cells.get(*cell as usize).is_some_and(|word| word.get() == key.0);
    let cell = Some(key.probe(0)).filter(is_its).or_else(|| Some(key.probe(1)).filter(is_its))?;
    if is_unread_tunnel(packet) {
        count_miss(Miss::UnreadTunnel, 1);
    }
    Some(count(packet, Volume::single(packet), Outcome::default(), cell, None))
}
