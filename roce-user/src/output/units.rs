//! Numbers as people read them. Unknown is "?", never 0.

use std::time::Duration;

pub const UNKNOWN: &str = "?";
pub const NOT_APPLICABLE: &str = "-";

/// Exact up to five digits, and then to three.
pub fn number(value: u64) -> String {
    if value < 100_000 { value.to_string() } else { scaled(value as f64) }
}

pub fn scaled(mut value: f64) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while value >= 999.5
        && let Some(next) = prefixes.next()
    {
        value /= 1000.0;
        prefix = next;
    }
    let decimals =
        usize::from(value < 99.95 && (!prefix.is_empty() || value.fract() != 0.0 && value < 10.0));
    format!("{value:.decimals$}{prefix}")
}

/// Bits a second, for a column: "235Gb/s".
pub fn bit_rate(bits_per_second: f64) -> String {
    scaled(bits_per_second) + "b/s"
}

/// A share that is not zero never shows as that.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0".into(),
        ..0.05 => "<0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}

pub fn known<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

pub fn applicable<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| NOT_APPLICABLE.into(), show)
}

pub fn microseconds(value: f64) -> String {
    format!("{:.1?}", Duration::from_nanos((value * 1000.0) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_shows_four_digits() {
        assert_eq!(
            [0.0, 0.25, 999.4, 999.6, 99_960.0, 4.2e11].map(scaled),
            ["0", "0.2", "999", "1.0k", "100k", "420G"]
        );
        assert_eq!([99_999, 100_000].map(number), ["99999", "100k"]);
    }
}
