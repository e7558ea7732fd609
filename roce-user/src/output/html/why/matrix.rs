//! Senders by receivers where flows are known, and otherwise nodes by their ports.

use std::collections::{BTreeMap, BTreeSet};

use roce_diagnose::explain::{Answer, Trouble};
use roce_model::Entity;
use roce_model::text::natural;
use roce_model::timeline::Timeline;

use super::timeline::worst_ports;
use super::{class, escape, legend, legend_of_signs, short};

/// Of rows, and of columns.
const MOST: usize = 32;

struct Cell {
    row: String,
    column: String,
    class: &'static str,
    level: f64,
}

pub fn draw(fabric: &Timeline, answer: &Answer) -> String {
    if fabric.transfers.is_empty() {
        return table(
            of_ports(fabric, answer),
            "Nodes down, their ports across",
            &legend_of_signs(),
        );
    }
    let key = legend([
        ("cause", "culprit"),
        ("paused", "victim"),
        ("loss", "loss"),
        ("marks", "ECN marks"),
        ("calm", "calm"),
    ]);
    table(of_flows(fabric, answer), "Senders down, receivers across", &key)
}

/// The worst first, as below.
fn of_flows(fabric: &Timeline, answer: &Answer) -> Vec<Cell> {
    let culprits: BTreeSet<&Entity> =
        answer.causes.iter().flat_map(|cause| &cause.culprits).collect();
    let victims: BTreeSet<&Entity> =
        answer.causes.iter().flat_map(|cause| &cause.victims).collect();
    let mut cells = Vec::new();
    for transfer in &fabric.transfers {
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
                row: fabric.label_of(transfer.src),
                column: fabric.label_of(transfer.dst),
                class,
                level,
            },
        ));
    }
    cells.sort_by_key(|(rank, _)| *rank);
    cells.into_iter().map(|(_, cell)| cell).collect()
}

fn of_ports(fabric: &Timeline, answer: &Answer) -> Vec<Cell> {
    let cell = |(port, troubles): (usize, Vec<&Trouble>)| {
        let worst = troubles
            .into_iter()
            .max_by(|a, b| a.sign.cmp(&b.sign).then(a.level.total_cmp(&b.level)))?;
        Some(Cell {
            row: fabric.node_of(port).name.clone(),
            column: fabric.ports[port].name.clone(),
            class: class(worst.sign),
            level: worst.level,
        })
    };
    worst_ports(answer).into_iter().filter_map(cell).collect()
}

fn table(cells: Vec<Cell>, caption: &str, key: &str) -> String {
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
    if shown.is_empty() {
        return String::new();
    }
    let head: String =
        columns.iter().map(|(.., name)| format!("<th>{}</th>", short(name, 24))).collect();
    let mut body = String::new();
    for (.., row) in &rows {
        let cell = |(.., column): &(&str, usize, &str)| match shown.get(&(*row, *column)) {
            Some(cell) => format!(
                "<td class=\"{}\" style=\"--level:{:.0}%\" title=\"{}, {}\"></td>",
                cell.class,
                30.0 + 70.0 * cell.level,
                escape(row),
                escape(column)
            ),
            None => "<td></td>".into(),
        };
        body += &format!(
            "<tr><th>{}</th>{}</tr>",
            short(row, 32),
            columns.iter().map(cell).collect::<String>()
        );
    }
    let more = if left_out > 0 {
        format!("; {left_out} with less trouble are left out")
    } else {
        String::new()
    };
    format!(
        "<p class=\"faint\">{caption}{more}.</p><div class=\"wide\"><table class=\"matrix\"><thead><tr><th></th>{head}</tr></thead><tbody>{body}</tbody></table></div>{key}"
    )
}
