//! Shows text from outside safely, and words counts and lists.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

/// `text` with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if acts(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

pub fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy()).into()
}

/// `word` as a shell takes it literally, for commands that are printed to be pasted.
pub fn quoted(word: &str) -> String {
    // Quoting fails only for a NUL, and `printable` leaves none.
    shlex::try_quote(&printable(word)).unwrap_or_default().into()
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        candidates.into_iter().map(|known| (strsim::damerau_levenshtein(word, known), known));
    scored
        .filter(|(distance, known)| *distance <= 1 + known.len() / 5)
        .min()
        .map(|(_, known)| known)
}

/// A key that sorts "mlx5_2" before "mlx5_10".
pub fn natural(name: &str) -> (&str, usize, &str) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
}

/// "1 packet", "2 packets".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// "200ms", "45s", "2h 5m".
pub fn duration(time: Duration) -> String {
    if time < Duration::from_secs(100) {
        return format!("{time:.0?}");
    }
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().round() as u64)).to_string()
}

/// A share from 0 to 1, as "64%" or "0.4%".
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.05 => "under 0.1%".into(),
        small @ ..9.95 => format!("{small:.1}%"),
        large => format!("{:.0}%", large.min(100.0)),
    }
}

/// "24 Gb/s", "3 Mb/s".
pub fn bit_rate(bits_per_second: f64) -> String {
    match bits_per_second {
        ..1e9 => format!("{:.0} Mb/s", bits_per_second / 1e6),
        _ => format!("{:.0} Gb/s", bits_per_second / 1e9),
    }
}

/// The first few of `items` as a part of a sentence: "a, b and c".
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    let last = match items.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    if shown.is_empty() { last } else { format!("{} and {last}", shown.join(", ")) }
}

/// The first few of `items`, and how many more there are.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }
}
