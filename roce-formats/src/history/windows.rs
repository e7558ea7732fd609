//! The counts of ports and flows over time, at three degrees of detail.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use roce_model::flows::SourceKind;
use roce_model::host::Port;
use roce_model::{Entity, Metric, Series, Span, Split, Values};
use rusqlite::{Connection, OptionalExtension, Row, params};

/// Each level takes the oldest windows of the one before, and joins them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Fine,
    TenSeconds,
    Minute,
}

impl Resolution {
    pub const OLDEST_FIRST: [Self; 3] = [Self::Minute, Self::TenSeconds, Self::Fine];

    pub fn table(self) -> &'static str {
        match self {
            Self::Fine => "windows_fine",
            Self::TenSeconds => "windows_10s",
            Self::Minute => "windows_60s",
        }
    }
}

/// What one port or flow counted in some time.
#[derive(Clone, Debug)]
pub struct Stored {
    pub span: Span,
    /// How much of the span was counted.
    pub seconds: f64,
    pub place: i64,
    pub counts: Values,
    /// The most of each count in one second. `None` for a window that was never joined.
    peaks: Option<Values>,
}

impl Stored {
    pub fn new(end: f64, seconds: f64, place: i64, counts: Values) -> Self {
        Self { span: Span { start: end - seconds, end }, seconds, place, counts, peaks: None }
    }

    /// The most of each count in one second.
    pub fn peaks(&self) -> Values {
        if let Some(peaks) = &self.peaks {
            return peaks.clone();
        }
        // What happened in a moment must not be blown up to a whole second.
        let seconds = if self.seconds < SHORTEST { 1.0 } else { self.seconds };
        let rate = |(series, count): (Series, u64)| {
            let rate = (count as f64 / seconds).round() as u64;
            (series, rate.max(count.min(1)))
        };
        self.counts.iter().map(rate).collect()
    }

    pub fn join(&mut self, later: &Self) {
        let mut peaks = self.peaks();
        peaks.raise_to(&later.peaks());
        self.peaks = Some(peaks);
        self.counts.add(&later.counts);
        self.seconds += later.seconds;
        self.span = self.span.join(later.span);
    }
}

/// Shorter intervals are added up until they have lasted this many seconds.
pub const SHORTEST: f64 = 0.9;

/// A window holds bare numbers. Its layout names them, and so tells zero from unknown.
#[derive(Default)]
pub struct Layouts {
    ids: HashMap<Vec<Series>, i64>,
    /// `None` stands for a metric of a later release.
    series: HashMap<i64, Vec<Option<Series>>>,
}

impl Layouts {
    fn id(&mut self, database: &Connection, values: &Values) -> Result<i64> {
        let series: Vec<Series> = values.iter().map(|(series, _)| series).collect();
        if let Some(id) = self.ids.get(&series) {
            return Ok(*id);
        }
        let name = |series: &Series| {
            let part = (series.metric.split() != Split::Whole).then_some(series.part);
            (series.metric.name(), part)
        };
        let names = serde_json::to_string(&series.iter().map(name).collect::<Vec<_>>())?;
        database.execute("INSERT OR IGNORE INTO layouts (series) VALUES (?)", [&names])?;
        let id =
            database
                .query_row("SELECT id FROM layouts WHERE series = ?", [&names], |row| row.get(0))?;
        self.ids.insert(series, id);
        Ok(id)
    }

    fn values(&mut self, database: &Connection, id: i64, numbers: &str) -> Result<Values> {
        if let Entry::Vacant(unknown) = self.series.entry(id) {
            let names: String =
                database
                    .query_row("SELECT series FROM layouts WHERE id = ?", [id], |row| row.get(0))?;
            let names: Vec<(String, Option<u8>)> = serde_json::from_str(&names)?;
            let series = |(name, part): &(String, Option<u8>)| {
                Some(Metric::named(name)?.at(part.unwrap_or(0)))
            };
            unknown.insert(names.iter().map(series).collect());
        }
        let numbers: Vec<u64> = serde_json::from_str(numbers)?;
        let named = self.series[&id].iter().zip(numbers);
        Ok(named.filter_map(|(series, number)| Some(((*series)?, number))).collect())
    }

