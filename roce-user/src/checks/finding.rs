//! What a check has to say.

use std::collections::HashMap;

use serde::Serialize;

/// More findings of one kind than this are summed up.
const MOST_OF_A_KIND: usize = 10;

/// From the worst down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fail,
    Warn,
    #[default]
    Unknown,
    Pass,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Fail, Self::Warn, Self::Unknown, Self::Pass];

    pub fn name(self) -> &'static str {
        ["fail", "warn", "unknown", "pass"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "finding")]
pub struct Finding {
    pub id: &'static str,
    /// How much of a symptom there is, to tell the worse of two findings of one id.
    #[serde(skip)]
    pub strength: u64,
    pub status: Status,
    pub subject: String,
    /// The evidence.
    pub message: String,
    pub cause: Option<String>,
    pub fix: Option<String>,
    /// For a setting: its value, where that was read, and what the policy asks for.
    pub found: Option<String>,
    pub origin: Option<String>,
    pub wanted: Option<String>,
}

impl Finding {
    pub fn new(
        id: &'static str,
        status: Status,
        subject: impl ToString,
        message: impl Into<String>,
    ) -> Self {
        Self {
            id,
            status,
            subject: subject.to_string(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn cause(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub fn strength(self, strength: u64) -> Self {
        Self { strength, ..self }
    }

    /// What passes needs no fix, and gets none.
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: (self.status != Status::Pass).then(|| fix.into()), ..self }
    }

    pub fn values(
        self,
        found: Option<impl ToString>,
        origin: impl ToString,
        wanted: impl ToString,
    ) -> Self {
        Self {
            found: found.map(|found| found.to_string()),
            origin: Some(origin.to_string()),
            wanted: Some(wanted.to_string()),
            ..self
        }
    }
}

pub fn any_fail(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.status == Status::Fail)
}

/// Orders findings from the worst down, and keeps the first few of each kind.
pub fn condense(findings: Vec<Finding>) -> Vec<Finding> {
    let mut condensed = Condensed::default();
    condensed.extend(findings);
    condensed.finish()
}

/// Does what [`condense`] does as findings arrive, so that any number of them fits in memory.
#[derive(Default)]
pub struct Condensed {
    kept: Vec<Finding>,
    seen: HashMap<(&'static str, Status), usize>,
}

impl Condensed {
    /// Counts a finding, and keeps it if it may yet be among the first of its kind.
    pub fn push(&mut self, finding: Finding) {
        let seen = self.seen.entry((finding.id, finding.status)).or_default();
        *seen += 1;
        if *seen <= MOST_OF_A_KIND {
            self.kept.push(finding);
        }
    }

    /// The statuses that have been seen.
    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.seen.keys().map(|(_, status)| *status)
    }

    /// The last finding of each kind says how many were left out.
    pub fn finish(mut self) -> Vec<Finding> {
        let mut totals: HashMap<&str, usize> = HashMap::new();
        for ((id, _), seen) in self.seen {
            *totals.entry(id).or_default() += seen;
        }
        self.kept.sort_by_key(|finding| finding.status);
        let mut ranks: HashMap<&str, usize> = HashMap::new();
        self.kept.retain_mut(|finding| {
            let rank = ranks.entry(finding.id).or_default();
            *rank += 1;
            let more = totals[finding.id].saturating_sub(MOST_OF_A_KIND);
            if *rank == MOST_OF_A_KIND && more > 0 {
                finding.message += &format!(" ({more} more like this are not listed)");
            }
            *rank <= MOST_OF_A_KIND
        });
        self.kept
    }
}

impl Extend<Finding> for Condensed {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        for finding in findings {
            self.push(finding);
        }
    }
}
