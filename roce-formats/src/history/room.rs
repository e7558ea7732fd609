//! Keeps the file under its cap. Each kind of record has a share; old windows are joined into longer
//! ones, and the oldest of everything else is dropped.
//!
//! Old is told by the order of writing, and never by the time, so a wrong clock destroys nothing.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use roce_model::{Metric, Values};
use rusqlite::Connection;

use super::windows::{Layouts, Resolution, Stored};

const PAGE_BYTES: u64 = 4096;
/// Of the cap: the most that the main file takes. The rest is for the write-ahead log.
const MAIN_FILE: f64 = 0.9;
/// Of the cap: when this much is in use, room is made until only the lower mark is.
const HIGH_MARK: f64 = 0.8;
const LOW_MARK: f64 = 0.74;
/// Of the flows in a joined window, so many of the most troubled are kept.
const FLOWS_KEPT: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum RecordKind {
    Windows(Resolution),
    QueuePairs,
    Episodes,
    Changes,
    Runs,
}

/// The shares add up to 1.
const SHARES: [(RecordKind, f64); 7] = [
    (RecordKind::Windows(Resolution::Fine), 0.15),
    (RecordKind::Windows(Resolution::TenSeconds), 0.17),
    (RecordKind::Windows(Resolution::Minute), 0.45),
    (RecordKind::QueuePairs, 0.15),
    (RecordKind::Episodes, 0.06),
    (RecordKind::Changes, 0.015),
    (RecordKind::Runs, 0.005),
];

impl RecordKind {
    fn table(self) -> &'static str {
        match self {
            Self::Windows(level) => level.table(),
            Self::QueuePairs => "queue_pairs",
            Self::Episodes => "episodes",
            Self::Changes => "changes",
            Self::Runs => "runs",
        }
    }

    /// The condition for a row that the writer is done with.
    fn is_closed(self) -> &'static str {
        match self {
            Self::QueuePairs | Self::Episodes => "end IS NOT NULL",
            _ => "1",
        }
    }
}

/// The file's size limit, and the progress of thinning it.
pub struct Room {
    cap: u64,
    /// While room is being made: which of [`SHARES`] is next, and how many rows it has yet to lose.
    progress: Option<(usize, Option<u64>)>,
    /// What was in use when making room last failed to get under the high mark.
    stuck_at: u64,
}

impl Room {
    pub fn new(database: &Connection, cap: u64) -> Result<Self> {
        let room = Self { cap, progress: None, stuck_at: 0 };
        let checkpoint = (room.log_limit() / 4 / PAGE_BYTES).min(1000);
        database.pragma_update(None, "wal_autocheckpoint", checkpoint as i64)?;
        database.pragma_update(None, "journal_size_limit", (2 * checkpoint * PAGE_BYTES) as i64)?;
        room.limit_file(database)?;
        Ok(room)
    }

    pub fn log_limit(&self) -> u64 {
        self.part(1.0 - MAIN_FILE)
    }

    pub fn is_busy(&self) -> bool {
        self.progress.is_some()
    }

    fn part(&self, share: f64) -> u64 {
        (self.cap as f64 * share) as u64
    }

    /// SQLite takes no limit below the file's size, so this is repeated when it has shrunk.
    fn limit_file(&self, database: &Connection) -> Result<()> {
        Ok(database.pragma_update(
            None,
            "max_page_count",
            (self.part(MAIN_FILE) / PAGE_BYTES) as i64,
        )?)
    }

    /// Takes one short step, if any is needed, so that new entries never wait for long.
    /// Returns whether places were dropped, whose ids the caller must then forget.
    pub fn step(&mut self, database: &Connection, layouts: &mut Layouts) -> Result<bool> {
        let (at, excess) = match self.progress {
            Some(progress) => progress,
            None if used_bytes(database)? > self.part(HIGH_MARK).max(self.stuck_at) => (0, None),
            None => return Ok(false),
        };
        let Some(&(records, share)) = SHARES.get(at) else {
            self.finish(database)?;
            return Ok(true);
        };
        let excess = match excess {
            Some(excess) => excess,
            None => self.excess_rows(database, records, share)?,
        };
        // A step rewrites a small part of the log's limit.
        let rows = excess.min(self.log_limit() / 4096).min(4000) as usize;
        let removed = match records {
            _ if rows == 0 => 0,
            RecordKind::Windows(Resolution::Fine) => {
                thin(database, layouts, Resolution::Fine, rows)?
            }
            RecordKind::Windows(Resolution::TenSeconds) => {
                thin(database, layouts, Resolution::TenSeconds, rows)?
            }
            _ => drop_oldest(database, records, rows)?,
        };
        let left = excess.saturating_sub(removed as u64);
        self.progress =
            Some(if removed == 0 || left == 0 { (at + 1, None) } else { (at, Some(left)) });
        Ok(false)
    }

    fn excess_rows(&self, database: &Connection, records: RecordKind, share: f64) -> Result<u64> {
        let mut names = 0;
        for table in ["places", "layouts", "owners", "settings"] {
            names += table_bytes(database, table)?;
        }
        // Names go when the last record that uses them does, so they never get more than half.
        let all = self.part(LOW_MARK).saturating_sub(names).max(self.part(LOW_MARK) / 2);
        let bytes = table_bytes(database, records.table())?;
        let over = bytes.saturating_sub((all as f64 * share) as u64);
        let rows: i64 = database.query_row(
            &format!("SELECT count(*) FROM {}", records.table()),
            [],
            |row| row.get(0),
        )?;
        Ok((rows as f64 * over as f64 / bytes.max(1) as f64).ceil() as u64)
    }

