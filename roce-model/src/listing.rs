//! Lists of findings: whole for programs, and abridged for people.

use std::collections::HashMap;

use crate::text::some_of;
use crate::{Finding, Kind, Status, worst_first};

const MOST_OF_A_KIND: usize = 10;

/// How much of a list its reader will be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Whole,
    /// The first few of each id and status.
    Abridged,
}

/// One finding for each mistake, and the first few of each id and status. The last of those says
/// how many were left out.
pub fn abridge(findings: &[Finding]) -> Vec<Finding> {
    let mut kinds = Kinds::default();
    let mut kept = Vec::new();
    for finding in findings.iter().filter(|finding| finding.folded_into.is_none()) {
        if kinds.admit(finding, &mut kept) {
            kept.push(with_folded(finding, findings));
        }
    }
    for finding in kept.iter_mut().filter(|finding| finding.unlisted > 0) {
        let more = finding.unlisted;
        finding.message += &format!(" ({more} more like this are listed by --format json)");
    }
    kept
}

/// `leader`, naming the findings that it stands for.
fn with_folded(leader: &Finding, findings: &[Finding]) -> Finding {
    let mut leader = leader.clone();
    if leader.mistake.is_none() {
        return leader;
    }
    let mut folded: Vec<(&Kind, Vec<&str>)> = Vec::new();
    let is_folded =
        |other: &&Finding| other.mistake == leader.mistake && other.folded_into.is_some();
    for other in findings.iter().filter(is_folded) {
        match folded.iter_mut().find(|(kind, _)| *kind == other.kind) {
            Some((_, subjects)) => subjects.push(&other.subject),
            None => folded.push((other.kind, vec![&other.subject])),
        }
    }
    let describe =
        |(kind, subjects): (&Kind, Vec<&str>)| format!("{} at {}", kind.id, some_of(subjects, 3));
    let described: Vec<String> = folded.into_iter().map(describe).collect();
    if !described.is_empty() {
        leader.message += &format!(". The same mistake gives {}", described.join("; "));
    }
    leader
}

/// For each id and status, the positions of the findings that were kept.
#[derive(Default)]
struct Kinds(HashMap<(&'static Kind, Status), Vec<usize>>);

impl Kinds {
    /// Whether `finding` is to be the next in `kept`. If not, the last of its kind counts it.
    fn admit(&mut self, finding: &Finding, kept: &mut [Finding]) -> bool {
        let positions = self.0.entry((finding.kind, finding.status)).or_default();
        if let Some(&last) = positions.get(MOST_OF_A_KIND - 1) {
            kept[last].unlisted += 1 + finding.unlisted;
            return false;
        }
        positions.push(kept.len());
        true
    }
}

/// Gathers the findings of a check whose input can multiply them. It keeps only those that will be
/// shown.
pub struct Findings {
    listing: Listing,
    kinds: Kinds,
    kept: Vec<Finding>,
}

impl Findings {
    pub fn new(listing: Listing) -> Self {
        Self { listing, kinds: Kinds::default(), kept: Vec::new() }
    }

    pub fn push(&mut self, finding: Finding) {
        if self.listing == Listing::Whole || self.kinds.admit(&finding, &mut self.kept) {
            self.kept.push(finding);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// The worst first.
    pub fn finish(self) -> Vec<Finding> {
        worst_first(self.kept)
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        findings.into_iter().for_each(|finding| self.push(finding));
    }
}
