//! Draws the screen. Everything fits 80 by 24.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Sparkline, Wrap};
use roce_model::Status;
use roce_model::flows::{Flow, PairedBy};
use roce_model::text::{count, printable};

use super::{Page, Screen};
use crate::output::episode::span;
use crate::output::table::{Look, Row, lay_out};
use crate::output::units::{known, number, scaled};

const KEYS: &str = "q quit  s sort  / filter  o problems  c CE  f findings  e episodes  n NIC  ?";
/// The most that a note on CE takes, at 80 columns.
const NOTE_LINES: usize = 2;
const HELP: &str = "\
Up, Down, j, k   choose a flow            s   next sort order
Enter            its details              /   filter by text; Esc clears
f                findings                 o   only congested or mismarked
n                RDMA ports and QPs       p   pause
e                episodes                 q   quit
? or h           this help                c   count CE by queue pair

ADDRESS#QP names a queue pair. A flow's DSCP is the value before any rewrite.
CNP, NAK and RNR are those that came back against the flow. ? is unknown.

Hardware RoCE bypasses BPF, so its queue pairs stand for its flows.
c binds the NIC's counter sets to the busiest while their port is marked.
That changes the NIC, until c is pressed again or this screen is left.";

impl Screen {
    pub fn draw(&self, frame: &mut Frame<'_>, look: Look) {
        let [headline, charts, mix, body, footer] =
            Layout::vertical([Length(1), Length(4), Length(1), Fill(1), Length(1)])
                .areas(frame.area());
        let sort = format!("{:?}", self.sort).to_lowercase();
        let mut head = vec![
            "rocemark".bold(),
            format!("  {}  sorted by {sort}", printable(&self.headline)).into(),
        ];
        head.extend(self.only_problems.then(|| "  problems only".into()));
        let open = self.episodes.iter().filter(|episode| episode.end.is_none()).count();
        if open > 0 {
            head.push(format!("  {}", count(open, "open episode")).yellow());
        }
        head.extend(self.switch.get().map(|_| "  CE by QP".into()));
        head.extend(self.is_paused.then(|| "  PAUSED".bold()));
        frame.render_widget(Line::from(head), headline);
        self.draw_charts(frame, charts);
        let shares: String = self
            .mix
            .iter()
            .take(4)
            .map(|(dscp, share)| format!("  {dscp}: {:.0}%", 100.0 * share))
            .collect();
        let nothing = if self.charts_ports { "  not visible" } else { "  no traffic" };
        frame.render_widget(
            Line::from(vec![
                "DSCP mix".bold(),
                if shares.is_empty() { nothing.into() } else { shares.into() },
            ]),
            mix,
        );
        if let Some(worst) = self.findings.first() {
            frame.render_widget(
                Line::from(
                    format!("{}: {}", count(self.findings.len(), "finding"), worst.kind.id)
                        .fg(color(worst.status)),
                )
                .right_aligned(),
                mix,
            );
        }
        match self.page {
            Page::Flows => self.draw_flows(frame, body),
            Page::Nic => self.draw_nic(frame, body),
            Page::Findings => self.draw_findings(frame, body),
            Page::Episodes => self.draw_episodes(frame, body),
            Page::Help => frame.render_widget(Paragraph::new(HELP).block(pane("Help")), body),
        }
        let typed = format!(
            "filter: {}{}",
            printable(&self.filter),
            if self.is_typing { "_" } else { "  (Esc clears)" }
        );
        frame.render_widget(
            Line::from(if self.is_typing || !self.filter.is_empty() { &typed } else { KEYS })
                .reversed(),
            footer,
        );
        if !look.color {
            frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
    }

    fn draw_charts(&self, frame: &mut Frame<'_>, area: Rect) {
        let areas: [Rect; 3] = Layout::horizontal([Fill(1); 3]).spacing(2).areas(area);
        for (at, (title, color)) in
            [("bit/s", Color::Blue), ("CE/s", Color::Yellow), ("CNP/s", Color::Magenta)]
                .into_iter()
                .enumerate()
        {
            let values = self
                .history
                .iter()
                .skip(self.history.len().saturating_sub(areas[at].width.into()))
                .map(|rates| rates[at].unwrap_or(0));
            let latest = self.history.back().and_then(|rates| rates[at]);
            let place = if self.charts_ports { " (NIC)" } else { "" };
            let title = format!("{} {title}{place}", known(latest, |rate| scaled(rate as f64)));
            frame.render_widget(
                Sparkline::default().data(values).fg(color).block(pane(&title)),
                areas[at],
            );
        }
    }

    fn draw_flows(&self, frame: &mut Frame<'_>, area: Rect) {
        // The queue pairs come first, and leave the flows of packets half of the room.
        let wanted = if self.queue_pairs.is_empty() {
            0
        } else {
            self.queue_pairs.len() + self.ce_notes.len() * NOTE_LINES + 2
        };
        let most = if self.rows.is_empty() { area.height } else { area.height / 2 };
        let height = wanted.min(most.into()) as u16;
        let [queue_pairs, area] = Layout::vertical([Length(height), Fill(1)]).areas(area);
        self.draw_queue_pairs(frame, queue_pairs, 0);
        let detailed = if self.shows_detail { self.rows.get(self.cursor) } else { None };
        let [list, detail] =
            Layout::vertical([Fill(1), Length(if detailed.is_some() { 6 } else { 0 })]).areas(area);
        if self.rows.is_empty() && self.queue_pairs.is_empty() {
            let why = if self.flows.is_empty() && self.flows_among_listed.is_empty() {
                "No flow yet. Hardware RoCE bypasses BPF: press n for the NIC's counters."
            } else {
                "No flow matches."
            };
            return frame.render_widget(Paragraph::new(why).block(pane("Flows")), list);
        }
        let room = usize::from(list.height).saturating_sub(1).max(1);
        let first = self.cursor / room * room;
        let records = self.records(&self.rows[first..self.rows.len().min(first + room)]);
        if !records.is_empty() {
            frame.render_widget(table(&records, Some(self.cursor - first), list), list);
        }
        if let Some(flow) = detailed {
            frame.render_widget(Paragraph::new(details(flow)).block(pane(&flow.name())), detail);
        }
    }

    fn draw_nic(&self, frame: &mut Frame<'_>, area: Rect) {
        if self.ports.is_empty() {
            return frame.render_widget(
                Paragraph::new("No RDMA port lies behind these interfaces.").block(pane("NIC")),
                area,
            );
        }
        let [ports, queue_pairs] =
            Layout::vertical([Length(self.ports.len() as u16 + 2), Fill(1)]).areas(area);
        frame.render_widget(table(&self.ports, None, ports), ports);
        self.draw_queue_pairs(frame, queue_pairs, self.cursor);
    }

    fn draw_queue_pairs(&self, frame: &mut Frame<'_>, area: Rect, first: usize) {
        let notes = self.ce_notes.iter().map(|note| Line::from(printable(note)).dark_gray());
        let lines: usize =
            notes.clone().map(|note| note.width().div_ceil(area.width.max(1).into())).sum();
        let [list, below] = Layout::vertical([Fill(1), Length(lines as u16)]).areas(area);
        let rest = self.queue_pairs.get(first..).unwrap_or_default();
        if !rest.is_empty() {
            frame.render_widget(
                table(&rest[..rest.len().min(list.height.into())], None, list),
                list,
            );
        }
        frame.render_widget(
            Paragraph::new(notes.collect::<Vec<_>>()).wrap(Wrap { trim: false }),
            below,
        );
    }

    fn draw_episodes(&self, frame: &mut Frame<'_>, area: Rect) {
        let mut lines = Vec::new();
        for episode in self.episodes.iter().skip(self.cursor).take(area.height.into()) {
            let peak = &episode.peak;
            let state =
                if episode.end.is_none() { "OPEN".fg(color(peak.status)) } else { "ENDED".into() };
            let what = format!(" {}  {}", peak.kind.id, printable(&peak.subject)).bold();
            lines.push(Line::from(vec![state, what, format!("  {}", span(episode)).into()]));
            lines.push(printable(&peak.message).into());
        }
        if lines.is_empty() {
            lines.push("None since this screen was opened.".into());
        }
        let text = Paragraph::new(lines).wrap(Wrap { trim: false });
        frame.render_widget(text.block(pane("Episodes")), area);
    }

    fn draw_findings(&self, frame: &mut Frame<'_>, area: Rect) {
        let mut lines = Vec::new();
        for finding in self.findings.iter().skip(self.cursor) {
            lines.push(Line::from(vec![
                finding.status.name().to_uppercase().fg(color(finding.status)),
                format!(" {}  {}", finding.kind.id, printable(&finding.subject)).bold(),
            ]));
            lines.push(printable(&finding.message).into());
            lines.extend(
                finding
                    .fix
                    .iter()
                    .map(|fix| format!("fix: {}", printable(&fix.to_string())).into()),
            );
        }
        lines.extend(self.findings.is_empty().then(|| "None, in what is in view.".into()));
        frame.render_widget(
            Paragraph::new(lines).wrap(Wrap { trim: false }).block(pane("Findings")),
            area,
        );
    }
}

fn color(status: Status) -> Color {
    [Color::Red, Color::Yellow, Color::Cyan, Color::Green][status as usize]
}

fn pane(title: &str) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Color::DarkGray)
        .title(format!("{title} ").fg(Color::Reset).bold())
}

