//! The `episode` record.

use std::time::{Duration, UNIX_EPOCH};

use roce_model::text::printable;
use roce_model::{Entity, Episode, Status, Values};
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "type", rename = "episode")]
pub struct EpisodeRecord<'a> {
    id: &'a str,
    status: Status,
    subject: &'a str,
    subjects: &'a [Entity],
    start: f64,
    end: Option<f64>,
    message: &'a str,
    cause: Option<&'a str>,
    fix: Option<roce_model::Fix>,
    evidence: Option<&'a Values>,
    /// Its end is that of the daemon, and the trouble may go on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

impl<'a> EpisodeRecord<'a> {
    pub fn new(episode: &'a Episode, options: &super::CommandOptions) -> Self {
        let peak = &episode.peak;
        Self {
            id: peak.kind.id,
            status: peak.status,
            subject: &peak.subject,
            subjects: &peak.subjects,
            start: to_milliseconds(episode.start),
            end: episode.end.map(to_milliseconds),
            message: &peak.message,
            cause: peak.cause.as_deref(),
            fix: peak.fix.as_ref().map(|fix| options.add_to(fix)),
            evidence: peak.evidence.as_ref(),
            is_cut: false,
        }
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
