//! The pieces that the panes are drawn with, and what a plainer terminal gets in their place.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Widget};
use roce_model::Status;
use roce_model::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::table::{LaidOutColumn, Row, lay_out};

pub const RX: Color = Color::Blue;
pub const TX: Color = Color::Cyan;
/// Red and yellow are kept for trouble, which marks and pauses are not.
pub const SIGNS: Color = Color::Magenta;
pub const FAINT: Color = Color::DarkGray;
/// From one eighth of a cell to all of it.
pub const EIGHTHS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Longer names are cut, so that they push no column off the screen.
const LONGEST_CELL: usize = 40;

pub fn color(status: Status) -> Color {
    [Color::Red, Color::Yellow, Color::Cyan, Color::Green][status as usize]
}

/// Whether the locale is UTF-8, on a terminal that has the block characters. `variable` reads the
/// environment.
pub fn shows_unicode(variable: impl Fn(&str) -> Option<String>) -> bool {
    let mut locales = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(&variable);
    let locale = locales.find(|locale| !locale.is_empty()).unwrap_or_default();
    // The fonts of Linux's own console have no eighths.
    locale.to_lowercase().replace('-', "").contains("utf8")
        && variable("TERM").as_deref() != Some("linux")
}

pub fn to_ascii(buffer: &mut Buffer) {
    for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
        cell.set_char(match cell.symbol() {
            "▁" => '_',
            "▂" | "·" => '.',
            "▃" | "─" => '-',
            "▄" | "▅" => '=',
            "▆" | "▇" | "█" | "■" => '#',
            "…" => '~',
            "▸" => '>',
            "µ" => 'u',
            _ => '?',
        });
    }
}

/// `text` made safe, in at most `width` columns.
pub fn cut(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain((width > 0).then_some('…')).collect()
}

/// `lead` and then `text`, broken at spaces into at most `most` lines.
pub fn flowed(
    lead: Vec<Span<'static>>,
    text: &str,
    width: usize,
    most: usize,
) -> Vec<Line<'static>> {
    const INDENT: &str = "  ";
    let text = printable(text);
    let (mut lines, mut line, mut rest) = (Vec::new(), Line::from(lead), text.trim());
    loop {
        let room = width.saturating_sub(line.width());
        if rest.width() <= room || lines.len() + 1 >= most || width <= 2 * INDENT.len() {
            line.push_span(cut(rest, room));
            lines.push(line);
            return lines;
        }
        let fitting = cut(rest, room + 1).len().saturating_sub('…'.len_utf8());
        let space = rest[..rest.floor_char_boundary(fitting + 1)].rfind(' ');
        // A word that is longer than a line is broken anywhere.
        let end = space.unwrap_or(if lines.is_empty() { 0 } else { fitting });
        line.push_span(rest[..end].to_owned());
        lines.push(std::mem::replace(&mut line, Line::from(INDENT)));
        rest = rest[end..].trim_start();
    }
}

/// Draws a rule with a title and a note, and returns the room below it.
pub fn pane(buffer: &mut Buffer, area: Rect, title: &str, note: &str) -> Rect {
    let title = cut(title, usize::from(area.width).saturating_sub(2));
    let mut block = Block::new().borders(Borders::TOP).border_style(FAINT);
    let room = usize::from(area.width).saturating_sub(title.width() + 4);
    if !note.is_empty() && room > 0 {
        let note = format!(" {}", cut(note, room)).fg(Color::Reset);
        block = block.title(Line::from(note).right_aligned());
    }
    let block = block.title(format!("{title} ").fg(Color::Reset).bold());
    let inner = block.inner(area);
    block.render(area, buffer);
    inner
}

pub fn lines(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = Line<'static>>) {
    area.rows().zip(lines).for_each(|(row, line)| line.render(row, buffer));
}

/// `share` of `width`. Any use at all shows.
pub fn bar(share: Option<f64>, width: usize, color: Color) -> [Span<'static>; 2] {
    let Some(share) = share else { return [" ".repeat(width).into(), "".into()] };
    let full = ((share * width as f64).round() as usize).max(usize::from(share >= 0.01)).min(width);
    ["■".repeat(full).fg(color), "·".repeat(width - full).fg(FAINT)]
}

/// Records in the columns that fit.
pub struct Table(Vec<LaidOutColumn>);

impl Table {
    pub fn new<R: Row>(rows: &[R], width: u16) -> Self {
        let longest = LONGEST_CELL.min(usize::from(width) / 4).max(16);
        let shorten = |column: &str, cell: &str| {
            let is_address = ["SOURCE", "DESTINATION", "PEER"].contains(&column);
            cut(cell, if is_address { usize::MAX } else { longest })
        };
        Self(lay_out(rows, Some(width.into()), shorten))
    }

    pub fn header(&self) -> Line<'static> {
        self.0.iter().map(|column| column.padded(column.title) + "  ").collect::<Line<'_>>().bold()
    }

    /// With `alarms`, the counts that tell of trouble stand out.
    pub fn row(&self, at: usize, alarms: bool) -> Line<'static> {
        let cell = |column: &LaidOutColumn| {
            let is_alarming = alarms && column.is_alarming(at);
            let style = if is_alarming { Style::new().yellow() } else { Style::new() };
            Span::styled(column.padded(&column.cells[at]) + "  ", style)
        };
        self.0.iter().map(cell).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_locale_that_is_set_decides() {
        let shows = |set: &[(&str, &str)]| {
            shows_unicode(|name| Some(set.iter().find(|(own, _)| *own == name)?.1.into()))
        };
        assert!(shows(&[("LC_ALL", ""), ("LANG", "de_DE.utf8")]));
        assert!(shows(&[("LC_CTYPE", "C.UTF-8"), ("LANG", "C")]));
        assert!(!shows(&[("LC_ALL", "C"), ("LANG", "en_US.UTF-8")]));
        assert!(!shows(&[("LANG", "en_US.UTF-8"), ("TERM", "linux")]));
        assert!(!shows(&[]));
    }

    #[test]
    fn flowed_text_keeps_every_letter_within_the_width() {
        let text = "a 訓練訓練訓練訓練訓練 wordthatislongerthanaline é end";
        for width in 5..40 {
            let lines = flowed(vec!["id ".into()], text, width, usize::MAX);
            assert!(lines.iter().all(|line| line.width() <= width), "{lines:?}");
            let shown: String = lines.iter().map(Line::to_string).collect();
            assert_eq!(shown.replace(' ', ""), format!("id{}", text.replace(' ', "")));
        }
    }
}
