//! One command of a configuration, and how it is matched.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;
use roce_model::policy::Dscp;

use super::chain::{Basis, Curve};

/// Of the lines that bear on QoS, apart from those of single ports.
pub const MAX_LINES: usize = 16_384;
pub const MAX_PORTS: usize = 4096;
const MAX_LINE_BYTES: usize = 4096;

/// "leaf1(config-if)#", "admin@leaf1>" or "cumulus@leaf1:mgmt:~$".
static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[\w.@-]+(\([^)]*\))?(:\S*)?[#>$] ?").expect("a valid expression")
});

/// What was typed after a prompt, or the whole line. The command that printed the rest is left out.
pub fn without_prompt(line: &str) -> &str {
    let Some(prompt) = PROMPT.find(line) else { return line };
    let typed = &line[prompt.end()..];
    let is_show = typed.split_whitespace().take(4).any(|word| word == "sh" || word == "show");
    if is_show { "" } else { typed }
}

/// A command, with its line number in the file.
#[derive(Clone, Debug)]
pub struct Line {
    /// Zero for a setting that came from a tree.
    pub number: usize,
    /// With single spaces, and without a leading "no".
    pub text: String,
    pub is_negated: bool,
}

impl Line {
    pub fn new(number: usize, text: &str) -> Result<Self> {
        ensure!(
            text.len() <= MAX_LINE_BYTES,
            "line {number} is longer than the limit of {MAX_LINE_BYTES} bytes: split it"
        );
        let mut words = text.split_whitespace().peekable();
        let is_negated = words.next_if(|word| word.eq_ignore_ascii_case("no")).is_some();
        Ok(Self { number, text: words.collect::<Vec<_>>().join(" "), is_negated })
    }

    /// Matches the start of the line, in any letter case. `_` takes a word, and `..` takes the
    /// words up to the pattern's next one, or to the end.
    pub fn take<const N: usize>(&self, pattern: &str) -> Option<[&str; N]> {
        let mut taken = [""; N];
        let mut slots = taken.iter_mut();
        let mut rest = self.text.as_str();
        let mut pattern = pattern.split(' ').peekable();
        while let Some(wanted) = pattern.next() {
            let end = match (wanted, pattern.peek()) {
                ("..", Some(next)) => rest.find(&format!(" {next}"))?,
                ("..", None) => rest.len(),
                _ => rest.find(' ').unwrap_or(rest.len()),
            };
            let words = &rest[..end];
            rest = rest[end..].trim_start();
            match wanted {
                "_" | ".." if !words.is_empty() => *slots.next()? = words,
                _ if wanted.eq_ignore_ascii_case(words) => {}
                _ => return None,
            }
        }
        Some(taken)
    }

    pub fn starts(&self, pattern: &str) -> bool {
        self.take::<4>(pattern).is_some()
    }

    pub fn has(&self, word: &str) -> bool {
        self.text.split(' ').any(|own| own.eq_ignore_ascii_case(word))
    }

    /// The words that follow `key`.
    pub fn after(&self, key: &str) -> impl Iterator<Item = &str> {
        self.text.split(' ').skip_while(move |word| !word.eq_ignore_ascii_case(key)).skip(1)
    }

    pub fn number_after(&self, key: &str) -> Option<u64> {
        self.after(key).next()?.parse().ok()
    }

    /// Of "minimum-threshold N [UNIT] maximum-threshold N [UNIT] drop-probability N".
    pub fn curve(&self) -> Curve {
        let threshold = |key| {
            let unit = self.after(key).nth(1).filter(|word| word.ends_with('s'));
            Some((self.number_after(key)?, unit.unwrap_or("kbytes")))
        };
        let percent = self.number_after("drop-probability");
        let percent = percent.or(self.number_after("max-mark-probability"));
        let both = threshold("minimum-threshold").zip(threshold("maximum-threshold"));
        let in_bytes = |(number, unit): (u64, &str)| {
            let step = ["bytes", "kbytes", "mbytes"].iter().position(|known| *known == unit)?;
            number.checked_mul(1 << (10 * step))
        };
        let (thresholds, unit) = match both {
            Some((min, max)) if min.1 == max.1 => (Some([min.0, max.0]), min.1),
            Some((min, max)) => (in_bytes(min).zip(in_bytes(max)).map(Into::into), "bytes"),
            None => (None, ""),
        };
        Curve { thresholds, unit: unit.into(), percent }
    }

    pub fn quoted(&self) -> String {
        format!("`{}{}`", if self.is_negated { "no " } else { "" }, self.text)
    }
}

