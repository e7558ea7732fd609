//! Lists of findings: whole for programs, and abridged for people.

use std::collections::HashMap;

use anyhow::Result;

use crate::allowance::Allowance;
use crate::text::some_of;
use crate::{Entity, Finding, Kind, Status, worst_first};

const MOST_OF_A_KIND: usize = 10;
const MAX_BYTES: usize = 128 << 20;
/// About what a text takes in memory besides its characters.
const TEXT_BYTES: usize = 48;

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

/// Gathers findings within a limit on memory, for the checks whose input can multiply them.
pub struct Findings {
    listing: Listing,
    kinds: Kinds,
    kept: Vec<Finding>,
    allowance: Allowance,
    outcome: Result<()>,
}

impl Findings {
    pub fn new(listing: Listing) -> Self {
        let fix = match listing {
            Listing::Whole => "check fewer at a time, or see the first few with --format table",
            Listing::Abridged => "check fewer at a time",
        };
        Self {
            listing,
            kinds: Kinds::default(),
            kept: Vec::new(),
            allowance: Allowance::new(MAX_BYTES, "the findings", fix),
            outcome: Ok(()),
        }
    }

    /// Past the limit nothing more is kept, and [`Self::finish`] fails.
    pub fn push(&mut self, finding: Finding) {
        if self.outcome.is_err() {
            return;
        }
        if self.listing == Listing::Abridged && !self.kinds.admit(&finding, &mut self.kept) {
            return;
        }
        self.outcome = self.allowance.spend(size(&finding));
        self.kept.push(finding);
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// From the worst down.
    pub fn finish(self) -> Result<Vec<Finding>> {
        self.outcome?;
        Ok(worst_first(self.kept))
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        for finding in findings {
            self.push(finding);
            if self.outcome.is_err() {
                break;
            }
        }
    }
}

fn size(finding: &Finding) -> usize {
    let Finding { subject, subjects, message, cause, fix, found, origin, wanted, .. } = finding;
    let fix = &fix.as_ref().map(ToString::to_string);
    let optional = [cause, fix, found, origin, wanted].into_iter().flatten();
    let texts = optional.chain([subject, message]).chain(subjects.iter().filter_map(Entity::text));
    size_of::<Finding>()
        + size_of_val(&subjects[..])
        + texts.map(|text| TEXT_BYTES + text.capacity()).sum::<usize>()
}
