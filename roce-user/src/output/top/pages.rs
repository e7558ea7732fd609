//! The pages behind the keys n, f, e and ?.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use roce_model::text::printable;

use super::Screen;
use super::paint::{self, Table, color, flowed, pane};
use crate::output::QpRecord;
use crate::output::episode::span;

const HELP: &str = "\
Up, Down, j, k  choose a rail, job or flow   s  next sort order
Tab             the next of those lists      /  filter by text; Esc clears
Enter           details of what is chosen    o  only what has trouble
f               causes and findings in full  p  pause
n               all RDMA ports and QPs       e  episodes
c               count CE by queue pair       q  quit
? or h          this help

The verdict is that of `rocemark why`, on what is open now. ? is unknown.
USE and HISTORY are the busier direction against the speed. CE% is of what is
received. PAUSED is the time for which the switch pauses the rail, and PAUSING
the reverse; where a driver counts no time, they are frames a second.
ADDRESS#QP names a queue pair. A flow's DSCP is the value before any rewrite.
CNP, NAK and RNR are those that came back against the flow.
Hardware RoCE bypasses BPF, so its queue pairs stand for its flows. c binds the
NIC's counter sets to the busiest while their port is marked. That changes the
NIC, until c is pressed again or this screen is left.";

impl Screen {
    pub(super) fn help_lines() -> impl Iterator<Item = &'static str> {
        HELP.lines()
    }

    pub(super) fn draw_help(&self, buffer: &mut Buffer, area: Rect) {
        let area = pane(buffer, area, "Help", "");
        paint::lines(buffer, area, Self::help_lines().skip(self.cursor).map(Line::from));
    }

    pub(super) fn note_lines(&self, width: u16) -> Vec<Line<'static>> {
        let notes = self.ce_notes.iter().flat_map(|note| flowed(vec![], note, width.into(), 2));
        notes.map(|line| line.fg(paint::FAINT)).collect()
    }

    /// The cursor scrolls through the ports, and then through the queue pairs.
    pub(super) fn draw_nic(&self, buffer: &mut Buffer, area: Rect) {
        let area = pane(buffer, area, "RDMA ports", "each second");
        if self.ports.is_empty() {
            return paint::lines(
                buffer,
                area,
                ["No RDMA port lies behind these interfaces.".into()],
            );
        }
        let ports = self.ports.get(self.cursor..).unwrap_or_default();
        let notes = self.note_lines(area.width);
        let height = if ports.is_empty() { 0 } else { (ports.len() + 2).min(area.height.into()) };
        let [above, list, below] =
            Layout::vertical([Length(height as u16), Fill(1), Length(notes.len() as u16)])
                .areas(area);
        let listed = self.queue_pairs.iter().skip(self.cursor.saturating_sub(self.ports.len()));
        let listed =
            Vec::from_iter(listed.take(list.height.into()).map(|it| QpRecord::new(it, None)));
        for (table, rows, area) in [
            (Table::new(ports, area.width), ports.len(), above),
            (Table::new(&listed, area.width), listed.len(), list),
        ] {
            let header = (rows > 0).then(|| table.header());
            paint::lines(
                buffer,
                area,
                header.into_iter().chain((0..rows).map(|at| table.row(at, true))),
            );
        }
        paint::lines(buffer, below, notes);
    }

    pub(super) fn draw_episodes(&self, buffer: &mut Buffer, area: Rect) {
        let area = pane(buffer, area, "Episodes", "");
        let mut lines = Vec::new();
        for episode in self.episodes.iter().skip(self.cursor).take(area.height.into()) {
            let peak = &episode.peak;
            let state =
                if episode.end.is_none() { "OPEN".fg(color(peak.status)) } else { "ENDED".into() };
            let what = format!(" {}  {}", peak.kind.id, printable(&peak.subject)).bold();
            lines.push(Line::from(vec![state, what, format!("  {}", span(episode)).into()]));
            lines.extend(flowed(
                vec!["  ".into()],
                &peak.message,
                area.width.into(),
                area.height.into(),
            ));
        }
        if lines.is_empty() {
            lines.push("None since this screen was opened.".into());
        }
        paint::lines(buffer, area, lines);
    }

    pub(super) fn draw_findings(&self, buffer: &mut Buffer, area: Rect) {
        let area = pane(buffer, area, "Findings", "causes first, and then all since the start");
        let (width, most) = (area.width.into(), area.height.into());
        let mut lines = Vec::new();
        for alert in self.all_alerts().skip(self.cursor).take(most) {
            lines.push(self.alert_lead(alert, width).into());
            lines.extend(flowed(vec!["  ".into()], &alert.message, width, most));
            for (label, text) in &alert.details {
                lines.extend(flowed(vec![format!("  {label}: ").bold()], text, width, most));
            }
        }
        if lines.is_empty() {
            lines.push("None, in what is in view.".into());
        }
        paint::lines(buffer, area, lines);
    }
}
