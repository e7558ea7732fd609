//! When the recorder was running. Outside those times, nothing is known.

use anyhow::Result;
use roce_model::{Moment, Span};
use rusqlite::{Connection, OptionalExtension, params};

/// A clock that is only being slewed never moves this many seconds between two entries.
const LEAST_STEP: f64 = 2.0;

/// A time during which the recorder ran without a break.
pub struct RecorderRun {
    pub span: Span,
    /// How far the clock was set just before it began.
    pub clock_step: Option<f64>,
}

/// The run that is being written.
pub struct Current {
    id: i64,
    last: Moment,
}

impl Current {
    pub fn begin(
        database: &Connection,
        span: Span,
        now: Moment,
        clock_step: Option<f64>,
    ) -> Result<Self> {
        let mut insert = database.prepare_cached(
            "INSERT INTO runs (start, end, clock_step, version) VALUES (?, ?, ?, ?)",
        )?;
        let id =
            insert.insert(params![span.start, span.end, clock_step, env!("CARGO_PKG_VERSION")])?;
        Ok(Self { id, last: now })
    }

    /// How far the wall clock was set since the last entry, if it was.
    pub fn clock_step(&self, now: Moment) -> Option<f64> {
        let passed = now.monotonic.saturating_sub(self.last.monotonic).as_secs_f64();
        let step = now.wall - self.last.wall - passed;
        (step.abs() >= LEAST_STEP).then_some(step)
    }

    /// Whether `span` follows the last entry. It does not if entries in between were lost.
    pub fn is_followed_by(&self, span: Span) -> bool {
        (span.start - self.last.wall).abs() < LEAST_STEP
    }

    pub fn extend(&mut self, database: &Connection, now: Moment) -> Result<()> {
        self.last = now;
        database
            .prepare_cached("UPDATE runs SET end = ? WHERE id = ?")?
            .execute(params![now.wall, self.id])?;
        Ok(())
    }
}

/// The last moment that was recorded.
pub fn last_recorded(database: &Connection) -> Result<Option<f64>> {
    let sql = "SELECT end FROM runs ORDER BY id DESC LIMIT 1";
    Ok(database.query_row(sql, [], |row| row.get(0)).optional()?)
}

/// In the order of their starts.
pub fn all(database: &Connection) -> Result<Vec<RecorderRun>> {
    let mut statement =
        database.prepare("SELECT start, end, clock_step FROM runs ORDER BY start")?;
    let runs = statement.query_map([], |row| {
        Ok(RecorderRun {
            span: Span { start: row.get(0)?, end: row.get(1)? },
            clock_step: row.get(2)?,
        })
    })?;
    Ok(runs.collect::<Result<_, _>>()?)
}

/// The time until which records of `table` have been dropped to make room, if any have.
pub fn dropped_until(database: &Connection, table: &str) -> Result<Option<f64>> {
    let sql = "SELECT until FROM dropped WHERE records = ?";
    Ok(database.query_row(sql, [table], |row| row.get(0)).optional()?)
}
