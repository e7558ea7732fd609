//! Shares the window among the panes. All of them fit 80 by 24, and they fill any larger one.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use roce_model::text::{count, printable};

use super::paint::{self, pane};
use super::{Focus, Page, Screen, charts, flows, jobs, rail_table};
use crate::output::table::Look;

/// In the order in which they are given up, from the last.
const KEYS: [(&str, &str); 12] = [
    ("q", "quit"),
    ("?", "help"),
    ("Tab", "list"),
    ("f", "findings"),
    ("s", "sort"),
    ("/", "filter"),
    ("o", "problems"),
    ("c", "CE"),
    ("Enter", "details"),
    ("e", "episodes"),
    ("n", "ports"),
    ("p", "pause"),
];
/// The least rows in which a list of jobs or flows, or a rail's charts, say something.
const LEAST_LIST: usize = 5;
const LEAST_CHARTS: usize = 4;
/// Where the rails leave so many rows, the charts get a part of them however long the lists are.
const ROOMY: usize = 16;

/// The heights of the main page's panes.
#[derive(Default)]
struct Heights {
    rails: usize,
    jobs: usize,
    flows: usize,
    charts: usize,
}

impl Screen {
    pub fn draw(&self, frame: &mut Frame<'_>, look: Look) {
        let (area, buffer) = (frame.area(), frame.buffer_mut());
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        // In the smallest windows the verdict is the last thing to go.
        let is_small = height < 4;
        let mut head = Vec::from_iter((!is_small).then(|| self.title_line(width)));
        head.extend(self.verdict_lines(width, (height / 8).clamp(1, 8)));
        let [top, body, footer] =
            Layout::vertical([Length(head.len() as u16), Fill(1), Length((!is_small).into())])
                .areas(area);
        paint::lines(buffer, top, head);
        match self.page {
            Page::Main => self.draw_main(buffer, body),
            Page::Nic => self.draw_nic(buffer, body),
            Page::Findings => self.draw_findings(buffer, body),
            Page::Episodes => self.draw_episodes(buffer, body),
            Page::Help => self.draw_help(buffer, body),
        }
        paint::lines(buffer, footer, [self.footer(width)]);
        if !look.color {
            buffer.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        if self.is_ascii {
            paint::to_ascii(buffer);
        }
    }

    fn footer(&self, width: usize) -> Line<'static> {
        if self.is_typing || !self.filter.is_empty() {
            let end = if self.is_typing { "_" } else { "  (Esc clears)" };
            return Line::from(format!("filter: {}{end}", printable(&self.filter))).reversed();
        }
        let mut line = Line::default();
        for (key, action) in KEYS {
            if line.width() + key.len() + 1 + action.len() > width {
                break;
            }
            line.extend([key.bold(), format!(" {action}  ").into()]);
        }
        line.reversed()
    }

    fn heights(&self, area: Rect) -> Heights {
        let all = usize::from(area.height);
        let has_rails = !self.rails.is_empty();
        let mut jobs = match &self.jobs[..] {
            [] if has_rails => 2,
            [] => 0,
            jobs => 1 + jobs::height(jobs) + self.note_lines(area.width).len(),
        };
        let details = if self.shows_detail { flows::DETAILS.into() } else { 0 };
        let mut flows = if self.has_packets { 2 + self.rows.len() + details } else { 0 };
        match self.focus {
            _ if !self.shows_detail => {}
            Focus::Rails => (jobs, flows) = (0, 0),
            Focus::Jobs => flows = 0,
            Focus::Flows => jobs = 0,
        }
        let for_lists = jobs.min(LEAST_LIST) + flows.min(LEAST_LIST + details);
        let for_others = if for_lists == 0 { all / 2 } else { for_lists };
        let rails = if has_rails { 2 + self.shown_rails().count().max(1) } else { 0 };
        let rails = rails.min(all.saturating_sub(for_others).max(all.div_ceil(2)).max(3)).min(all);
        let rest = all - rails;
        let least_charts = match rest {
            ROOMY.. if has_rails => rest / 2 + 1,
            // With no rail, nothing else tells how much traffic there is.
            _ if !has_rails && rest >= 3 * LEAST_CHARTS => (rest / 5).max(LEAST_CHARTS),
            _ => 0,
        };
        let room = rest - least_charts;
        jobs = jobs.min(room.saturating_sub(flows).max(room / 2));
        flows = flows.min(room - jobs);
        let charts = rest - jobs - flows;
        match charts {
            LEAST_CHARTS.. if has_rails => Heights { rails, jobs, flows, charts },
            // The flows stay in place as their number changes.
            LEAST_CHARTS.. if self.has_packets => {
                let charts = charts.min((rest / 3).max(LEAST_CHARTS));
                Heights { rails, jobs, flows: rest - jobs - charts, charts }
            }
            _ if flows > 0 => Heights { rails, jobs, flows: flows + charts, charts: 0 },
            _ => Heights { rails, jobs: jobs + charts, flows, charts: 0 },
        }
    }

