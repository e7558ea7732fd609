//! The findings that no cause explains: each kind once, with all that it was found at.

use minijinja::{Value, context};
use roce_model::text::some_of;
use roce_model::{Finding, Status};

use crate::output::CommandOptions;

const MOST_MESSAGES: usize = 5;
const MOST_SUBJECTS: usize = 6;

/// An answer's findings are sorted by these.
fn kinds(findings: &[Finding]) -> impl Iterator<Item = &[Finding]> {
    findings.chunk_by(|a, b| (a.status, a.kind) == (b.status, b.kind))
}

/// "gpu1 ens0, gpu2 ens0: the message", for the first few messages, and the number of the rest.
fn lines(alike: &[Finding]) -> (Vec<String>, usize) {
    let mut messages: Vec<(&str, Vec<&str>)> = Vec::new();
    let mut more = 0;
    // Two sources may tell of one thing in different words.
    for finding in
        alike.chunk_by(|a, b| a.subject == b.subject && a.message == b.message).map(|same| &same[0])
    {
        match messages.iter().position(|(message, _)| *message == finding.message) {
            Some(at) => messages[at].1.push(&finding.subject),
            None if messages.len() < MOST_MESSAGES => {
                messages.push((&finding.message, vec![&finding.subject]));
            }
            None => more += 1,
        }
    }
    let line = |(message, mut subjects): (&str, Vec<&str>)| {
        subjects.dedup();
        format!("{}: {message}", some_of(subjects, MOST_SUBJECTS))
    };
    (messages.into_iter().map(line).collect(), more)
}

/// Of those that fail or warn.
pub fn cards(findings: &[Finding], options: &CommandOptions) -> Value {
    let wrong = kinds(findings).filter(|alike| alike[0].status <= Status::Warn);
    let cards =
        wrong.filter(|alike| alike.iter().any(|it| it.folded_into.is_none())).map(|alike| {
            let (first, (lines, more)) = (&alike[0], lines(alike));
            let fix = first.fix.as_ref().map(|fix| options.add_to(fix).to_string());
            let is_general =
                alike.iter().all(|it| (&it.cause, &it.fix) == (&first.cause, &first.fix));
            context! {
                status => first.status.name(),
                id => first.kind.id,
                lines,
                more,
                of => (!is_general).then_some(&first.subject),
                details => [("Likely cause", first.cause.clone()), ("Next step", fix)],
            }
        });
    cards.collect()
}

/// A sentence for each kind that tells only what could not be seen.
pub fn unknown(findings: &[Finding]) -> impl Iterator<Item = String> {
    kinds(findings).filter(|alike| alike[0].status == Status::Unknown).map(|alike| {
        let Finding { kind, subject, message, .. } = &alike[0];
        let mut others: Vec<&String> = alike.iter().map(|finding| &finding.subject).collect();
        others.dedup();
        let more = match some_of(&others[1..], MOST_SUBJECTS) {
            more if more.is_empty() => more,
            more => format!(" The like at {more}."),
        };
        format!("{subject}: {message} ({}).{more}", kind.id)
    })
}
