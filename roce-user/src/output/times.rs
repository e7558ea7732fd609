//! Times as the tables show them: in the local time zone.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use roce_model::text::duration;
use roce_model::{Span, is_on_wall_clock};

use super::units::UNKNOWN;

fn local(seconds: f64) -> Option<ZonedDateTime> {
    let since_epoch = SignedDuration::try_from_secs_f64(seconds).ok()?;
    Some(Timestamp::from_duration(since_epoch).ok()?.to_zoned_datetime(TimeZone::system()))
}

fn formatted(seconds: f64, format: &str) -> String {
    if !is_on_wall_clock(seconds) {
        return format!("+{}s", (seconds * 1e6).round() / 1e6);
    }
    local(seconds).map_or_else(|| UNKNOWN.into(), |time| time.strftime(format).to_string())
}

/// With its date, unless that is today's.
pub fn time_of_day(seconds: f64) -> String {
    let is_today = local(seconds).is_some_and(|time| time.date() == ZonedDateTime::now().date());
    formatted(seconds, if is_today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" })
}

/// For an axis whose date is given elsewhere.
pub fn clock_time(seconds: f64) -> String {
    formatted(seconds, "%H:%M:%S")
}

/// With its date and zone.
pub fn in_full(seconds: f64) -> String {
    formatted(seconds, "%Y-%m-%d %H:%M:%S %Z")
}

pub fn length(span: Span) -> String {
    duration(Duration::try_from_secs_f64(span.end - span.start).unwrap_or_default())
}
