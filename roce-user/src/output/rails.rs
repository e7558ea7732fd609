//! What a table of ports ends with: the whole time, and the rails that lag behind the others.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use roce_model::text::some_of;
use roce_model::{Meter, Metric};

use super::units::bit_rate;
use super::{Format, PortRecord, Printer};

/// Below this, in bits a second, the node is idle and a difference means nothing.
const BUSY: f64 = 1e9;

/// The ports that have an interval missing from their sums, as when a counter was reset.
#[derive(Default)]
pub struct Rails(BTreeSet<String>);

impl Rails {
    /// For each interval.
    pub fn note(&mut self, ports: &[Meter]) {
        let has_gap = |meter: &&Meter| !meter.step_time.is_zero() && !meter.has_whole_step();
        self.0.extend(ports.iter().filter(has_gap).map(|meter| meter.port.name()));
    }
}

impl<W: Write> Printer<W> {
    pub fn ports_in_all(&mut self, ports: &[Meter], Rails(with_gaps): &Rails) -> io::Result<()> {
        if self.format != Format::Table {
            return Ok(());
        }
        // With one interval, the last table has said it all.
        let longest = ports.iter().max_by_key(|meter| meter.watched);
        if let Some(longest) = longest.filter(|meter| meter.watched > meter.step_time) {
            self.heading(&format!("Each second, as a mean of all {:.1?}:", longest.watched))?;
            let mean = |meter: &Meter| {
                let mut meter = meter.clone();
                meter.step = meter.growth.clone();
                meter.step_time = meter.watched;
                PortRecord::new(&meter, None, false)
            };
            self.rows(ports.iter().filter(|meter| !meter.watched.is_zero()).map(mean))?;
            if !with_gaps.is_empty() {
                let names = some_of(with_gaps, 8);
                self.say(&format!(
                    "A counter of {names} was reset or missing, so its mean is too low."
                ))?;
            }
        }
        let mut alike: BTreeMap<_, Vec<&Meter>> = BTreeMap::new();
        for meter in ports {
            let port = &meter.port;
            if port.is_roce() && !port.is_down() && !with_gaps.contains(&port.name()) {
                alike.entry(&port.rate).or_default().push(meter);
            }
        }
        alike.values().filter_map(|ports| lagging(ports)).try_for_each(|line| self.say(&line))
    }
}

/// It is no finding: a job may well use some rails less, or not at all.
fn lagging(ports: &[&Meter]) -> Option<String> {
    let rate = |meter: &&Meter| {
        let bytes = meter.growth.max(&[Metric::RxBytes, Metric::TxBytes])?;
        let is_watched = !meter.watched.is_zero();
        is_watched.then(|| (8.0 * bytes as f64 / meter.watched.as_secs_f64(), meter.port.name()))
    };
    let mut rates: Vec<(f64, String)> = ports.iter().filter_map(rate).collect();
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (usual, _) = *rates.get(rates.len() / 2)?;
    let behind = rates.iter().take_while(|(rate, _)| *rate < usual / 2.0);
    let behind: Vec<String> =
        behind.map(|(rate, name)| format!("{name} ({})", bit_rate(*rate))).collect();
    if rates.len() < 3 || usual < BUSY || behind.is_empty() {
        return None;
    }
    Some(format!(
        "Of {} like rails, half or more carry at least {} in their busier direction. Under half of that: {}.",
        rates.len(),
        bit_rate(usual),
        some_of(behind, 8)
    ))
}