    fn draw_main(&self, buffer: &mut Buffer, area: Rect) {
        if self.rails.is_empty() && !self.has_packets {
            let height = if area.height >= 12 { (area.height / 3).max(4) } else { 0 };
            let [above, ports] = Layout::vertical([Length(height), Fill(1)]).areas(area);
            charts::draw(buffer, above, &self.packets.charts(false));
            return self.draw_nic(buffer, ports);
        }
        let Heights { rails, jobs, flows, charts } = self.heights(area);
        // A rail's charts are details, and those of packets are the overview.
        let (above, below) = if self.rails.is_empty() { (charts, 0) } else { (0, charts) };
        let [above, rails, jobs, flows, below] =
            Layout::vertical([above, rails, jobs, flows, below].map(|it| Length(it as u16)))
                .areas(area);
        charts::draw(buffer, above, &self.packets.charts(self.is_capture));
        self.draw_rails(buffer, rails);
        self.draw_jobs(buffer, jobs);
        self.draw_flows(buffer, flows);
        let chosen = if self.focus == Focus::Rails { self.cursor } else { 0 };
        if let Some(rail) = self.shown_rails().nth(chosen).or(self.rails.first()) {
            charts::draw_rail(buffer, below, rail);
        }
    }

    fn draw_rails(&self, buffer: &mut Buffer, area: Rect) {
        let rails = Vec::from_iter(self.shown_rails());
        let room = usize::from(area.height).saturating_sub(2).max(1);
        let chosen = (self.focus == Focus::Rails).then_some(self.cursor);
        let first = (chosen.unwrap_or(0) + 1).saturating_sub(room);
        let mut title = match rails.len() {
            all if all > room => format!("Rails {}-{} of {all}", first + 1, first + room),
            _ => "Rails".into(),
        };
        if let idle @ 1.. = self.rails.iter().filter(|rail| self.is_folded(rail)).count() {
            title += &format!(", and {}", count(idle, "idle VF"));
        }
        let area = pane(buffer, area, &title, "SPEED, RX and TX in Gb/s");
        if rails.is_empty() {
            return paint::lines(buffer, area, ["No rail has trouble.".into()]);
        }
        rail_table::draw(buffer, area, &rails, first, chosen);
    }

    fn draw_jobs(&self, buffer: &mut Buffer, area: Rect) {
        if self.jobs.is_empty() {
            let why = match &self.flows_among_listed {
                None => "Unknown: the queue pairs cannot be listed.",
                Some(flows) if flows.is_empty() => "None has a connected queue pair.",
                Some(_) => "No queue pair matches.",
            };
            let area = pane(buffer, area, "Jobs", "");
            return paint::lines(buffer, area, [why.into()]);
        }
        let note = format!("{}, each with its worst flows", count(self.jobs.len(), "job"));
        let area = pane(buffer, area, "Jobs", &note);
        let mut notes = self.note_lines(area.width);
        notes.truncate(usize::from(area.height).saturating_sub(LEAST_LIST));
        let [list, below] = Layout::vertical([Fill(1), Length(notes.len() as u16)]).areas(area);
        match (self.focus == Focus::Jobs).then_some(self.cursor) {
            Some(at) if self.shows_detail => jobs::draw(buffer, list, &self.jobs[at..=at], Some(0)),
            chosen => jobs::draw(buffer, list, &self.jobs, chosen),
        }
        paint::lines(buffer, below, notes);
    }
}
