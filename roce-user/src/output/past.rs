//! What only the history has: totals over a time, stored episodes, and changes of settings.

use std::io::{self, Write};

use roce_formats::history::episodes::EpisodeRecord;
use roce_formats::history::settings::SettingRecord;
use roce_formats::history::windows::Stored;
use roce_model::text::count;
use roce_model::{Entity, Metric, Span, Values};
use serde::Serialize;

use super::table::ColumnKind::{Alarm, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::times::{length, time_of_day};
use super::units::{known, number};
use super::{Format, Printer};

const TABLE_ROWS: usize = 20;
const LONGEST_VALUE: usize = 40;

impl<W: Write> Printer<W> {
    /// A table has a heading, and only the first rows.
    pub fn section<R: Row>(&mut self, heading: &str, mut rows: Vec<R>) -> io::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.heading(heading)?;
        let left_out =
            if self.format == Format::Table { rows.len().saturating_sub(TABLE_ROWS) } else { 0 };
        rows.truncate(rows.len() - left_out);
        self.asides(rows)?;
        if left_out > 0 {
            self.say(&format!(
                "{} not shown; --format json lists all.",
                count(left_out, "more row")
            ))?;
            self.say("")?;
        }
        Ok(())
    }
}

impl Row for EpisodeRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("FROM", Text, 0, |episode| time_of_day(episode.start)),
        column("FOR", Number, 0, |episode| {
            let until = |end| length(Span { start: episode.start, end });
            match episode.end {
                Some(end) => until(end),
                None => known(episode.open_at, |open_at| format!("{} or more", until(open_at))),
            }
        }),
        column("EPISODE", Text, 0, |episode| episode.id.clone()),
        column("AT", Text, 0, |episode| episode.subject.clone()),
        column("AT ITS WORST", Text, 1, |episode| episode.message.clone()),
    ];
}

fn shortened(value: &str) -> String {
    match value.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}...", &value[..end]),
        None => value.into(),
    }
}

impl Row for SettingRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("NOTICED", Text, 0, |change| time_of_day(change.time)),
        column("AT", Text, 0, |change| change.subject.clone()),
        column("SETTING", Text, 0, |change| change.setting.clone()),
        column("FROM", Text, 1, |change| shortened(&change.from)),
        column("TO", Text, 0, |change| shortened(&change.to)),
    ];
}

/// What a flow counted in the intervals in which it was among the most troubled.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "troubled_flow")]
pub struct TroubledFlow {
    #[serde(flatten)]
    flow: Option<Entity>,
    start: f64,
    end: f64,
    seconds: f64,
    counts: Values,
    peaks: Values,
}

impl TroubledFlow {
    pub fn new(flow: &Entity, sum: &Stored) -> Self {
        Self {
            flow: Some(flow.clone()),
            start: sum.span.start,
            end: sum.span.end,
            seconds: sum.seconds,
            counts: sum.counts.clone(),
            peaks: sum.peaks(),
        }
    }

    fn cell(&self, metric: Metric) -> String {
        known(self.counts.get(metric), number)
    }
}

impl Row for TroubledFlow {
    const COLUMNS: &[Column<Self>] = &[
        column("FLOW", Text, 0, |flow| known(flow.flow.as_ref(), Entity::to_string)),
        column("FROM", Text, 1, |flow| time_of_day(flow.start)),
        column("UNTIL", Text, 2, |flow| time_of_day(flow.end)),
        column("PACKETS", Number, 3, |flow| flow.cell(Metric::RxPackets)),
        column("CE", Alarm, 0, |flow| flow.cell(Metric::CeReceived)),
        column("CNP", Alarm, 0, |flow| flow.cell(Metric::CnpHandled)),
        column("NAK", Rare, 1, |flow| flow.cell(Metric::NakReceived)),
        column("RNR", Rare, 1, |flow| flow.cell(Metric::RnrNakReceived)),
        column("RETX", Rare, 1, |flow| flow.cell(Metric::Retransmits)),
    ];
}
