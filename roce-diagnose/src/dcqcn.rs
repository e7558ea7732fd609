//! Whether a fabric is meant to run DCQCN.
//!
//! Some run on PFC alone, so a host without it is at fault only beside others that have it.

use roce_model::flows::Signal;
use roce_model::{Metric, stretch};

use crate::place::PortOrPair;
use crate::scene::Scene;

/// Whether the policy gives CNPs a class, or some host in view sends them.
pub fn is_expected(scene: &Scene<'_>) -> bool {
    let in_use = |place| cnps_at(place) >= Some(scene.thresholds.min_marks);
    scene.policy.roce.names_cnp_class || scene.places().any(in_use)
}

/// The CNPs that a port has received show that its peers send them.
fn cnps_at(place: PortOrPair<'_>) -> Option<u64> {
    let sent = place.get(Metric::CnpSent);
    let PortOrPair::Port(port) = place else { return sent };
    let handled = stretch(port.values, Signal::Cnp).map(|stretch| stretch.marks);
    sent.max(handled).max(place.get(Metric::CnpIgnored))
}
