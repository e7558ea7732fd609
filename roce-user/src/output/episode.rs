//! The `episode` record.

use std::time::{Duration, UNIX_EPOCH};

use roce_formats::history::episodes::EpisodeRecord;
use roce_model::Episode;
use roce_model::text::printable;

use super::CommandOptions;

/// The record as the agent prints it.
pub fn record(episode: &Episode, options: &CommandOptions) -> EpisodeRecord {
    EpisodeRecord {
        start: to_milliseconds(episode.start),
        end: episode.end.map(to_milliseconds),
        fix: episode.peak.fix.as_ref().map(|fix| options.add_to(fix).to_string()),
        ..episode.into()
    }
}

fn to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

/// When it was, in words.
pub fn span(episode: &Episode) -> String {
    let clock = |seconds| {
        let since_epoch = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch)
    };
    match episode.end {
        None => format!("since {}", clock(episode.start)),
        Some(end) => format!("from {} for {:.1} s", clock(episode.start), end - episode.start),
    }
}

pub fn log(episode: &Episode) {
    let peak = &episode.peak;
    let what = format!("{} {}, {}", peak.kind.id, printable(&peak.subject), span(episode));
    let evidence = printable(&peak.message);
    if episode.end.is_none() {
        log::warn!("episode started: {what}: {evidence}");
    } else {
        log::info!("episode ended: {what}. At its peak: {evidence}");
    }
}
