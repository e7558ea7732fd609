//! Levels over time: those of the chosen rail, or with no rail those of all packets.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::Color;

use super::paint::{self, EIGHTHS, FAINT, pane};
use super::rail::{Pause, Rail, Sample};
use super::rail_table::{interface, neighbours, pause, share};
use crate::output::units::{bit_rate, known, scaled};

/// A chart of a share reaches at least this, so that the marks and pauses of a sound rail look small.
const LEAST_TOP: f64 = 0.1;
/// Counters are not read at the very moment that is noted, so a full link can seem this much fuller.
const JITTER: f64 = 1.15;
/// The least height of a chart that has others below it, with its title.
const STACKED: u16 = 5;
/// So many charts fit where there is no height for three rows of them.
const FEW: usize = 4;

pub struct Chart {
    pub title: &'static str,
    pub color: Color,
    /// The oldest first. `None` is unknown.
    pub levels: Vec<Option<f64>>,
    /// It reaches this level, or the highest that it shows.
    pub least_top: f64,
    pub show: fn(f64) -> String,
}

pub fn per_second(rate: f64) -> String {
    scaled(rate) + "/s"
}

/// To the next of 1, 2, 5, 10 and so on, so that a scale seldom changes.
fn round_up(level: f64) -> f64 {
    let decade = 10f64.powf(level.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|it| it * decade >= level).unwrap_or(10.0) * decade
}

impl Chart {
    fn draw(&self, buffer: &mut Buffer, area: Rect) {
        let shown = &self.levels[self.levels.len().saturating_sub(area.width.into())..];
        let peak = shown.iter().flatten().copied().fold(0.0, f64::max);
        let top = if peak <= JITTER * self.least_top { self.least_top } else { round_up(peak) };
        let title = format!("{} {}", self.title, known(*shown.last().unwrap_or(&None), self.show));
        let has_scale = top > 0.0 && shown.iter().any(Option::is_some);
        let scale = format!("scale {}", (self.show)(top));
        let fits = title.len() + scale.len() + 4 <= area.width.into();
        let area = pane(buffer, area, &title, if has_scale && fits { &scale } else { "" });
        let levels = shown.iter().rev().chain(std::iter::repeat(&None));
        for (x, level) in (area.left()..area.right()).rev().zip(levels) {
            let eighths = level.map(|it| {
                (it / top.max(f64::MIN_POSITIVE) * f64::from(8 * area.height)).round() as usize
            });
            for (row, y) in (area.top()..area.bottom()).rev().enumerate() {
                let (symbol, color) = match eighths.map(|all| all.saturating_sub(8 * row)) {
                    Some(part @ 1..) => (EIGHTHS[part.min(8) - 1], self.color),
                    Some(0) if row == 0 => (EIGHTHS[0], FAINT),
                    None if row == 0 => ('·', FAINT),
                    _ => continue,
                };
                buffer[(x, y)].set_char(symbol).set_fg(color);
            }
        }
    }
}

/// Side by side, or two in each row where there is the height for that.
pub fn draw(buffer: &mut Buffer, area: Rect, charts: &[Chart]) {
    let is_stacked = area.height >= 2 * STACKED;
    let rows = charts.chunks(if is_stacked { 2 } else { charts.len().max(1) });
    let heights = Layout::vertical(vec![Fill(1); rows.len()]).split(area);
    for (charts, row) in rows.zip(heights.iter()) {
        let widths = Layout::horizontal(vec![Fill(1); charts.len()]).spacing(2).split(*row);
        charts.iter().zip(widths.iter()).for_each(|(chart, area)| chart.draw(buffer, *area));
    }
}

pub fn draw_rail(buffer: &mut Buffer, area: Rect, rail: &Rail) {
    let chart = |title, color, level: &dyn Fn(&Sample) -> Option<f64>, least_top, show| Chart {
        title,
        color,
        levels: rail.history.iter().map(level).collect(),
        least_top,
        show,
    };
    let pauses = |title, of: fn(&Sample) -> Option<Pause>| {
        let level = |sample: &Sample| of(sample).map(Pause::level);
        match rail.history.iter().rev().find_map(of) {
            Some(Pause::Frames(_)) => {
                chart(title, paint::SIGNS, &level, 0.0, |rate| pause(Pause::Frames(rate)))
            }
            _ => chart(title, paint::SIGNS, &level, LEAST_TOP, share),
        }
    };
    let speed = rail.speed().unwrap_or(0.0);
    let mut charts = vec![
        chart("RX", paint::RX, &|it| it.rx, speed, bit_rate),
        chart("TX", paint::TX, &|it| it.tx, speed, bit_rate),
        chart("CE", paint::SIGNS, &|it| it.marks, LEAST_TOP, share),
        chart("CNP", paint::SIGNS, &|it| it.cnps, 0.0, per_second),
        pauses("Paused", |it| it.paused),
        pauses("Pausing", |it| it.pausing),
    ];
    let port = &rail.port;
    let facts = [
        interface(rail),
        neighbours(rail).map(|all| format!("to {all}")),
        port.pf.as_ref().map(|pf| format!("VF of {pf}")),
        port.model.clone(),
        port.firmware.as_ref().map(|version| format!("firmware {version}")),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    let area = pane(buffer, area, &rail.name, &facts);
    // The table tells what is not counted.
    charts.retain(|chart| chart.levels.iter().any(Option::is_some) || rail.history.len() < 2);
    if area.height < 3 * STACKED && charts.len() > FEW {
        charts.retain(|chart| chart.title != "CNP");
        // Of the pauses, those of the direction that has had more stay.
        let sum = |chart: &Chart| chart.levels.iter().flatten().sum::<f64>();
        charts[FEW - 1..].sort_by(|a, b| sum(b).total_cmp(&sum(a)));
        charts.truncate(FEW);
    }
    if charts.is_empty() {
        paint::lines(buffer, area, ["None of its counters can be read.".into()]);
    }
    draw(buffer, area, &charts);
}
