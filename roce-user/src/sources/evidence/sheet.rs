//! A CSV table as spreadsheets save it.

use anyhow::{Context, Result};
use csv::{ReaderBuilder, StringRecord};

/// So many lines of titles can stand above the header.
const MOST_TITLES: usize = 32;

pub struct Sheet<'a> {
    /// In lower case, with "_" for spaces.
    pub columns: Vec<String>,
    /// From the header on.
    text: &'a str,
    titles: usize,
    delimiter: u8,
}

/// A number that a cell holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Exact(u64),
    Fraction(f64),
    /// Written as "8.57E+12", which has lost the digits in which a counter grows.
    Rounded(f64),
}

impl<'a> Sheet<'a> {
    /// Looks for a header that has all of `keys`.
    pub fn find(text: &'a str, keys: &[&str]) -> Option<Self> {
        let mut rest = text;
        for (titles, line) in text.split_inclusive('\n').take(MOST_TITLES).enumerate() {
            for delimiter in *b",;\t|" {
                let header = reader(line, delimiter)
                    .into_records()
                    .next()
                    .and_then(Result::ok)
                    .unwrap_or_default();
                let columns: Vec<String> = header
                    .iter()
                    .map(|name| name.trim().to_lowercase().replace([' ', '-'], "_"))
                    .collect();
                if keys.iter().all(|key| columns.iter().any(|column| column == key)) {
                    return Some(Self { columns, text: rest, titles, delimiter });
                }
            }
            rest = &rest[line.len()..];
        }
        None
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Calls `take` with each row. Empty ones, and the header where it is repeated, are passed over.
    pub fn each_row(&self, mut take: impl FnMut(&StringRecord) -> Result<()>) -> Result<()> {
        let mut reader = reader(self.text, self.delimiter);
        let mut header = StringRecord::new();
        let mut row = StringRecord::new();
        reader.read_record(&mut header)?;
        while reader.read_record(&mut row)? {
            let line = self.titles as u64 + row.position().map_or(0, csv::Position::line);
            if row != header && row.iter().any(|cell| !cell.is_empty()) {
                take(&row).with_context(|| format!("line {line}"))?;
            }
        }
        Ok(())
    }

    /// Where cells are parted by semicolons, a comma is the decimal point.
    pub fn number(&self, cell: &str) -> Option<Number> {
        if let Ok(exact) = cell.parse() {
            return Some(Number::Exact(exact));
        }
        let (point, group) = if self.delimiter == b';' { (',', '.') } else { ('.', ',') };
        let mut plain: String =
            cell.chars().filter(|c| !c.is_whitespace() && !"'\u{2019}".contains(*c)).collect();
        let mut groups = plain.split(point).next()?.split(group);
        if groups.next()?.len() <= 3 && groups.all(|digits| digits.len() == 3) {
            plain.retain(|c| c != group);
        }
        if let Ok(exact) = plain.parse() {
            return Some(Number::Exact(exact));
        }
        let value = plain
            .replace(',', ".")
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite() && *value >= 0.0)?;
        let lost_digits = plain.split_once(['e', 'E']).is_some_and(|(digits, _)| {
            value >= 10f64.powi(digits.bytes().filter(u8::is_ascii_digit).count() as i32)
        });
        Some(if lost_digits { Number::Rounded(value) } else { Number::Fraction(value) })
    }
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes())
}
