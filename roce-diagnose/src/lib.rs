//! Finds trouble in windows, and follows it in time. Everything here is a pure function.

#![forbid(unsafe_code)]

mod dcqcn;
pub mod detect;
mod episodes;
pub mod explain;
mod jobs;
mod lists;
mod marking;
mod mistakes;
mod oversize;
mod path;
mod place;
mod points;
mod probed;
pub mod routes;
mod scene;
pub mod self_test;
mod slowed;
mod thresholds;
mod usual;
mod visibility;

use detect::{GAPS, SYMPTOMS};
pub use episodes::Episodes;
use roce_model::policy::Policy;
use roce_model::{Finding, Kind, Window, worst_first};
use scene::Scene;

/// All that is wrong in `window` or could not be seen in it, the worst first.
pub fn findings(window: &Window<'_>, policy: &Policy) -> Vec<Finding> {
    findings_of(window, policy, |_| true)
}

/// The same for some kinds only.
pub fn findings_of(
    window: &Window<'_>,
    policy: &Policy,
    is_wanted: impl Fn(&Kind) -> bool,
) -> Vec<Finding> {
    let detectors = SYMPTOMS.iter().chain(GAPS).filter(|(kind, _)| is_wanted(kind));
    let found = Scene::look_at(window, policy, |scene| {
        detectors.flat_map(|(_, detect)| detect(scene)).collect()
    });
    let mut found = worst_first(found);
    mistakes::fold(&mut found);
    let timed = |finding: Finding| {
        if finding.start.is_some() { finding } else { finding.during(window.span) }
    };
    found.into_iter().map(timed).collect()
}

/// What to say of a window without findings. It names what the evidence could not have shown.
pub fn all_clear(window: &Window<'_>, policy: &Policy) -> Option<String> {
    Scene::look_at(window, policy, visibility::all_clear)
}

/// The kinds of trouble that are detected.
pub fn symptom_kinds() -> impl Iterator<Item = &'static Kind> {
    SYMPTOMS.iter().map(|(kind, _)| *kind)
}

/// The kinds of finding that tell what could not be seen.
pub fn gap_kinds() -> impl Iterator<Item = &'static Kind> {
    GAPS.iter().map(|(kind, _)| *kind)
}

pub fn is_gap(kind: &Kind) -> bool {
    gap_kinds().any(|gap| gap == kind)
}
