//! Tables that give up their least important columns to fit the terminal.

use std::io::{self, IsTerminal, Write};

use roce_model::text::printable;
use roce_model::{Fix, FixPart, Status};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::units::{NOT_APPLICABLE, UNKNOWN};

pub const BOLD: &str = "1";
pub const RED: &str = "31";
pub const GREEN: &str = "32";
pub const YELLOW: &str = "33";
pub const CYAN: &str = "36";
const GAP: usize = 2;

/// What standard output can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    pub color: bool,
    pub width: Option<usize>,
}

impl Look {
    pub fn of_stdout() -> Self {
        let is_terminal = io::stdout().is_terminal();
        let of_terminal =
            || rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_col.into());
        let width = of_terminal()
            .or_else(|| std::env::var("COLUMNS").ok()?.parse().ok())
            .filter(|width| *width > 0);
        Self {
            color: is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            width,
        }
    }

    /// `text` in the colour of `status`.
    pub fn status(self, status: Status, text: &str) -> String {
        self.paint([RED, YELLOW, CYAN, GREEN][status as usize], text)
    }

    pub fn paint(self, code: &str, text: &str) -> String {
        if self.color { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }
}

/// How a column is aligned and coloured, and when it is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Text,
    /// Left out when it is the same in every row.
    Context,
    Number,
    /// A number that stands out unless it is zero.
    Alarm,
    /// An alarm or measure that is left out when no row has one.
    Rare,
    Extra,
    /// A number that is left out only when it applies to no row, so that unknown shows.
    Measure,
}

/// Columns of a higher rank are given up first; those of rank 0 never.
pub struct Column<R> {
    pub title: &'static str,
    pub kind: ColumnKind,
    pub rank: u8,
    pub cell: fn(&R) -> String,
}

pub const fn column<R>(
    title: &'static str,
    kind: ColumnKind,
    rank: u8,
    cell: fn(&R) -> String,
) -> Column<R> {
    Column { title, kind, rank, cell }
}

/// A record. Its default gives CSV its header when there is no row.
pub trait Row: Serialize + Default + Sized + 'static {
    const COLUMNS: &[Column<Self>];
}

/// A column with its cells, ready to be shown.
pub struct LaidOutColumn {
    pub title: &'static str,
    pub kind: ColumnKind,
    rank: u8,
    pub width: usize,
    pub cells: Vec<String>,
}

impl LaidOutColumn {
    pub fn padded(&self, text: &str) -> String {
        let padding = " ".repeat(self.width.saturating_sub(text.width()));
        if matches!(self.kind, ColumnKind::Text | ColumnKind::Context) {
            format!("{text}{padding}")
        } else {
            format!("{padding}{text}")
        }
    }

    pub fn is_alarming(&self, row: usize) -> bool {
        matches!(self.kind, ColumnKind::Alarm | ColumnKind::Rare) && !is_idle(&self.cells[row])
    }
}

fn is_idle(cell: &str) -> bool {
    matches!(cell, "" | "0" | UNKNOWN | NOT_APPLICABLE)
}

/// `shown` makes a cell safe to show, and is given the title of its column too.
pub fn lay_out<R: Row>(
    rows: &[R],
    width: Option<usize>,
    shown: impl Fn(&str, &str) -> String,
) -> Vec<LaidOutColumn> {
    let lay = |column: &Column<R>| {
        let cells: Vec<String> =
            rows.iter().map(|row| shown(column.title, &(column.cell)(row))).collect();
        let is_needless = match column.kind {
            ColumnKind::Context => cells.iter().all(|cell| *cell == cells[0]),
            ColumnKind::Rare | ColumnKind::Extra => cells.iter().all(|cell| is_idle(cell)),
            ColumnKind::Measure => cells.iter().all(|cell| cell == NOT_APPLICABLE),
            _ => false,
        };
        let width = cells.iter().map(|cell| cell.width()).fold(column.title.len(), usize::max);
        (!is_needless).then_some(LaidOutColumn {
            title: column.title,
            kind: column.kind,
            rank: column.rank,
            width,
            cells,
        })
    };
    let mut columns: Vec<LaidOutColumn> = R::COLUMNS.iter().filter_map(lay).collect();
    while width.is_some_and(|width| {
        columns.iter().map(|column| column.width + GAP).sum::<usize>() > width + GAP
    }) {
        let Some(least) = (0..columns.len())
            .filter(|&at| columns[at].rank > 0)
            .max_by_key(|&at| columns[at].rank)
        else {
            break;
        };
        columns.remove(least);
    }
    columns
}

pub fn write<R: Row>(out: &mut impl Write, rows: &[R], look: Look) -> io::Result<()> {
    let columns = lay_out(rows, look.width, |_, cell| printable(cell).into());
    let line = |cell: &dyn Fn(&LaidOutColumn) -> String| {
        columns.iter().map(cell).collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    writeln!(out, "{}", look.paint(BOLD, &line(&|column| column.padded(column.title))))?;
    for row in 0..rows.len() {
        let cell = |column: &LaidOutColumn| {
            let text = column.padded(&column.cells[row]);
            if column.is_alarming(row) { look.paint(YELLOW, &text) } else { text }
        };
        writeln!(out, "{}", line(&cell))?;
    }
    Ok(())
}

/// Breaks `text` at spaces outside backquotes, and indents every line but the first.
pub fn wrap(text: &str, indent: usize, width: Option<usize>) -> String {
    let mut words = Words::default();
    words.add_prose(text);
    words.fill(indent, width)
}

/// The same for a fix. No command is broken, as half of one may do something else when pasted.
pub fn wrap_fix(fix: &Fix, indent: usize, width: Option<usize>) -> String {
    let mut words = Words::default();
    words.add_prose("fix: ");
    for part in &fix.parts {
        match part {
            FixPart::Advice(text) => words.add_prose(text),
            command => words.last += &printable(&command.to_string()),
        }
    }
    words.fill(indent, width)
}

/// Pieces of text between which a line may break.
#[derive(Default)]
struct Words {
    complete: Vec<String>,
    last: String,
}

impl Words {
    fn add_prose(&mut self, text: &str) {
        let mut is_in_backquotes = false;
        for c in printable(text).chars() {
            is_in_backquotes ^= c == '`';
            if c == ' ' && !is_in_backquotes {
                self.complete.push(std::mem::take(&mut self.last));
            } else {
                self.last.push(c);
            }
        }
    }

    fn fill(self, indent: usize, width: Option<usize>) -> String {
        let room = width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        let mut wrapped = String::new();
        let mut used = 0;
        for word in self.complete.into_iter().chain([self.last]) {
            if used > 0 && used + 1 + word.width() > room {
                wrapped.extend(["\n", &" ".repeat(indent)]);
                used = 0;
            } else if !wrapped.is_empty() {
                wrapped.push(' ');
                used += 1;
            }
            wrapped.push_str(&word);
            used += word.width();
        }
        wrapped
    }
}

#[cfg(test)]
mod tests {
    use roce_model::{Rocemark, fix};

    use super::*;

    #[test]
    fn only_advice_is_broken_across_lines() {
        let command = Fix::verbatim("ip link set dev ens1f0, mtu 9000");
        let fix = fix![
            Rocemark::CheckHost.bare(),
            ", or: ",
            command,
            " # give rocemark a core of its own"
        ];
        let lines = [
            "fix:",
            "rocemark check host,",
            "or:",
            "ip link set dev ens1f0, mtu 9000",
            "# give rocemark a",
            "core of its own",
        ];
        assert_eq!(wrap_fix(&fix, 0, Some(20)), lines.join("\n"));
    }
}
