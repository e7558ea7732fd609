//! What each port showed, for pictures of the fabric and of its time.

use roce_model::timeline::PortId;
use roce_model::{Metric, Span};
use strum::{IntoStaticStr, VariantArray};

use super::View;
use crate::detect::loss;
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
    if view.damaged_frames(port) > Some(0) || view.finding(port, loss::KIND).is_some() {
        return Some((Sign::Loss, 1.0));
    }
    if view.is_paused(port) {
        return Some((Sign::Paused, view.pause_level(port)));
    }
    if let Some(peer) = peer.filter(|&peer| view.timeline.is_host(port) && view.is_paused(peer)) {
        return Some((Sign::Pausing, view.pause_level(peer)));
    }
    let share = view.marks_share(port)?;
    (share >= FEW_MARKS).then_some((Sign::Marks, (10.0 * share).min(1.0)))
}
