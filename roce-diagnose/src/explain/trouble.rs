//! What each port showed, for pictures of the fabric and of its time.

use roce_model::timeline::PortId;
use roce_model::{Metric, Span};
use strum::{IntoStaticStr, VariantArray};

use super::{View, loss};
use crate::thresholds::FEW_MARKS;

/// The mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Sign {
    Marks,
    Paused,
    Pausing,
    Loss,
    Down,
}

#[derive(Clone, Copy, Debug)]
pub struct Trouble {
    pub port: PortId,
    pub span: Span,
    pub sign: Sign,
    /// From 0 to 1.
    pub level: f64,
}

/// The worst sign of each port that has any.
pub fn of(view: &View<'_>) -> Vec<Trouble> {
    let trouble = |port| {
        let (sign, level) = worst(view, port)?;
        Some(Trouble { port, span: view.span(port)?, sign, level })
    };
    view.ports()
        .filter(|&port| !view.timeline.node_of(port).name.is_empty())
        .filter_map(trouble)
        .collect()
}

fn worst(view: &View<'_>, port: PortId) -> Option<(Sign, f64)> {
    let peer = view.timeline.peer(port);
    if view.has(port, Metric::LinkDowns) {
        return Some((Sign::Down, 1.0));
    }
    if view.damaged_frames(port) > Some(0)
        || view.has(port, Metric::TxDiscards)
        || loss::at_host(view, port).is_some()
    {
        return Some((Sign::Loss, 1.0));
    }
    if view.is_paused(port) {
        return Some((Sign::Paused, view.pause_level(port)));
    }
    if let Some(peer) = peer.filter(|&peer| view.timeline.is_host(port) && view.is_paused(peer)) {
        return Some((Sign::Pausing, view.pause_level(peer)));
    }
    let marked = |counter, link| view.share_of_packets(link, view.rate(port, counter)?);
    let share = marked(Metric::EcnMarked, port).or_else(|| marked(Metric::CeReceived, peer?))?;
    (share >= FEW_MARKS).then_some((Sign::Marks, (10.0 * share).min(1.0)))
}
