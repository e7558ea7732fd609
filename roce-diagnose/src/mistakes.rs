//! One wrong setting shows in several symptoms and at several hosts. One finding stands for them.

use std::collections::BTreeMap;

use roce_model::{Finding, Kind, Mistake};

/// Marks each finding for which an earlier one stands. `findings` are in the order of listing.
pub fn fold(findings: &mut [Finding]) {
    let mut leaders: BTreeMap<Mistake, &'static Kind> = BTreeMap::new();
    for finding in findings {
        let Some(mistake) = finding.mistake else { continue };
        finding.folded_into = leaders.get(&mistake).copied();
        leaders.entry(mistake).or_insert(finding.kind);
    }
}
