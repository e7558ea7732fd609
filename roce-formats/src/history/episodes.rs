//! Episodes, as the agent judged and worded them.

use std::collections::BTreeMap;

use anyhow::Result;
use roce_model::{Entity, Episode, Kind, Span, Status};
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An episode as it is printed and stored. Its kind and subjects are untyped, as the history may
/// come from a later release that has more of them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(tag = "type", rename = "episode")]
pub struct EpisodeRecord {
    pub id: String,
    pub status: Status,
    pub subject: String,
    pub subjects: Value,
    pub start: f64,
    /// `None` if it is open, or was when recording stopped.
    pub end: Option<f64>,
    pub message: String,
    pub cause: Option<String>,
    pub fix: Option<String>,
    pub evidence: Option<Value>,
    /// The last moment at which it is known to have been open, if it has no end.
    pub open_at: Option<f64>,
    /// For `--on-episode`: it ended only because the agent did, and the trouble may go on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

impl From<&Episode> for EpisodeRecord {
    fn from(episode: &Episode) -> Self {
        let peak = &episode.peak;
        Self {
            id: peak.kind.id.into(),
            status: peak.status,
            subject: peak.subject.clone(),
            subjects: json!(peak.subjects),
            start: episode.start,
            end: episode.end,
            message: peak.message.clone(),
            cause: peak.cause.clone(),
            fix: peak.fix.as_ref().map(ToString::to_string),
            evidence: peak.evidence.as_ref().map(|evidence| json!(evidence)),
            open_at: None,
            is_cut: false,
        }
    }
}

impl EpisodeRecord {
    /// What it is mainly about, if this release knows that kind of subject.
    pub fn entity(&self) -> Option<Entity> {
        Entity::deserialize(&self.subjects[0]).ok()
    }
}

const CUT: &str = "UPDATE episodes SET end = max(start, ?), is_cut = 1 WHERE";

struct Written {
    row: i64,
    peak: (Status, u64),
}

/// The episodes whose rows have no end yet, by their kind, subject and start.
#[derive(Default)]
pub struct OpenEpisodes(BTreeMap<(&'static Kind, String, u64), Written>);

impl OpenEpisodes {
    /// `episodes` are all that are open, and those that have just ended.
    pub fn update(
        &mut self,
        database: &Connection,
        episodes: &[Episode],
        last_recorded: f64,
    ) -> Result<()> {
        let mut before = std::mem::take(&mut self.0);
        for episode in episodes {
            let finding = &episode.peak;
            let key = (finding.kind, finding.subject.clone(), episode.start.to_bits());
            let peak = (finding.status, finding.strength);
            let row = match before.remove(&key) {
                Some(written) if written.peak == peak && episode.end.is_none() => written.row,
                written => write(database, written.map(|written| written.row), episode)?,
            };
            if episode.end.is_none() {
                self.0.insert(key, Written { row, peak });
            }
        }
        // The entries that told of their ends were lost.
        for written in before.into_values() {
            database.execute(&format!("{CUT} id = ?"), params![last_recorded, written.row])?;
        }
        Ok(())
    }

    /// Ends the rows that an earlier writer left open. Episodes that go on get new rows.
    pub fn begin(database: &Connection, last_recorded: f64) -> Result<Self> {
        database.execute(&format!("{CUT} end IS NULL"), [last_recorded])?;
        Ok(Self::default())
    }
}

fn write(database: &Connection, row: Option<i64>, episode: &Episode) -> Result<i64> {
    let episode = EpisodeRecord::from(episode);
    let mut statement = database.prepare_cached(
        "INSERT OR REPLACE INTO episodes \
         (id, start, end, kind, status, subject, subjects, message, cause, fix, evidence) \
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    Ok(statement.insert(params![
        row,
        episode.start,
        episode.end,
        episode.id,
        episode.status.name(),
        episode.subject,
        episode.subjects.to_string(),
        episode.message,
        episode.cause,
        episode.fix,
        episode.evidence.map(|evidence| evidence.to_string()),
    ])?)
}

/// Those that overlap `span`, the earliest first.
pub fn read(database: &Connection, span: Span) -> Result<Vec<EpisodeRecord>> {
    let last_recorded = super::runs::last_recorded(database)?;
    let mut statement = database.prepare(
        "SELECT kind, status, subject, subjects, start, end, is_cut, message, cause, fix, evidence \
         FROM episodes WHERE ifnull(end, ?3) >= ?1 AND start < ?2 ORDER BY start",
    )?;
    let episode = |row: &Row<'_>| -> Result<EpisodeRecord> {
        let end: Option<f64> = row.get("end")?;
        let has_ended = end.is_some() && !row.get::<_, bool>("is_cut")?;
        let evidence = row.get_ref("evidence")?.as_str_or_null()?;
        Ok(EpisodeRecord {
            is_cut: false,
            id: row.get("kind")?,
            status: serde_json::from_value(Value::String(row.get("status")?))?,
            subject: row.get("subject")?,
            subjects: serde_json::from_str(row.get_ref("subjects")?.as_str()?)?,
            start: row.get("start")?,
            end: if has_ended { end } else { None },
            message: row.get("message")?,
            cause: row.get("cause")?,
            fix: row.get("fix")?,
            evidence: evidence.map(serde_json::from_str).transpose()?,
            open_at: if has_ended { None } else { end.or(last_recorded) },
        })
    };
    statement.query_and_then(params![span.start, span.end, last_recorded], episode)?.collect()
}
