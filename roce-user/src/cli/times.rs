//! Times, as people type them.

use anyhow::{Result, anyhow, ensure};
use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp, ToSpan, ZonedDateTime};
use roce_model::Span;

use crate::output::times::in_full;
use roce_formats::dates::epoch_seconds;

const HALF_A_DAY: f64 = 12.0 * 3600.0;

#[derive(Clone, Copy, Debug)]
pub enum Typed {
    Ago(SignedDuration),
    Exact(Timestamp),
    Local(DateTime),
    /// On whichever day fits.
    TimeOfDay(Time),
    DaysAgoAt(i32, Time),
}

pub fn parse(text: &str) -> Result<Typed, String> {
    let help = "give a time such as 10m, 03:10, 'yesterday 23:00', '2026-12-25 03:10' or 2026-12-25T03:10:00Z";
    typed(text.trim()).ok_or(help.into())
}

/// FROM..TO.
pub fn parse_range(text: &str) -> Result<(Typed, Typed), String> {
    let help =
        "give two times with .. between them, such as 2h..1h or 'yesterday 02:00..yesterday 03:00'";
    let (from, to) = text.split_once("..").ok_or(help)?;
    typed(from.trim()).zip(typed(to.trim())).ok_or(help.into())
}

fn typed(text: &str) -> Option<Typed> {
    let lower = text.to_lowercase();
    if lower == "now" {
        return Some(Typed::Ago(SignedDuration::ZERO));
    }
    for (word, days) in [("today", 0), ("yesterday", 1)] {
        if let Some(rest) = lower.strip_prefix(word) {
            let time = if rest.is_empty() { Time::midnight() } else { time_of_day(rest.trim())? };
            return Some(Typed::DaysAgoAt(days, time));
        }
    }
    if let Ok(number) = text.trim_start_matches('@').parse::<f64>() {
        // A bare number that is no likely time since the epoch may mean 03:00 or a date.
        let seconds = epoch_seconds(number).or(text.starts_with('@').then_some(number))?;
        let seconds = SignedDuration::try_from_secs_f64(seconds).ok()?;
        return Timestamp::from_duration(seconds).ok().map(Typed::Exact);
    }
    if let Some(time) = time_of_day(text) {
        return Some(Typed::TimeOfDay(time));
    }
    if let Ok(exact) = text.replace(" UTC", "Z").parse() {
        return Some(Typed::Exact(exact));
    }
    if text.contains('[') {
        return text.parse().ok().map(|zoned: ZonedDateTime| Typed::Exact(zoned.timestamp()));
    }
    if let Ok(local) = text.parse() {
        return Some(Typed::Local(local));
    }
    let ago =
        humantime::parse_duration(text.trim_start_matches('-').trim_end_matches("ago").trim())
            .ok()?;
    SignedDuration::try_from(ago).ok().map(Typed::Ago)
}

fn time_of_day(text: &str) -> Option<Time> {
    ["%H:%M", "%H:%M:%S%.f"].iter().find_map(|format| Time::strptime(format, text).ok())
}

impl Typed {
    /// A time of day is the latest one that is not after `latest`.
    fn resolve(self, now: &ZonedDateTime, latest: &ZonedDateTime) -> Result<ZonedDateTime> {
        let zone = now.time_zone().clone();
        Ok(match self {
            Self::Ago(ago) => now.checked_sub(ago)?,
            Self::Exact(exact) => exact.to_zoned_datetime(zone),
            Self::Local(local) => local.to_zoned_datetime(zone)?,
            Self::DaysAgoAt(days, time) => {
                now.date().checked_sub(days.days())?.to_datetime(time).to_zoned_datetime(zone)?
            }
            Self::TimeOfDay(time) => {
                let on = |date: jiff::civil::Date| {
                    date.to_datetime(time).to_zoned_datetime(zone.clone())
                };
                let that_day = on(latest.date())?;
                if that_day <= *latest { that_day } else { on(latest.date().yesterday()?)? }
            }
        })
    }
}

