//! The causes that the wrong settings in pasted text are by themselves.

use std::collections::{BTreeMap, HashSet};

use roce_model::text::some_of;
use roce_model::timeline::{NodeId, Timeline};
use roce_model::{Cause, CauseId, Confidence, Entity, Finding, Place, Rocemark};

use super::Symptom;
use super::folding::SETTING_WEIGHT;
use crate::detect::link_down;

/// A wrong setting in pasted text.
pub struct Suspect {
    pub symptom: Symptom,
    /// `None` for one of a job whose hosts are not shown.
    pub node: Option<NodeId>,
    /// `None` unless it would stop or slow a job.
    pub blame: Option<Blame>,
}

#[derive(Clone, Copy)]
pub struct Blame {
    pub id: CauseId,
    pub confidence: Confidence,
    /// The command that sees the same on the node itself, with all that the text lacks.
    pub check: Rocemark,
}

impl Suspect {
    pub fn new(
        timeline: &Timeline,
        node: Option<NodeId>,
        finding: Finding,
        blame: Option<Blame>,
    ) -> Self {
        let symptom = match node {
            Some(node) if finding.subject == "host" => {
                let name = &timeline.nodes[node].name;
                let subjects = vec![Entity::node(name)];
                Symptom::new(Finding { subject: name.clone(), subjects, ..finding })
            }
            Some(node) => Symptom::at_node(timeline, node, finding),
            None => Symptom::new(finding),
        };
        Self { symptom, node, blame }
    }
}

/// The findings of those that are no causes.
pub fn symptoms(suspects: &[Suspect]) -> impl Iterator<Item = Symptom> {
    suspects.iter().filter(|it| it.blame.is_none()).map(|it| it.symptom.clone())
}

/// They account for no other finding, as no time or traffic ties them to one.
pub fn add(suspects: &[Suspect], causes: &mut Vec<Cause>, others: &mut Vec<Finding>) {
    let mut alike: BTreeMap<_, Vec<&Suspect>> = BTreeMap::new();
    for suspect in suspects {
        if let Some(Blame { id, confidence, .. }) = suspect.blame {
            let key = (suspect.node, suspect.symptom.finding.kind, id, confidence);
            alike.entry(key).or_default().push(suspect);
        }
    }
    let down: HashSet<&str> = alike
        .iter()
        .filter(|((_, _, id, _), _)| *id == CauseId::LinkDown)
        .flat_map(|(_, all)| all.iter().map(|it| it.symptom.finding.subject.as_str()))
        .collect();
    others.retain(|it| it.kind != link_down::KIND || !down.contains(it.subject.as_str()));
    for ((node, kind, id, confidence), all) in alike {
        let (Symptom { finding, port, .. }, more) = (&all[0].symptom, &all[1..]);
        let place = match (port, node) {
            (Some(port), _) if more.is_empty() => Place::Port(*port),
            (_, Some(node)) => Place::Node(node),
            _ => Place::Unknown,
        };
        let message = format!("{}: {}.", finding.subject, finding.message);
        let more = some_of(more.iter().map(|it| &it.symptom.finding.subject), 8);
        let mut cause = Cause::new(id, place, confidence, message)
            .weight(SETTING_WEIGHT)
            .evidence(finding.cause.clone())
            .evidence((!more.is_empty()).then(|| format!("it is wrong at {more} too")))
            .fix(finding.fix.clone().unwrap_or_default());
        cause.is_seen = id == CauseId::LinkDown;
        cause.symptoms = vec![(kind.id, all.len())];
        causes.push(cause);
    }
}