    fn finish(&mut self, database: &Connection) -> Result<()> {
        database.execute_batch(
            "DELETE FROM places WHERE port IS NULL AND id NOT IN (SELECT place FROM windows_fine \
                 UNION SELECT place FROM windows_10s UNION SELECT place FROM windows_60s);
             DELETE FROM owners WHERE id NOT IN (SELECT owner FROM queue_pairs)",
        )?;
        let used = used_bytes(database)?;
        self.stuck_at = if used > self.part(HIGH_MARK) { used + self.part(0.02) } else { 0 };
        self.progress = None;
        // A file that was written under a higher cap gives its spare pages back.
        let spare =
            (pragma(database, "page_count")? * PAGE_BYTES).saturating_sub(self.part(MAIN_FILE));
        if spare > 0 {
            database.pragma(
                None,
                "incremental_vacuum",
                spare.div_ceil(PAGE_BYTES) as i64,
                |_| Ok(()),
            )?;
        }
        self.limit_file(database)
    }
}

fn pragma(database: &Connection, name: &str) -> Result<u64> {
    Ok(database.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? as u64)
}

fn used_bytes(database: &Connection) -> Result<u64> {
    Ok((pragma(database, "page_count")? - pragma(database, "freelist_count")?) * PAGE_BYTES)
}

/// With its indexes.
fn table_bytes(database: &Connection, table: &str) -> Result<u64> {
    let sql = "SELECT total(pgsize) FROM sqlite_master m JOIN dbstat s ON s.name = m.name \
               WHERE m.tbl_name = ? AND s.aggregate = TRUE";
    Ok(database.query_row(sql, [table], |row| row.get::<_, f64>(0))? as u64)
}

fn drop_oldest(database: &Connection, records: RecordKind, rows: usize) -> Result<usize> {
    let table = records.table();
    let time = if records == RecordKind::Changes { "time" } else { "end" };
    let sql = format!(
        "DELETE FROM {table} WHERE id IN (SELECT id FROM {table} WHERE {} ORDER BY id LIMIT {rows}) \
         RETURNING {time}",
        records.is_closed()
    );
    let mut delete = database.prepare(&sql)?;
    let times: Vec<f64> = delete.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    if let Some(until) = times.iter().copied().reduce(f64::max) {
        database.execute("INSERT OR REPLACE INTO dropped VALUES (?, ?)", (table, until))?;
    }
    Ok(times.len())
}

/// Moves about `rows` of the oldest windows to the next level, and returns how many.
fn thin(
    database: &Connection,
    layouts: &mut Layouts,
    level: Resolution,
    rows: usize,
) -> Result<usize> {
    let (next, seconds) = match level {
        Resolution::Fine => (Resolution::TenSeconds, 10.0),
        _ => (Resolution::Minute, 60.0),
    };
    let oldest = layouts.read(database, level, (0, i64::MAX), rows)?;
    let period = |window: &Stored| (window.span.end / seconds).ceil();
    let mut periods: Vec<_> = oldest
        .chunk_by(|(_, a), (_, b)| period(a) == period(b) && a.span.end <= b.span.end)
        .collect();
    // The last period may continue in rows that were not read, so it is left for later.
    if periods.len() > 1 {
        periods.pop();
    }
    for windows in &periods {
        for joined in join(database, windows)? {
            layouts.insert(database, next, &joined)?;
        }
    }
    let Some((last, _)) = periods.last().and_then(|windows| windows.last()) else { return Ok(0) };
    Ok(database.execute(&format!("DELETE FROM {} WHERE id <= ?", level.table()), [last])?)
}

/// One window for each port, and for each of the most troubled flows.
fn join(database: &Connection, windows: &[(i64, Stored)]) -> Result<Vec<Stored>> {
    let mut joined: BTreeMap<i64, Stored> = BTreeMap::new();
    for (_, window) in windows {
        joined
            .entry(window.place)
            .and_modify(|earlier| earlier.join(window))
            .or_insert_with(|| window.clone());
    }
    let mut is_flow =
        database.prepare_cached("SELECT 1 FROM places WHERE id = ? AND port IS NULL")?;
    let mut flows = Vec::new();
    for window in joined.values() {
        if is_flow.exists([window.place])? {
            flows.push((trouble(&window.counts), window.place));
        }
    }
    flows.sort_unstable_by(|a, b| b.cmp(a));
    let dropped: HashSet<i64> = flows.iter().skip(FLOWS_KEPT).map(|(_, place)| *place).collect();
    let mut kept: Vec<Stored> =
        joined.into_values().filter(|window| !dropped.contains(&window.place)).collect();
    kept.sort_by(|a, b| a.span.end.total_cmp(&b.span.end));
    Ok(kept)
}

/// Loss goes before congestion.
pub fn trouble(counts: &Values) -> (u64, u64) {
    let lost = counts.sum(&[Metric::NakReceived, Metric::RnrNakReceived, Metric::Retransmits]);
    let slowed = counts.sum(&[Metric::CeReceived, Metric::CnpHandled]);
    (lost.unwrap_or(0), slowed.unwrap_or(0))
}