fn table<R: Row>(rows: &[R], cursor: Option<usize>, area: Rect) -> Paragraph<'static> {
    let columns = lay_out(rows, Some(area.width.into()));
    let header: Line<'_> =
        columns.iter().map(|column| column.padded(column.title) + "  ").collect();
    let row = |at: usize| {
        let cells = columns.iter().map(|column| {
            Span::styled(
                column.padded(&column.cells[at]) + "  ",
                if column.is_alarming(at) { Style::new().yellow() } else { Style::new() },
            )
        });
        cells.collect::<Line<'_>>().style(if cursor == Some(at) {
            Style::new().reversed()
        } else {
            Style::new()
        })
    };
    Paragraph::new([header.bold()].into_iter().chain((0..rows.len()).map(row)).collect::<Vec<_>>())
}

fn details(flow: &Flow) -> String {
    let counts = &flow.reading.counts;
    let scope = flow.key.scope;
    let place = format!(
        "{} {}",
        printable(flow.origin.interface.as_deref().unwrap_or("?")),
        scope.direction().map_or("", |direction| direction.name())
    );
    let vlan = scope
        .vlan()
        .zip(flow.marking())
        .map_or(String::new(), |(vlan, (_, pcp))| format!(", VLAN {vlan} PCP {pcp}"));
    let wanted =
        flow.reading.wanted_dscp.map_or(String::new(), |wanted| format!(", wanted {wanted}"));
    let transport = match (flow.received, flow.peer) {
        (Some(back), Some(peer)) => format!(
            "Back: {} CNP, {} NAK, {} RNR; resent {}. Paired by {}",
            back.cnp,
            known(back.naks(), |(nak, _)| number(nak)),
            known(back.naks(), |(_, rnr_nak)| number(rnr_nak)),
            known(flow.retransmits(), number),
            match peer.evidence {
                PairedBy::QpTable => "the host's QP table",
                PairedBy::Cm => "the CM handshake",
                PairedBy::AckPsn => "the ACKs' PSNs",
                PairedBy::SourcePort => "the source port",
            }
        ),
        _ if flow.is_roce() => {
            "The way back is not identified, so its CNPs and NAKs are unknown".into()
        }
        _ => format!(
            "ECN: {}; {}",
            known(flow.tcp_ecn, |ecn| format!("{ecn:?}")),
            known(flow.ece_and_cwr(), |(ece, cwr)| format!("{ece} ECE, {cwr} CWR"))
        ),
    };
    format!(
        "{place}{vlan}, source port {}, DSCP {}{wanted}\n\
         {} packets, {}B, {}bit/s\n\
         {} CE ({}/s), {} Not-ECT\n\
         {} mismarked, {} rewritten, {} dropped\n\
         {transport}",
        known(flow.src_port(), |port| port.to_string()),
        known(flow.marking(), |(dscp, _)| dscp.to_string()),
        counts.packets(),
        scaled(counts.bytes() as f64),
        known(flow.rates, |rates| scaled(rates.bits)),
        counts.ce(),
        known(flow.rates, |rates| scaled(rates.ce)),
        counts.not_ect(),
        counts.mismarked(),
        counts.rewritten(),
        counts.dropped(),
    )
}
