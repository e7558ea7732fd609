//! Writes entries to an open history. After any error it must be dropped and opened again, as what
//! it remembers of the file may have been rolled back.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use roce_model::Moment;
use roce_model::text::printable_path;
use rusqlite::Connection;

use super::file::{Claim, is_damage};
use super::room::Room;
use super::windows::{Layouts, Resolution, Stored, WindowSubjects};
use super::{IntervalEntry, episodes, queue_pairs, runs, settings};

/// A history that is open for writing.
pub struct Writer {
    // Fields are dropped in order, and the claim must go last.
    database: Connection,
    claim: Claim,
    room: Room,
    layouts: Layouts,
    places: WindowSubjects,
    queue_pairs: queue_pairs::OpenQueuePairs,
    episodes: episodes::OpenEpisodes,
    settings: settings::KnownSettings,
    run: Option<runs::Current>,
    /// The end of the latest entry in the file.
    last_recorded: Option<f64>,
}

impl Writer {
    /// `cap` is the most bytes that the file and its log may take.
    pub fn open(path: &Path, cap: u64) -> Result<Self> {
        let claim = Claim::take(path)?;
        let database = claim.open_to_write()?;
        let last_recorded = runs::last_recorded(&database)?;
        Ok(Self {
            room: Room::new(&database, cap)?,
            layouts: Layouts::default(),
            places: WindowSubjects::default(),
            queue_pairs: queue_pairs::OpenQueuePairs::resume(&database)?,
            episodes: episodes::OpenEpisodes::begin(&database, last_recorded.unwrap_or_default())?,
            settings: settings::KnownSettings::resume(&database)?,
            run: None,
            last_recorded,
            database,
            claim,
        })
    }

    /// The end of the latest entry in the file, or `now` if that is earlier.
    pub fn recorded_until(&self, now: Moment) -> Option<Moment> {
        let ago = Duration::try_from_secs_f64(now.wall - self.last_recorded?).unwrap_or_default();
        Some(Moment { monotonic: now.monotonic.saturating_sub(ago), wall: now.back(ago).start })
    }

    /// Moves the file away if `error` says that it is damaged, so that a new one can begin.
    pub fn set_aside_if_damaged(path: &Path, error: &anyhow::Error) -> Result<()> {
        if is_damage(error) {
            let kept = Claim::take(path)?.set_aside()?;
            log::warn!(
                "the history is damaged. It is kept as {}, and a new one begins",
                printable_path(&kept)
            );
        }
        Ok(())
    }

    /// Writes all of `entries`, or none.
    pub fn write(&mut self, entries: &[IntervalEntry]) -> Result<()> {
        ensure!(self.claim.is_current(), "it was removed or replaced");
        self.require_short_log()?;
        self.database.execute_batch("BEGIN IMMEDIATE")?;
        for entry in entries {
            self.add(entry)?;
        }
        Ok(self.database.execute_batch("COMMIT")?)
    }

    /// Takes a short step towards more room if the file needs it, and tells whether it needs more.
    pub fn make_room(&mut self) -> Result<bool> {
        self.require_short_log()?;
        self.database.execute_batch("BEGIN IMMEDIATE")?;
        if self.room.step(&self.database, &mut self.layouts)? {
            self.places = WindowSubjects::default();
        }
        self.database.execute_batch("COMMIT")?;
        Ok(self.room.is_busy())
    }

    /// Moves the log into the main file, which can then be copied alone.
    pub fn close(self) -> Result<()> {
        self.checkpoint()
    }

    fn checkpoint(&self) -> Result<()> {
        Ok(self.database.pragma_update(None, "wal_checkpoint", "TRUNCATE")?)
    }

    fn require_short_log(&self) -> Result<()> {
        let is_short = || self.claim.log_bytes() <= self.room.log_limit() * 3 / 4;
        if !is_short() {
            self.checkpoint()?;
        }
        ensure!(is_short(), "a reader has kept it open for too long: end that program");
        Ok(())
    }

    fn add(&mut self, entry: &IntervalEntry) -> Result<()> {
        let now = entry.end.wall;
        let before = self.last_recorded.replace(now).unwrap_or(now);
        self.note_time(entry)?;
        for counted in &entry.counts {
            let place = self.places.id(&self.database, &counted.entity)?;
            if let Some((source, port)) = &counted.port {
                self.places.describe(&self.database, place, *source, port)?;
            }
            let window = Stored::new(now, counted.seconds, place, counted.values.clone());
            self.layouts.insert(&self.database, Resolution::Fine, &window)?;
        }
        if let Some(listed) = &entry.queue_pairs {
            self.queue_pairs.update(&self.database, listed, before, now)?;
        }
        self.episodes.update(&self.database, &entry.episodes, before)?;
        self.settings.update(&self.database, entry)?;
        Ok(())
    }

    /// Extends the run, or begins one: at the start, after lost entries, and when the clock was set.
    fn note_time(&mut self, entry: &IntervalEntry) -> Result<()> {
        let span = entry.end.back(entry.length);
        if let Some(run) = &mut self.run
            && run.is_followed_by(span)
        {
            return run.extend(&self.database, entry.end);
        }
        let clock_step = self.run.as_ref().and_then(|run| run.clock_step(entry.end));
        self.run = Some(runs::Current::begin(&self.database, span, entry.end, clock_step)?);
        Ok(())
    }
}