impl Basis for &Line {
    fn cite(self) -> (String, Option<NonZeroUsize>) {
        (self.quoted(), NonZeroUsize::new(self.number))
    }
}

/// Commands in the order of the file. Of two that set the same thing, the later counts.
#[derive(Default)]
pub struct Lines<'a>(pub Vec<&'a Line>);

impl<'a> Lines<'a> {
    /// The last line that starts so, with or without "no".
    pub fn last(&self, pattern: &str) -> Option<&'a Line> {
        self.0.iter().rev().find(|line| line.starts(pattern)).copied()
    }

    /// The line that starts so, unless "no" took it back.
    pub fn set(&self, pattern: &str) -> Option<&'a Line> {
        self.last(pattern).filter(|line| !line.is_negated)
    }

    /// The word that `_` takes in the line that is set.
    pub fn word(&self, pattern: &str) -> Option<(&'a str, &'a Line)> {
        let keywords = pattern.split(" _").next()?;
        let line = self.set(keywords)?;
        let [word] = line.take(pattern)?;
        Some((word, line))
    }

    /// In a pattern with a list and then a value: the value for `key`.
    pub fn mapped(&self, pattern: &str, key: u8) -> Option<(&'a str, &'a Line)> {
        self.pair(pattern, |[list, value]| lists(list, key).then_some(value))
    }

    /// In a pattern with a value and then a list: the value for `key`.
    pub fn holding(&self, pattern: &str, key: u8) -> Option<(&'a str, &'a Line)> {
        self.pair(pattern, |[value, list]| lists(list, key).then_some(value))
    }

    fn pair(
        &self,
        pattern: &str,
        pick: impl Fn([&'a str; 2]) -> Option<&'a str>,
    ) -> Option<(&'a str, &'a Line)> {
        let found = self.0.iter().rev().find_map(|line| Some((pick(line.take(pattern)?)?, *line)));
        found.filter(|(_, line)| !line.is_negated)
    }

    /// The last line whose list has `key`, unless "no" took it back.
    pub fn listing(&self, pattern: &str, key: u8) -> Option<&'a Line> {
        let has_key = |line: &&&Line| line.take(pattern).is_some_and(|[list]| lists(list, key));
        self.0.iter().rev().find(has_key).copied().filter(|line| !line.is_negated)
    }
}

/// Whether "24,26", "24 26", "24-31" or "af31" has `key`.
pub fn lists(list: &str, key: u8) -> bool {
    let number = |word: &str| word.parse().ok().or_else(|| Dscp::from_name(word).map(Dscp::value));
    list.split([',', ' ']).any(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        number(first).zip(number(last)).is_some_and(|(first, last)| (first..=last).contains(&key))
    })
}

/// The ports in "Ethernet1-4,7", "ethernet 1/1/1-1/1/8", "Eth1/1-4, Eth1/9" or "Ethernet1/1-8/1".
pub fn port_range(list: &str) -> Result<Vec<String>> {
    let list = list.replace(' ', "");
    let mut ports = Vec::new();
    let mut kind = "";
    for item in list.split(',') {
        let (own_kind, numbers) =
            item.split_at(item.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        if !own_kind.is_empty() {
            kind = own_kind;
        }
        match numbers.split_once('-').and_then(|(first, last)| span(first, last)) {
            Some(span) => {
                ports.extend(span.take(MAX_PORTS + 1).map(|port| format!("{kind}{port}")));
            }
            None => ports.push(format!("{kind}{numbers}")),
        }
        ensure!(ports.len() <= MAX_PORTS, "a range has more than the limit of {MAX_PORTS} ports");
    }
    Ok(ports)
}

/// Counts up the one number in which the two ends differ. `last` may leave out the first parts.
fn span<'a>(first: &'a str, last: &str) -> Option<impl Iterator<Item = String> + 'a> {
    let is_separator = |c: char| !c.is_ascii_digit();
    let last = last.trim_start_matches(is_separator);
    let parts: Vec<&str> = first.split(is_separator).collect();
    let ends: Vec<&str> = last.split(is_separator).collect();
    let skipped = parts.len().checked_sub(ends.len())?;
    let mut differing = (skipped..parts.len()).filter(|at| parts[*at] != ends[at - skipped]);
    let at = differing.next()?;
    if differing.next().is_some() || !first.is_ascii() {
        return None;
    }
    let start: usize = parts[..at].iter().map(|part| part.len() + 1).sum();
    let (before, after) = (&first[..start], &first[start + parts[at].len()..]);
    let numbers = parts[at].parse::<u32>().ok()?..=ends[at - skipped].parse().ok()?;
    Some(numbers.map(move |number| format!("{before}{number}{after}")))
}
