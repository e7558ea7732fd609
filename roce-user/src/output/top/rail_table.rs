//! The table of rails. Its bars and sparklines take the width that the numbers leave.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use roce_model::baseline::Measure;
use roce_model::text::some_of;
use unicode_width::UnicodeWidthStr;

use super::paint::{self, EIGHTHS, FAINT, bar, color, cut};
use super::rail::{Pause, Rail, Sample};
use crate::output::units::{NOT_APPLICABLE, UNKNOWN, known, percent, scaled};

/// From this width on, each direction has a bar. Below it, the busier one has.
const TWO_BARS: usize = 110;
const LONGEST_NAME: usize = 22;
/// The least, the wanted and the most columns of a bar and of a sparkline.
const BAR: [usize; 3] = [6, 12, 20];
const SPARKLINE: [usize; 3] = [6, 16, super::HISTORY];
/// Columns of this rank or a higher one get no room that the bars want.
const EXTRA: u8 = 5;

#[derive(Clone, Copy)]
enum Cells {
    Name(fn(&Rail) -> String),
    /// It stands out where this measure shows the rail's trouble.
    Number(Measure, fn(&Rail, Sample) -> String),
    Bar(Color, fn(&Sample) -> Option<f64>),
    Sparkline,
}

struct Column {
    title: &'static str,
    /// Those of a higher rank are given up first.
    rank: u8,
    cells: Cells,
    width: usize,
}

/// Gb/s, in four columns.
pub fn gigabits(bits: f64) -> String {
    match bits / 1e9 {
        0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        small @ ..9.95 => format!("{small:.1}"),
        large => format!("{large:.0}"),
    }
}

/// In five columns.
pub fn share(share: f64) -> String {
    if share >= 0.9995 { "100%".into() } else { percent(share) }
}

pub fn pause(pause: Pause) -> String {
    match pause {
        Pause::Share(time) => share(time),
        Pause::Frames(0.0) => "0".into(),
        Pause::Frames(rate) => scaled(rate) + "/s",
    }
}

/// A bond with its members.
pub fn interface(rail: &Rail) -> Option<String> {
    let (port, name) = (&rail.port, rail.port.netdev.clone()?);
    let members = Vec::from_iter(port.link_names()).join("+");
    Some(if port.is_bond { format!("{name}({members})") } else { name })
}

pub fn neighbours(rail: &Rail) -> Option<String> {
    let all = rail.port.links.iter().filter_map(|link| link.neighbour.as_ref());
    Some(some_of(all, 2)).filter(|all| !all.is_empty())
}

fn speed(rail: &Rail, _: Sample) -> String {
    if rail.port.is_down() { NOT_APPLICABLE.into() } else { known(rail.speed(), gigabits) }
}

fn columns(rails: &[&Rail], width: usize, gap: usize) -> Vec<Column> {
    use Cells::*;
    let has_two = width >= TWO_BARS;
    let all = [
        Some(("RAIL", 0, Name(|rail| rail.name.clone()), 0)),
        Some(("INTERFACE", 6, Name(|rail| known(interface(rail), String::from)), 0)),
        Some(("SWITCH", 7, Name(|rail| known(neighbours(rail), String::from)), 0)),
        Some(("STATE", 0, Name(Rail::state), 0)),
        Some(("SPEED", 2, Number(Measure::Speed, speed), 5)),
        (!has_two).then_some(("USE", 3, Bar(paint::RX, Sample::busier), BAR[0])),
        Some(("RX", 1, Number(Measure::Received, |_, it| known(it.rx, gigabits)), 4)),
        has_two.then_some(("", 3, Bar(paint::RX, |it| it.rx), BAR[0])),
        Some(("TX", 1, Number(Measure::Sent, |_, it| known(it.tx, gigabits)), 4)),
        has_two.then_some(("", 3, Bar(paint::TX, |it| it.tx), BAR[0])),
        Some(("CE%", 1, Number(Measure::Marks, |_, it| known(it.marks, share)), 5)),
        Some(("CNP/S", 5, Number(Measure::Cnps, |_, it| known(it.cnps, scaled)), 5)),
        Some(("PAUSED", 2, Number(Measure::Paused, |_, it| known(it.paused, pause)), 7)),
        Some(("PAUSING", 2, Number(Measure::Pausing, |_, it| known(it.pausing, pause)), 7)),
        Some(("LOSS/S", 5, Number(Measure::Loss, |_, it| known(it.losses, scaled)), 6)),
        Some(("HISTORY", 4, Sparkline, SPARKLINE[0])),
    ];
    let column = |(title, rank, cells, width): (&'static str, u8, Cells, usize)| {
        let mut width = width.max(title.len());
        if let Name(name) = cells {
            let names = Vec::from_iter(rails.iter().map(|rail| cut(&name(rail), LONGEST_NAME)));
            if rank > 0 && names.iter().all(|name| name == UNKNOWN) {
                return None;
            }
            width = names.iter().map(|name| name.width()).fold(width, usize::max);
        }
        Some(Column { title, rank, cells, width })
    };
    let mut columns: Vec<Column> = all.into_iter().flatten().filter_map(column).collect();
    let needed = |columns: &[Column], size: usize| {
        let own = |column: &Column| match column.cells {
            Bar(..) => BAR[size],
            Sparkline => SPARKLINE[size].max(column.width),
            _ => column.width,
        };
        columns.iter().map(|column| own(column) + gap).sum::<usize>() - gap
    };
    while let Some(at) = (0..columns.len()).max_by_key(|&at| columns[at].rank)
        && let rank @ 1.. = columns[at].rank
        && needed(&columns, usize::from(rank >= EXTRA)) > width
    {
        columns.remove(at);
    }
    let mut spare = width.saturating_sub(needed(&columns, 0));
    let for_each_bar = (spare / if has_two { 4 } else { 2 }).min(BAR[2] - BAR[0]);
    for column in &mut columns {
        let more = match column.cells {
            Bar(..) => for_each_bar,
            Sparkline => spare.min(SPARKLINE[2] - column.width),
            _ => 0,
        };
        column.width += more;
        spare -= more;
    }
    columns
}

