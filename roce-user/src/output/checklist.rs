//! The findings of `check host` as a table that a healthy node with eight rails fits on.

use std::collections::HashMap;
use std::io::{self, Write};

use roce_model::text::some_of;
use roce_model::{Finding, Status};

use super::Printer;

impl<W: Write> Printer<W> {
    /// Passes become one paragraph, and what is unknown on every port is said once.
    pub fn checklist(&mut self, findings: &[Finding]) -> io::Result<()> {
        let with = |status| findings.iter().filter(move |finding| finding.status == status);
        let mut shown = Vec::new();
        let passes = alike(with(Status::Pass));
        if !passes.is_empty() {
            let entry = |alike: &Vec<&Finding>| match &alike[0].found {
                Some(found) => format!("{} {found}", alike[0].kind.id),
                None => alike[0].kind.id.into(),
            };
            let mut entries: Vec<String> = passes.iter().map(entry).collect();
            entries.dedup();
            self.passed(&entries.join("; "))?;
        }
        for unknown in alike(with(Status::Unknown)) {
            let mut subjects: Vec<&str> = unknown.iter().map(|finding| &*finding.subject).collect();
            subjects.dedup();
            shown.push(Finding { subject: some_of(subjects, 4), ..unknown[0].clone() });
        }
        shown.extend(with(Status::Warn).chain(with(Status::Fail)).cloned());
        self.findings(&shown)
    }
}

/// Groups those of one kind and value, in the order in which the first of each came.
pub(super) fn alike<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    let mut places = HashMap::new();
    for finding in findings {
        let key = (finding.kind, finding.status, &finding.found, &finding.wanted, &finding.cause);
        let place = *places.entry(key).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups
}
