//! Findings: the results of checks and detectors.

use serde::{Deserialize, Serialize};

use crate::flows::Flow;
use crate::policy::Dscp;
use crate::{Entity, Fix, Kind, Span, Values};

/// A finding's severity. The worst sorts first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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

/// One wrong setting that several findings can be symptoms of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mistake {
    /// RoCE is sent at this DSCP, which the policy does not allow.
    RoceClass(Dscp),
}

/// One result of a check or a detector, with its evidence and its fix.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(tag = "type", rename = "finding")]
pub struct Finding {
    #[serde(rename = "id")]
    pub kind: &'static Kind,
    /// How much of a symptom there is, to tell the worse of two findings of one kind.
    #[serde(skip)]
    pub strength: u64,
    pub status: Status,
    pub subject: String,
    /// The evidence, in words.
    pub message: String,
    pub cause: Option<String>,
    pub fix: Option<Fix>,
    /// For a setting: what it is called, as one kind may cover several.
    #[serde(skip)]
    pub setting: Option<String>,
    /// Its value, where that was read, and what the policy asks for.
    pub found: Option<String>,
    pub origin: Option<String>,
    pub wanted: Option<String>,
    /// All that `subject` stands for, which may name only the first few.
    pub subjects: Vec<Entity>,
    /// When it was seen, in seconds since the epoch.
    pub start: Option<f64>,
    pub end: Option<f64>,
    /// The counts that it rests on.
    pub evidence: Option<Values>,
    /// The kind of the finding that tells of the same mistake, and stands for this one in a table.
    pub folded_into: Option<&'static Kind>,
    #[serde(skip)]
    pub mistake: Option<Mistake>,
    /// In an abridged list: how many more of this id and status were left out.
    #[serde(skip)]
    pub unlisted: usize,
}

impl Finding {
    /// A finding about a setting or a file.
    pub fn new(
        kind: &'static Kind,
        status: Status,
        subject: impl ToString,
        message: impl Into<String>,
    ) -> Self {
        Self::about(kind, status, Entity::named(subject), message)
    }

    pub fn about(
        kind: &'static Kind,
        status: Status,
        entity: Entity,
        message: impl Into<String>,
    ) -> Self {
        let subject = entity.to_string();
        Self {
            kind,
            status,
            subject,
            subjects: vec![entity],
            message: message.into(),
            ..Self::default()
        }
    }

    /// Names in full what the subject abbreviates.
    pub fn subjects(self, subjects: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { subjects: subjects.into_iter().map(Entity::named).collect(), ..self }
    }

    /// The same for the nodes of a fleet.
    pub fn nodes(self, nodes: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { subjects: nodes.into_iter().map(Entity::node).collect(), ..self }
    }

    /// Names in full what the message abbreviates.
    pub fn involving(mut self, entities: impl IntoIterator<Item = Entity>) -> Self {
        self.subjects.extend(entities);
        self
    }

    /// The same for flows. If they were captured, their time becomes the finding's.
    pub fn in_flows(self, flows: &[&Flow]) -> Self {
        let span = flows.iter().filter_map(|flow| flow.span()).reduce(Span::join);
        self.involving(flows.iter().map(|flow| Entity::flow(flow))).during(span)
    }

    /// When it was seen, if that is known.
    pub fn span(&self) -> Option<Span> {
        Some(Span { start: self.start?, end: self.end? })
    }

    /// `None` leaves its time as it is.
    pub fn during(self, span: Option<Span>) -> Self {
        match span {
            Some(span) => Self { start: Some(span.start), end: Some(span.end), ..self },
            None => self,
        }
    }

    pub fn evidence(self, evidence: Values) -> Self {
        Self { evidence: Some(evidence), ..self }
    }

    pub fn mistake(self, mistake: Option<Mistake>) -> Self {
        Self { mistake, ..self }
    }

    pub fn cause(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub fn strength(self, strength: u64) -> Self {
        Self { strength, ..self }
    }

    /// What passes needs no fix, and gets none.
    pub fn fix(self, fix: impl Into<Fix>) -> Self {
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
