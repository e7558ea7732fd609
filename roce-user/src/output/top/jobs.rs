//! The jobs on this node, each with its worst queue pairs.

use std::collections::{BTreeSet, HashMap};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use roce_model::host::{QpState, QueuePair};
use roce_model::policy::{ClassJudge, Policy, Wanted};
use roce_model::text::{count, listed};

use super::paint::{self, Table, cut};
use crate::output::QpRecord;

/// So many of a job's queue pairs are kept, which fill any window.
const MOST_FLOWS: usize = 200;

/// What is wrong with a queue pair itself. The worst sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Failed,
    Stuck,
    Mismarked,
}

impl Fault {
    pub fn of(qp: &QueuePair, judge: &ClassJudge<'_>) -> Option<Self> {
        if qp.state == QpState::Err {
            Some(Self::Failed)
        } else if qp.activity.is_stuck == Some(true) {
            Some(Self::Stuck)
        } else {
            matches!(judge.wanted(qp), Wanted::Another(_)).then_some(Self::Mismarked)
        }
    }

    fn name(self) -> &'static str {
        ["in ERR", "stuck", "mismarked"][self as usize]
    }
}

pub struct Job {
    pub name: String,
    summary: String,
    /// "2 stuck, 8 mismarked".
    faults: String,
    /// The worst first, each with whether it has a fault.
    flows: Vec<(QueuePair, bool)>,
}

/// `queue_pairs` are the worst first, and each job comes where its worst one does.
pub fn group(queue_pairs: &[&QueuePair], policy: &Policy) -> Vec<Job> {
    let mut groups: Vec<(Option<String>, Vec<&QueuePair>)> = Vec::new();
    let mut positions = HashMap::new();
    for &qp in queue_pairs {
        let name = qp.owner.job_name();
        let at = *positions.entry(name.clone()).or_insert(groups.len());
        if at == groups.len() {
            groups.push((name, Vec::new()));
        }
        groups[at].1.push(qp);
    }
    let judge = ClassJudge::new(policy);
    let job = |(name, own): (Option<String>, Vec<&QueuePair>)| {
        let faults = Vec::from_iter(own.iter().map(|qp| Fault::of(qp, &judge)));
        let told = [Fault::Failed, Fault::Stuck, Fault::Mismarked].into_iter().filter_map(|kind| {
            let number = faults.iter().filter(|fault| **fault == Some(kind)).count();
            (number > 0).then(|| format!("{number} {}", kind.name()))
        });
        let rails = BTreeSet::from_iter(own.iter().map(|qp| (&qp.device, qp.port))).len();
        let programs = BTreeSet::from_iter(own.iter().filter_map(|qp| qp.owner.comm.as_ref()));
        let mut summary = format!("{} on {}", count(own.len(), "QP"), count(rails, "rail"));
        if !programs.is_empty() {
            summary += &format!(", {}", listed(programs, 2));
        }
        let flows = own.iter().zip(&faults).take(MOST_FLOWS);
        Job {
            name: name.unwrap_or_else(|| "owner unknown".into()),
            summary,
            faults: Vec::from_iter(told).join(", "),
            flows: flows.map(|(qp, fault)| ((*qp).clone(), fault.is_some())).collect(),
        }
    };
    groups.into_iter().map(job).collect()
}

/// The rows that would show all of `jobs`, with their header.
pub fn height(jobs: &[Job]) -> usize {
    1 + jobs.iter().map(|job| 1 + job.flows.len()).sum::<usize>()
}

/// Each job gets its own row and that of its worst flow, and the rest of the rows go round.
pub fn draw(buffer: &mut Buffer, area: Rect, jobs: &[Job], chosen: Option<usize>) {
    let room = usize::from(area.height).saturating_sub(1);
    let on_a_page = (room / 2).max(1);
    let first = chosen.unwrap_or(0) / on_a_page * on_a_page;
    let jobs = &jobs[first.min(jobs.len())..jobs.len().min(first + on_a_page)];
    let mut shares = vec![0; jobs.len()];
    let turns = (0..MOST_FLOWS).flat_map(|turn| (0..jobs.len()).map(move |at| (turn, at)));
    let turns = turns.filter(|&(turn, at)| turn < jobs[at].flows.len());
    turns.take(room.saturating_sub(jobs.len())).for_each(|(_, at)| shares[at] += 1);
    let shown = jobs.iter().zip(&shares).flat_map(|(job, &share)| &job.flows[..share]);
    let records = Vec::from_iter(shown.map(|(qp, _)| QpRecord::new(qp, None)));
    let table = Table::new(&records, area.width.saturating_sub(2));
    let indented = |mut line: Line<'static>| {
        line.spans.insert(0, "  ".into());
        line
    };
    let mut lines = Vec::from_iter((!records.is_empty()).then(|| indented(table.header())));
    let mut rows = 0..;
    for (at, (job, &share)) in jobs.iter().zip(&shares).enumerate() {
        let lead = if chosen == Some(first + at) { "▸" } else { " " };
        let mut line =
            Line::from(vec![lead.into(), cut(&job.name, (area.width / 2).into()).bold()]);
        line.extend((!job.faults.is_empty()).then(|| format!("  {}", job.faults).red().bold()));
        let room = usize::from(area.width).saturating_sub(line.width());
        line.push_span(cut(&format!("  {}", job.summary), room));
        lines.push(line);
        // A working job has marks and CNPs all day, so only its faults stand out.
        for ((_, has_fault), row) in job.flows[..share].iter().zip(&mut rows) {
            let color = if *has_fault { Color::Red } else { Color::Reset };
            lines.push(indented(table.row(row, false)).fg(color));
        }
    }
    paint::lines(buffer, area, lines);
}