    pub fn insert(
        &mut self,
        database: &Connection,
        level: Resolution,
        window: &Stored,
    ) -> Result<()> {
        let numbers = |values: &Values| {
            serde_json::to_string(&values.iter().map(|(_, value)| value).collect::<Vec<_>>())
        };
        let sql = format!(
            "INSERT INTO {} (start, end, seconds, place, layout, counts, peaks) VALUES (?, ?, ?, ?, ?, ?, ?)",
            level.table()
        );
        database.prepare_cached(&sql)?.execute(params![
            window.span.start,
            window.span.end,
            window.seconds,
            window.place,
            self.id(database, &window.counts)?,
            numbers(&window.counts)?,
            window.peaks.as_ref().map(numbers).transpose()?,
        ])?;
        Ok(())
    }

    /// Up to `most` windows with ids from `first` to `last`, with their ids.
    pub fn read(
        &mut self,
        database: &Connection,
        level: Resolution,
        (first, last): (i64, i64),
        most: usize,
    ) -> Result<Vec<(i64, Stored)>> {
        let sql = format!(
            "SELECT id, start, end, seconds, place, layout, counts, peaks FROM {} \
             WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?",
            level.table()
        );
        let mut statement = database.prepare_cached(&sql)?;
        let read = |row: &Row<'_>| -> Result<(i64, Stored)> {
            let layout = row.get(5)?;
            let peaks = row.get_ref(7)?.as_str_or_null()?;
            let window = Stored {
                span: Span { start: row.get(1)?, end: row.get(2)? },
                seconds: row.get(3)?,
                place: row.get(4)?,
                counts: self.values(database, layout, row.get_ref(6)?.as_str()?)?,
                peaks: peaks.map(|peaks| self.values(database, layout, peaks)).transpose()?,
            };
            Ok((row.get(0)?, window))
        };
        statement.query_and_then(params![first, last, most as i64], read)?.collect()
    }
}

/// The first and last id of the windows that overlap `span`. After a step of the clock, some in
/// between may not.
pub fn ids_in(database: &Connection, level: Resolution, span: Span) -> Result<Option<(i64, i64)>> {
    let sql = format!("SELECT min(id), max(id) FROM {} WHERE end > ? AND start < ?", level.table());
    let ids = |row: &Row<'_>| Ok(Option::zip(row.get(0)?, row.get(1)?));
    Ok(database.query_row(&sql, [span.start, span.end], ids)?)
}

/// A port or a flow that has windows.
pub struct WindowSubject {
    pub entity: Entity,
    pub port: Option<(SourceKind, Port)>,
}

pub fn place(database: &Connection, id: i64) -> Result<WindowSubject> {
    let mut statement =
        database.prepare_cached("SELECT subject, source, port FROM places WHERE id = ?")?;
    let (subject, source, port): (String, Option<String>, Option<String>) =
        statement.query_row([id], |row| row.try_into())?;
    let port = match source.zip(port) {
        Some((source, port)) => {
            Some((serde_json::from_value(source.into())?, serde_json::from_str(&port)?))
        }
        None => None,
    };
    Ok(WindowSubject { entity: serde_json::from_str(&subject)?, port })
}

/// The ids of the places that are written most.
#[derive(Default)]
pub struct WindowSubjects {
    ids: BTreeMap<Entity, i64>,
    described: HashMap<i64, Arc<Port>>,
}

impl WindowSubjects {
    const MOST_REMEMBERED: usize = 4096;

    pub fn id(&mut self, database: &Connection, entity: &Entity) -> Result<i64> {
        if let Some(id) = self.ids.get(entity) {
            return Ok(*id);
        }
        let subject = serde_json::to_string(entity)?;
        let mut find = database.prepare_cached("SELECT id FROM places WHERE subject = ?")?;
        let id = match find.query_row([&subject], |row| row.get(0)).optional()? {
            Some(id) => id,
            None => database
                .prepare_cached("INSERT INTO places (subject) VALUES (?)")?
                .insert([&subject])?,
        };
        if self.ids.len() == Self::MOST_REMEMBERED {
            *self = Self::default();
        }
        self.ids.insert(entity.clone(), id);
        Ok(id)
    }

    pub fn describe(
        &mut self,
        database: &Connection,
        id: i64,
        source: SourceKind,
        port: &Arc<Port>,
    ) -> Result<()> {
        if self.described.insert(id, port.clone()).is_some_and(|before| Arc::ptr_eq(&before, port))
        {
            return Ok(());
        }
        let source = serde_json::to_value(source)?;
        let settings = serde_json::to_string(port)?;
        let mut update = database.prepare_cached(
            "UPDATE places SET source = ?1, port = ?2 WHERE id = ?3 AND port IS NOT ?2",
        )?;
        update.execute(params![source.as_str().context("a source has a name")?, settings, id])?;
        Ok(())
    }
}
