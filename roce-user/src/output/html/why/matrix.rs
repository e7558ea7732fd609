//! The involved flows, as senders by receivers. Where none is known, hosts by their ports.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Involved, Trouble};
use roce_model::Entity;
use roce_model::text::natural;
use roce_model::timeline::Timeline;

use super::class;
use super::lanes::troubled_ports;

/// The most rows, and the most columns.
const MOST: usize = 32;
const FEW: usize = 8;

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
    let senders: BTreeSet<&Entity> =
        answer.causes.iter().flat_map(|cause| &cause.senders).collect();
    let mut cells = Vec::new();
    for transfer in &answer.transfers {
        let entity = transfer.entity();
        let parts = [
            (culprits.contains(&entity), "culprit"),
            (senders.contains(&entity), "sender"),
            (victims.contains(&entity), "victim"),
            (transfer.has_loss(), "loss"),
        ];
        let Some((rank, (_, class))) = (0..).zip(parts).find(|(_, (is, _))| *is) else { continue };
        cells.push((
            rank,
            Cell {
                row: timeline.label_of(transfer.src),
                column: timeline.label_of(transfer.dst),
                class,
                level: 1.0,
            },
        ));
    }
    cells.sort_by_key(|(rank, _)| *rank);
    cells.into_iter().map(|(_, cell)| cell).collect()
}

/// The worst first.
fn of_ports(timeline: &Timeline, answer: &Answer, involved: &Involved) -> Vec<Cell> {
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
    let mut ports = troubled_ports(answer, involved);
    ports.retain(|(port, _)| timeline.is_host(*port));
    // The rows of the times tell as much of a few.
    if ports.len() < FEW { Vec::new() } else { ports.into_iter().filter_map(cell).collect() }
}

pub fn values(timeline: &Timeline, answer: &Answer, involved: &Involved) -> Option<Value> {
    let is_of_flows = !answer.transfers.is_empty();
    let cells =
        if is_of_flows { of_flows(timeline, answer) } else { of_ports(timeline, answer, involved) };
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
    let classes = Value::from_iter(shown.values().map(|cell| cell.class));
    (!shown.is_empty()).then(|| context! { is_of_flows, columns, rows, left_out, classes })
}
