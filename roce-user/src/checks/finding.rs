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
pub fn condense(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.status);
    let mut counts: HashMap<&str, usize> = HashMap::new();
    findings.retain(|finding| {
        let count = counts.entry(finding.id).or_default();
        *count += 1;
        *count <= MOST_OF_A_KIND
    });
    for finding in findings.iter_mut().rev() {
        if let Some(count) = counts.remove(finding.id).filter(|count| *count > MOST_OF_A_KIND) {
            finding.message +=
                &format!(" ({} more like this are not listed)", count - MOST_OF_A_KIND);
        }
    }
    findings
}