fn seconds(time: &ZonedDateTime) -> f64 {
    time.timestamp().as_duration().as_secs_f64()
}

/// The time from `since`, or else from `earliest`, to `until` or else to now.
pub fn span(
    since: Option<Typed>,
    until: Option<Typed>,
    now: &ZonedDateTime,
    earliest: f64,
) -> Result<Span> {
    let out_of_range = |_| anyhow!("that time is out of range: give one of the last years");
    let start = since.map(|since| since.resolve(now, now)).transpose().map_err(out_of_range)?;
    // A time of day ends the span within a day of its start.
    let latest = match &start {
        Some(start) => start.checked_add(1.day())?.checked_sub(1.second())?,
        None => now.clone(),
    };
    let end = until.map(|until| until.resolve(now, &latest)).transpose().map_err(out_of_range)?;
    let typed_end = seconds(end.as_ref().unwrap_or(now));
    let end = typed_end.min(seconds(now));
    let Some(start) = start.as_ref().map(seconds) else {
        ensure!(
            until.is_none() || earliest < end,
            "nothing was recorded before {}: give a later --until",
            in_full(earliest)
        );
        return Ok(Span { start: earliest.min(end), end });
    };
    // From 03:20 until 03:00 would reach almost into tomorrow.
    let is_swapped = matches!(until, Some(Typed::TimeOfDay(_)))
        && typed_end > end
        && typed_end - start > HALF_A_DAY;
    ensure!(start < seconds(now), "--since is in the future: give an earlier time, or its zone");
    ensure!(start < end && !is_swapped, "--until is not after --since: swap them");
    Ok(Span { start, end })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hours before 09:30 on 25 December, two hours east of Greenwich.
    fn hours_ago(since: &str, until: &str) -> Result<(f64, f64)> {
        let now: ZonedDateTime = "2026-12-25T09:30[+02:00]".parse().unwrap();
        let span = span(Some(parse(since).unwrap()), Some(parse(until).unwrap()), &now, 0.0)?;
        Ok(((seconds(&now) - span.start) / 3600.0, (seconds(&now) - span.end) / 3600.0))
    }

    #[test]
    fn times_are_read_as_people_mean_them() {
        for (since, until, expected) in [
            ("03:00", "03:30", (6.5, 6.0)),
            ("3:00", "now", (6.5, 0.0)),
            ("23:00", "01:00", (10.5, 8.5)),
            ("10:00", "11:00:00", (23.5, 22.5)),
            ("09:00", "10:00", (0.5, 0.0)),
            ("2h", "30m ago", (2.0, 0.5)),
            ("-1d", "1800s", (24.0, 0.5)),
            ("2026-12-25T12:00[Asia/Tokyo]", "now", (4.5, 0.0)),
            ("Yesterday 03:00", "03:30", (30.5, 30.0)),
            ("yesterday", "today", (33.5, 9.5)),
            ("2026-12-23 03:00", "04:00", (54.5, 53.5)),
            ("2026-12-25", "2026-12-25T03:00:00Z", (9.5, 4.5)),
            ("2026-12-25 03:00 UTC", "2026-12-25 03:00-01:00", (4.5, 3.5)),
            ("1798180200", "@1798182000", (1.0, 0.5)),
            ("1798180200000", "1798182000000000", (1.0, 0.5)),
        ] {
            assert_eq!(hours_ago(since, until).unwrap(), expected, "{since} to {until}");
        }
        assert!(hours_ago("1h", "2h").is_err() && hours_ago("2027-01-01", "now").is_err());
        assert!(hours_ago("03:20", "03:00").is_err());
        for wrong in [
            "",
            "25:00",
            "last night",
            "2026-13-01",
            "NaN",
            "1e300",
            "0300",
            "20261225",
            "202612250310",
            "03/04/2026",
        ] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
