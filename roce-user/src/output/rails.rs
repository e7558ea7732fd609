//! What a table of ports ends with: the whole time, and the rails that lag behind the others.

use std::io::{self, Write};

use roce_model::text::some_of;
use roce_model::{Meter, Metric};

use super::units::scaled;
use super::{Format, PortRecord, Printer};

/// Below this, in bits a second, the node is idle and a difference means nothing.
const BUSY: f64 = 1e9;

impl<W: Write> Printer<W> {
    pub fn ports_in_all(&mut self, ports: &[Meter]) -> io::Result<()> {
        if self.format != Format::Table {
            return Ok(());
        }
        // With one interval, the last table has said it all.
        if let Some(first) = ports.first().filter(|first| first.watched > first.step_time) {
            self.heading(&format!("Each second, as a mean of all {:.1?}:", first.watched))?;
            let mean = |meter: &Meter| {
                let mut meter = meter.clone();
                meter.step = meter.growth.clone();
                meter.step_time = meter.watched;
                PortRecord::new(&meter, None, false)
            };
            self.rows(ports.iter().map(mean))?;
        }
        lagging(ports).map_or(Ok(()), |line| self.say(&line))
    }
}

/// It is no finding: a job may well use some rails less, or not at all.
fn lagging(ports: &[Meter]) -> Option<String> {
    let rate = |meter: &Meter| {
        let bytes = meter.growth.sum(&[Metric::RxBytes, Metric::TxBytes])?;
        let is_watched = meter.port.is_roce() && !meter.watched.is_zero();
        is_watched.then(|| (8.0 * bytes as f64 / meter.watched.as_secs_f64(), meter.port.name()))
    };
    let mut rates: Vec<(f64, String)> = ports.iter().filter_map(rate).collect();
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (usual, _) = *rates.get(rates.len() / 2)?;
    let behind = rates.iter().take_while(|(rate, _)| *rate < usual / 2.0);
    let behind: Vec<String> =
        behind.map(|(rate, name)| format!("{name} ({}b/s)", scaled(*rate))).collect();
    if rates.len() < 3 || usual < BUSY || behind.is_empty() {
        return None;
    }
    Some(format!(
        "Most rails carry {}b/s or more, in and out together. Under half of that: {}.",
        scaled(usual),
        some_of(behind, 8)
    ))
}
