//! The times in a table.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use regex::{Captures, Regex};

/// September 2001, when seconds since the epoch got their tenth digit.
const EARLIEST: f64 = 1e9;
/// A clock may be wrong, but a number further ahead than a year is something else.
const MOST_AHEAD: f64 = 366.0 * 86_400.0;

/// A date in any order with a year of four digits, a time of day, and a zone.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    let day = r"(?:(?<y>[0-9]{4})[-/.](?<m>[0-9]{1,2})[-/.](?<d>[0-9]{1,2})|(?<a>[0-9]{1,2})(?<by>[-/.])(?<b>[0-9]{1,2})[-/.](?<c>[0-9]{4}))";
    let time = r"(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:[.,][0-9]{1,9})?))?(?: ?(?<half>[AP])M)?";
    let zone = r"(?<utc>Z|UTC|GMT)? ?(?<offset>[+-][0-9]{2}(?::?[0-9]{2})?)?";
    Regex::new(&format!(r"(?i)^{day}(?:,? +|T){time} ?{zone}$")).expect("it is constant")
});

/// The time that a count of seconds, milliseconds, microseconds or nanoseconds since the epoch is.
pub fn epoch_seconds(count: f64) -> Option<f64> {
    let plausible = EARLIEST..Timestamp::now().as_second() as f64 + MOST_AHEAD;
    [1.0, 1e3, 1e6, 1e9].into_iter().map(|unit| count / unit).find(|it| plausible.contains(it))
}

/// How the dates of one table are written, as far as they tell.
#[derive(Default)]
pub struct Dates {
    has_day_first: bool,
    has_month_first: bool,
    /// Those without a zone are not local.
    pub are_utc: bool,
    /// Most rows have the time of the row before.
    last_noted: String,
}

fn field(found: &Captures<'_>, name: &str) -> Option<u16> {
    found.name(name)?.as_str().parse().ok()
}

impl Dates {
    pub fn note(&mut self, text: &str) {
        if text == self.last_noted {
            return;
        }
        text.clone_into(&mut self.last_noted);
        let Some(found) = DATE.captures(text) else { return };
        // No country writes the month first with dots.
        let has_dots = found.name("by").is_some_and(|by| by.as_str() == ".");
        self.has_day_first |= has_dots || field(&found, "a") > Some(12);
        self.has_month_first |= field(&found, "b") > Some(12);
    }

    /// Seconds since the epoch.
    pub fn seconds(&self, text: &str) -> Result<f64> {
        const UNREADABLE: &str = "cannot be read";
        let exact = |time: Timestamp| time.as_duration().as_secs_f64();
        if let Ok(time) = text.parse() {
            return Ok(exact(time));
        }
        let found = DATE.captures(text).context(UNREADABLE)?;
        let [y, m, d, a, b, c, hour, minute] = ["y", "m", "d", "a", "b", "c", "hour", "minute"]
            .map(|name| field(&found, name).unwrap_or(0));
        let (year, month, day) = match (self.has_day_first, self.has_month_first) {
            _ if found.name("y").is_some() => (y, m, d),
            (true, false) => (c, b, a),
            (false, true) => (c, a, b),
            _ if a == b => (c, a, b),
            _ => bail!("may have the day or the month first"),
        };
        let text_of = |name| found.name(name).map(|part| part.as_str());
        let hour = match text_of("half") {
            Some(half) => {
                ensure!((1..=12).contains(&hour), UNREADABLE);
                hour % 12 + if half.eq_ignore_ascii_case("p") { 12 } else { 0 }
            }
            None => hour,
        };
        let second = text_of("second").unwrap_or("00");
        let civil = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second}");
        let is_utc = self.are_utc || found.name("utc").is_some();
        if let Some(zone) = text_of("offset").or(is_utc.then_some("Z")) {
            return format!("{civil}{zone}").parse().ok().map(exact).context(UNREADABLE);
        }
        let local: DateTime = civil.parse().ok().context(UNREADABLE)?;
        let time = TimeZone::system().to_ambiguous_timestamp(local).unambiguous();
        time.ok().map(exact).context("needs a zone, as the clocks were changed in that hour")
    }
}

/// Seconds since the epoch of a time with a zone, or else of a local one.
pub fn moment(text: &str) -> Option<f64> {
    let local = || text.parse::<DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
    let time = text.parse::<Timestamp>().ok().or_else(|| Some(local()?.timestamp()))?;
    Some(time.as_duration().as_secs_f64())
}