/// The busier direction against the speed, or with no speed against its own peak. The latest is last.
fn sparkline(rail: &Rail, width: usize) -> impl Iterator<Item = Span<'static>> {
    let shown = rail.history.iter().skip(rail.history.len().saturating_sub(width));
    let peak = shown.clone().filter_map(Sample::busier).fold(1.0, f64::max);
    let top = rail.speed().map_or(peak, |speed| speed.max(peak));
    let cell = move |sample: &Sample| {
        let Some(rate) = sample.busier() else { return " ".into() };
        // A full cell would run into the row above.
        let level = ((6.0 * rate / top).round() as usize).min(6);
        let calm = if rate / top < 0.01 { FAINT } else { paint::RX };
        EIGHTHS[level].to_string().fg(sample.status.map_or(calm, color))
    };
    [" ".repeat(width - shown.len()).into()].into_iter().chain(shown.map(cell))
}

fn padded(text: &str, column: &Column) -> String {
    let text = cut(text, column.width);
    let padding = " ".repeat(column.width.saturating_sub(text.width()));
    if matches!(column.cells, Cells::Number(..)) { padding + &text } else { text + &padding }
}

fn cells(rail: &Rail, column: &Column) -> Vec<Span<'static>> {
    let alarm = rail.status().map_or(Style::new(), |status| Style::new().fg(color(status)).bold());
    let latest = rail.latest();
    match column.cells {
        Cells::Name(name) => {
            let style = if column.rank == 0 { alarm } else { Style::new() };
            vec![Span::styled(padded(&name(rail), column), style)]
        }
        Cells::Number(measure, number) => {
            let is_sign = rail.alert.as_ref().is_some_and(|(_, it)| it.measure == Some(measure));
            let style = if is_sign { alarm } else { Style::new() };
            vec![Span::styled(padded(&number(rail, latest), column), style)]
        }
        Cells::Bar(color, rate) => {
            let share = rate(&latest).zip(rail.speed()).map(|(rate, speed)| rate / speed);
            bar(share, column.width, color).into()
        }
        Cells::Sparkline => sparkline(rail, column.width).collect(),
    }
}

/// Draws `rails` from `first` on, under a header.
pub fn draw(buffer: &mut Buffer, area: Rect, rails: &[&Rail], first: usize, chosen: Option<usize>) {
    let width = usize::from(area.width).saturating_sub(1);
    let gap = if width >= 100 { "  " } else { " " };
    let columns = columns(rails, width, gap.len());
    let line = |lead: &'static str, cells: &dyn Fn(&Column) -> Vec<Span<'static>>| {
        let mut spans = Vec::from_iter(columns.iter().map(cells)).join(&Span::from(gap));
        spans.insert(0, lead.into());
        Line::from(spans)
    };
    let header = line(" ", &|column| vec![padded(column.title, column).bold()]);
    let row = |(at, rail): (usize, &&Rail)| {
        line(if chosen == Some(at) { "▸" } else { " " }, &|column| cells(rail, column))
    };
    let rows = rails.iter().enumerate().skip(first).map(row);
    paint::lines(buffer, area, [header].into_iter().chain(rows));
}
