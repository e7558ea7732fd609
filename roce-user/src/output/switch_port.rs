//! The `port` records of switches, which have a table of their own.

use std::cmp::Reverse;
use std::io::{self, Write};

use roce_model::text::count;
use roce_model::{Meter, Metric};
use serde::Serialize;

use super::table::ColumnKind::{Alarm, Context, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::units::known;
use super::{Format, PortRecord, Printer};

const TABLE_ROWS: usize = 20;
const TROUBLE: [Metric; 5] = [
    Metric::CrcErrors,
    Metric::RxDiscardsAll,
    Metric::TxDiscards,
    Metric::PauseFrames,
    Metric::PauseStorms,
];

/// A switch's port, which has other columns than a NIC's.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct SwitchPort(pub PortRecord);

impl Row for SwitchPort {
    const COLUMNS: &[Column<Self>] = &[
        column("SWITCH PORT", Text, 0, |row| format!("{}/{}", row.0.device, row.0.port)),
        column("NAME", Text, 1, |row| known(row.0.netdev.as_ref(), String::clone)),
        column("STATE", Context, 5, |row| known(row.0.state.as_ref(), String::clone)),
        column("PER", Text, 0, |row| {
            if row.0.seconds.is_some() {
                "second"
            } else if row.0.is_past() {
                "span"
            } else {
                "life"
            }
            .into()
        }),
        column("RX", Number, 2, |row| row.0.throughput(Metric::RxBytes)),
        column("TX", Number, 2, |row| row.0.throughput(Metric::TxBytes)),
        column("CRC", Alarm, 0, |row| row.0.cell(Metric::CrcErrors)),
        column("RX-DISCARD", Alarm, 1, |row| row.0.cell(Metric::RxDiscardsAll)),
        column("TX-DISCARD", Alarm, 0, |row| row.0.cell(Metric::TxDiscards)),
        column("PFC", Alarm, 0, |row| row.0.cell(Metric::PauseFrames)),
        column("WATCHDOG", Rare, 3, |row| row.0.cell(Metric::PauseStorms)),
    ];
}

impl<W: Write> Printer<W> {
    /// A table has the most troubled ports, and then the busiest.
    pub fn switch_ports<'a>(
        &mut self,
        meters: impl IntoIterator<Item = &'a Meter>,
        time: Option<f64>,
    ) -> io::Result<()> {
        let mut meters: Vec<&Meter> = meters.into_iter().collect();
        let mut left_out = 0;
        if self.format == Format::Table {
            meters.sort_by_cached_key(|meter| {
                let sum = |metrics: &[Metric]| meter.step.sum(metrics).unwrap_or(0);
                Reverse((sum(&TROUBLE), sum(&[Metric::RxBytes, Metric::TxBytes])))
            });
            left_out = meters.len().saturating_sub(TABLE_ROWS);
            meters.truncate(TABLE_ROWS);
        }
        self.asides(
            meters.into_iter().map(|meter| SwitchPort(PortRecord::new(meter, time, false))),
        )?;
        if left_out > 0 {
            let ports = count(left_out, "more switch port");
            self.say(&format!("{ports} not shown; --format json has all."))?;
            self.say("")?;
        }
        Ok(())
    }
}
