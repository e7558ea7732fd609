//! What a check has to say.

use serde::Serialize;

use crate::Entity;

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
    /// All that `subject` stands for, which may name only the first few.
    pub subjects: Vec<Entity>,
    /// In an abridged list: how many more of this id and status were left out.
    #[serde(skip)]
    pub unlisted: usize,
}

impl Finding {
    pub fn new(
        id: &'static str,
        status: Status,
        subject: impl ToString,
        message: impl Into<String>,
    ) -> Self {
        let subject = subject.to_string();
        let subjects = vec![Entity::named(&subject)];
        Self { id, status, subject, subjects, message: message.into(), ..Self::default() }
    }

    /// Names in full what the subject abbreviates.
    pub fn subjects(self, subjects: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { subjects: subjects.into_iter().map(Entity::named).collect(), ..self }
    }

    /// The same for the nodes of a fleet.
    pub fn nodes(self, nodes: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { subjects: nodes.into_iter().map(Entity::node).collect(), ..self }
    }

    /// Names in full the flows that the message abbreviates.
    pub fn flows(mut self, flows: impl IntoIterator<Item = Entity>) -> Self {
        self.subjects.extend(flows);
        self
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

/// Findings of one status keep their order.
pub fn worst_first(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.status);
    findings
}
