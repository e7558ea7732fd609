//! What it means that there are no findings: which trouble the evidence could have shown.

use roce_model::Metric;
use roce_model::flows::SourceKind;
use roce_model::text::some_of;

use crate::detect::loss;
use crate::place::PortOrPair;
use crate::scene::Scene;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detectable {
    Congestion,
    Loss,
    PauseStorm,
}

impl Detectable {
    const ALL: [Self; 3] = [Self::Congestion, Self::Loss, Self::PauseStorm];

    fn name(self) -> &'static str {
        match self {
            Self::Congestion => "congestion",
            Self::Loss => "loss",
            Self::PauseStorm => "pause storm",
        }
    }

    /// Whether it would show in what is counted at `place`.
    pub fn shows_at(self, place: PortOrPair<'_>) -> bool {
        let has_any =
            |metrics: &[Metric]| metrics.iter().any(|&metric| place.get(metric).is_some());
        match (self, place) {
            (Self::Congestion, _) => has_any(&[Metric::CeReceived, Metric::CnpHandled]),
            (Self::Loss, PortOrPair::Path(path)) if path.has_samples() => false,
            (Self::Loss, PortOrPair::Port(port)) if port.meter.source == SourceKind::Sflow => {
                has_any(&loss::DISCARDS) && port.time.is_some()
            }
            (Self::Loss, _) => has_any(&loss::SIGNS),
            // One reading gives no rate.
            (Self::PauseStorm, PortOrPair::Port(port)) => {
                let by_priority = [Metric::RxPause, Metric::RxPauseUs];
                let is_split =
                    by_priority.iter().any(|&metric| port.values.by_priority(metric).is_some());
                port.time.is_some()
                    && (is_split
                        || has_any(&[Metric::PauseFrames, Metric::PauseUs, Metric::RxLinkPauseUs]))
            }
            (Self::PauseStorm, PortOrPair::Path(_)) => false,
        }
    }
}

/// `None` if there was no RoCE to judge.
pub fn all_clear(scene: &Scene<'_>) -> Option<String> {
    let is_judged = |place: &PortOrPair<'_>| match place {
        PortOrPair::Path(path) => !path.flows.is_empty(),
        PortOrPair::Port(_) => true,
    };
    let places: Vec<PortOrPair<'_>> = scene.places().filter(is_judged).collect();
    if places.is_empty() {
        return None;
    }
    let mut absent = Vec::new();
    let mut unseen = Vec::new();
    for trouble in Detectable::ALL {
        match blind_spots(trouble, &places, scene) {
            Some(blind) => unseen.push(format!("{} {blind}", trouble.name())),
            None => absent.push(format!("no {}", trouble.name())),
        }
    }
    let mut text = "No findings".to_owned();
    if !absent.is_empty() {
        let evidence = if scene.paths.is_empty() { "counters" } else { "flows" };
        text += &format!(": these {evidence} show {}", absent.join(", "));
    }
    if !unseen.is_empty() {
        text += &format!(". Cannot be judged: {}", unseen.join("; "));
    }
    Some(text + ".")
}

/// Where the trouble would not show, in words.
fn blind_spots(
    trouble: Detectable,
    places: &[PortOrPair<'_>],
    scene: &Scene<'_>,
) -> Option<String> {
    let mut blind: Vec<PortOrPair<'_>> =
        places.iter().copied().filter(|&place| !trouble.shows_at(place)).collect();
    if trouble == Detectable::PauseStorm {
        // Pauses belong to links, and not to paths.
        blind.retain(|place| matches!(place, PortOrPair::Port(_)));
        let has_nic = scene.window.ports.iter().any(|port| port.meter.source == SourceKind::Nic);
        if blind.is_empty() && !has_nic && scene.window.pauses.is_empty() && !scene.paths.is_empty()
        {
            let doubt = if scene.window.watches_pauses {
                "unless the mirror copies pause frames, of which none came"
            } else {
                "unless a tap was used, as ports consume pause frames"
            };
            return Some(doubt.into());
        }
    }
    if blind.is_empty() {
        return None;
    }
    Some(format!("on {}", some_of(blind.into_iter().map(PortOrPair::name), 3)))
}
