//! Numbers as people and spreadsheets write them, with a decimal point or a decimal comma.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CellNumber {
    Exact(u64),
    Fraction(f64),
    /// Written as "8.57E+12", which has lost the digits in which a counter grows.
    Rounded(f64),
}

/// The sign before the decimals. The other one separates thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

/// Which signs some cells have proved, each by having no other reading.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Proof {
    #[default]
    None,
    Only(Decimal),
    Both,
}

impl Proof {
    pub fn of(cell: &str) -> Self {
        if !cell.contains(['.', ',']) {
            return Self::None;
        }
        match (read(cell, Decimal::Point), read(cell, Decimal::Comma)) {
            (Some(_), None) => Self::Only(Decimal::Point),
            (None, Some(_)) => Self::Only(Decimal::Comma),
            _ => Self::None,
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, proof) | (proof, Self::None) => proof,
            _ if self == other => self,
            _ => Self::Both,
        }
    }
}

/// A cell such as "1,412", which is a number either way.
pub struct Ambiguous;

/// `None` if it is no number. `sign` is asked only where the cell does not tell by itself.
pub fn number(
    cell: &str,
    sign: impl FnOnce() -> Option<Decimal>,
) -> Result<Option<CellNumber>, Ambiguous> {
    if let Ok(exact) = cell.parse() {
        return Ok(Some(CellNumber::Exact(exact)));
    }
    match (read(cell, Decimal::Point), read(cell, Decimal::Comma)) {
        (Some(one), Some(other)) if one != other => Ok(read(cell, sign().ok_or(Ambiguous)?)),
        (one, other) => Ok(one.or(other)),
    }
}

fn read(cell: &str, sign: Decimal) -> Option<CellNumber> {
    let (point, group) = if sign == Decimal::Point { ('.', ',') } else { (',', '.') };
    // A spreadsheet puts an apostrophe before a number that is to stay text.
    let cell = cell.trim_start_matches(['+', '\'']);
    let (digits, exponent) =
        cell.split_once(['e', 'E']).map_or((cell, None), |(a, b)| (a, Some(b)));
    let (whole, decimals) = digits.split_once(point).unwrap_or((digits, ""));
    let groups: Vec<&str> = whole.split([group, ' ', '\'', '\u{2019}']).collect();
    if groups.len() > 1 && (exponent.is_some() || !is_grouped(&groups)) {
        return None;
    }
    let whole = groups.concat();
    if !whole.bytes().chain(decimals.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    if let (None, Ok(exact)) = (exponent, whole.parse())
        && decimals.bytes().all(|digit| digit == b'0')
    {
        return Some(CellNumber::Exact(exact));
    }
    let value: f64 = format!("{whole}.{decimals}e{}", exponent.unwrap_or("0")).parse().ok()?;
    let lost_digits = value >= 10f64.powi((whole.len() + decimals.len()) as i32);
    let is_rounded = exponent.is_some() && lost_digits;
    value.is_finite().then_some(if is_rounded {
        CellNumber::Rounded(value)
    } else {
        CellNumber::Fraction(value)
    })
}

/// In threes, or as in India: in twos before the last three.
fn is_grouped(groups: &[&str]) -> bool {
    let [first, middle @ .., last] = groups else { return false };
    let are_of = |len| (1..=len).contains(&first.len()) && middle.iter().all(|it| it.len() == len);
    !first.starts_with('0') && last.len() == 3 && (are_of(3) || are_of(2))
}
