//! Senders by receivers where flows are known, and otherwise nodes by their ports.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Trouble};
use roce_model::Entity;
use roce_model::text::natural;
use roce_model::timeline::Timeline;

use super::class;
use super::lanes::worst_ports;

/// The most rows, and the most columns.
const MOST: usize = 32;

struct Cell {
    row: String,
    column: String,
    class: &'static str,
    level: f64,
}

/// The worst first.
fn of_flows(timeline: &Timeline, answer: &Answer) -> Vec<Cell> {
    let culprits: BTreeSet<&Entity> =
        answer.causes.iter().flat_map(|cause| &cause.culprits).collect();
    let victims: BTreeSet<&Entity> =
        answer.causes.iter().flat_map(|cause| &cause.victims).collect();
    let mut cells = Vec::new();
    for transfer in &answer.transfers {
        let entity = transfer.entity();
        let parts = [
            (culprits.contains(&entity), "cause"),
            (victims.contains(&entity), "paused"),
            (transfer.has_loss(), "loss"),
            (transfer.marks > 0, "marks"),
        ];
        let (rank, class) = (0..)
            .zip(parts)
            .find(|(_, (is, _))| *is)
            .map_or((parts.len(), "calm"), |(rank, (_, class))| (rank, class));
        let level = if class == "marks" {
            (10.0 * transfer.marks as f64 / transfer.packets.max(1) as f64).min(1.0)
        } else {
            1.0
        };
        cells.push((
            rank,
            Cell {
                row: timeline.label_of(transfer.src),
                column: timeline.label_of(transfer.dst),
                class,
                level,
            },
        ));
    }
    cells.sort_by_key(|(rank, _)| *rank);
    cells.into_iter().map(|(_, cell)| cell).collect()
}

/// The worst first.
fn of_ports(timeline: &Timeline, answer: &Answer) -> Vec<Cell> {
    let cell = |(port, troubles): (usize, Vec<&Trouble>)| {
        let worst = troubles
            .into_iter()
            .max_by(|a, b| a.sign.cmp(&b.sign).then(a.level.total_cmp(&b.level)))?;
        Some(Cell {
            row: timeline.node_of(port).name.clone(),
            column: timeline.ports[port].name.clone(),
            class: class(worst.sign),
            level: worst.level,
        })
    };
    worst_ports(answer).into_iter().filter_map(cell).collect()
}

pub fn values(timeline: &Timeline, answer: &Answer) -> Option<Value> {
    let is_of_flows = !answer.transfers.is_empty();
    let cells = if is_of_flows { of_flows(timeline, answer) } else { of_ports(timeline, answer) };
    let (mut rows, mut columns) = (BTreeSet::new(), BTreeSet::new());
    let mut shown: BTreeMap<(&str, &str), &Cell> = BTreeMap::new();
    let mut left_out = 0;
    for cell in &cells {
        let (row, column) = (natural(&cell.row), natural(&cell.column));
        if (rows.len() < MOST || rows.contains(&row))
            && (columns.len() < MOST || columns.contains(&column))
        {
            rows.insert(row);
            columns.insert(column);
            shown.entry((&cell.row, &cell.column)).or_insert(cell);
        } else {
            left_out += 1;
        }
    }
    let columns: Vec<&str> = columns.into_iter().map(|(.., name)| name).collect();
    let row = |(.., row): (&str, usize, &str)| {
        let cells = columns.iter().map(|&column| {
            shown
                .get(&(row, column))
                .map(|cell| context! { class => cell.class, level => cell.level })
        });
        (row.to_owned(), Value::from_iter(cells))
    };
    let rows = Value::from_iter(rows.into_iter().map(row));
    let columns = Value::from_iter(columns);
    (!shown.is_empty()).then(|| context! { is_of_flows, columns, rows, left_out })
}
