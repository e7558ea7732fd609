//! A table as spreadsheets save it, or as it is pasted in Markdown.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use csv::{ReaderBuilder, StringRecord};

/// So many lines of titles can stand above the header.
const MOST_TITLES: usize = 32;
/// Each cell of a row takes many times the one byte of its delimiter.
const MAX_ROW_BYTES: u64 = 1 << 20;
/// As many as Excel has.
const MOST_COLUMNS: usize = 1 << 14;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Sheet<'a> {
    /// In lower case, with "_" for spaces.
    pub columns: Vec<String>,
    pub delimiter: u8,
    keys: &'a [&'a str],
    /// From the header on.
    text: &'a str,
    titles: usize,
    /// It stands between Markdown's fences, and what follows those is prose.
    is_fenced: bool,
}

impl<'a> Sheet<'a> {
    /// Looks for a header that has all of `keys`.
    pub fn find(text: &'a str, keys: &'a [&str]) -> Option<Self> {
        let mut rest = text;
        for (titles, line) in text.split_inclusive('\n').take(MOST_TITLES).enumerate() {
            for delimiter in DELIMITERS {
                let mut header = reader(line, delimiter).into_records().next().and_then(Result::ok);
                header.iter_mut().for_each(StringRecord::trim);
                let columns: Vec<String> =
                    header.iter().flatten().take(MOST_COLUMNS).map(column_name).collect();
                if keys.iter().all(|key| columns.iter().any(|column| column == key)) {
                    let fences = text.lines().take(titles).filter(|line| is_fence(line)).count();
                    let is_fenced = fences % 2 == 1;
                    return Some(Self { columns, delimiter, keys, text: rest, titles, is_fenced });
                }
            }
            rest = &rest[line.len()..];
        }
        None
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Refuses a table of more rows before any is kept.
    pub fn limit_rows(&self, most: usize, fix: &str) -> Result<()> {
        let mut rows = self.text.lines().filter(|line| line.contains(char::is_alphanumeric));
        ensure!(rows.nth(most + 1).is_none(), "it has more than the limit of {most} rows: {fix}");
        Ok(())
    }

    /// Calls `take` with each row. Empty ones, rules, fences, notes, and the header where it is
    /// repeated, are passed over.
    pub fn each_row(&self, mut take: impl FnMut(&StringRecord) -> Result<()>) -> Result<()> {
        let mut reader = reader(self.text, self.delimiter);
        let mut row = StringRecord::new();
        let mut widths: Option<(usize, usize)> = None;
        let mut is_outside = false;
        while reader.read_record(&mut row)? {
            // Trimming copies the row, and few need it.
            if row.as_slice().contains(char::is_whitespace) {
                row.trim();
            }
            let line = self.titles as u64 + row.position().map_or(0, csv::Position::line);
            ensure!(
                reader.get_ref().limit() > 0,
                "line {line} is longer than the limit of {} MiB: is a quote left open?",
                MAX_ROW_BYTES >> 20
            );
            reader.get_mut().set_limit(MAX_ROW_BYTES);
            let is_last = reader.position().byte() == self.text.len() as u64;
            is_outside ^= self.is_fenced && row.get(0).is_some_and(is_fence);
            let mut outcome = || {
                if is_outside || self.is_aside(&row)? {
                    return Ok(());
                }
                let (header, own) = (self.columns.len(), row.len());
                let (least, most) = widths.unwrap_or((own, own));
                let is_cut = is_last && !self.text.ends_with('\n') && own < least.min(header);
                ensure!(!is_cut, "it is cut short: remove it, or copy the table again");
                if has_digit(&row) {
                    widths = Some((least.min(own), most.max(own)));
                }
                // A comma inside a number moves all later cells, also where the last one is empty.
                let has_moved = widths.is_some_and(|(least, most)| least < most && most > header);
                ensure!(
                    row.iter().skip(header).all(str::is_empty)
                        && !(has_moved && self.delimiter == b','),
                    "it or a row before it has more cells than the header: put a cell that holds {:?} in quotes",
                    char::from(self.delimiter)
                );
                take(&row)
            };
            outcome().with_context(|| format!("line {line}"))?;
        }
        Ok(())
    }

    fn is_aside(&self, row: &StringRecord) -> Result<bool> {
        let mut filled = row.iter().filter(|cell| cell.contains(char::is_alphanumeric));
        let Some(first) = filled.next() else { return Ok(true) };
        if is_fence(first) || first.starts_with("# ") {
            return Ok(true);
        }
        if filled.next().is_none() {
            // A word in a row that is otherwise whole and empty is a unit.
            if row.len() == self.columns.len() && !has_digit(row) {
                return Ok(false);
            }
            // One that is parted by another delimiter is no note.
            let parts = |delimiter| first.split(char::from(delimiter)).count();
            return Ok(DELIMITERS
                .into_iter()
                .all(|delimiter| parts(delimiter) < self.columns.len()));
        }
        let has = |key: &&str| row.iter().any(|cell| bare(cell).eq_ignore_ascii_case(key));
        if !self.keys.iter().all(has) {
            return Ok(false);
        }
        ensure!(
            row.iter().map(column_name).eq(self.columns.iter().cloned()),
            "another table starts here: give each a file of its own"
        );
        Ok(true)
    }
}

fn is_fence(line: &str) -> bool {
    ["```", "~~~"].iter().any(|start| line.trim_start().starts_with(start))
}

/// A row of units or of prose has none.
pub fn has_digit(row: &StringRecord) -> bool {
    row.as_slice().bytes().any(|byte| byte.is_ascii_digit())
}

/// Without Markdown's marks of emphasis and code.
pub fn bare(cell: &str) -> &str {
    cell.trim_matches(['*', '`'])
}

fn column_name(cell: &str) -> String {
    bare(cell).to_lowercase().replace([' ', '-'], "_").replace('\\', "")
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<std::io::Take<&[u8]>> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes().take(MAX_ROW_BYTES))
}
