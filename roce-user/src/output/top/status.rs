//! The lines at the top of every page: the node, the verdict and what is open.

use std::time::Duration;

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use roce_diagnose::explain::Verdict;
use roce_model::text::{count, duration};
use unicode_width::UnicodeWidthStr;

use super::Screen;
use super::judgement::Alert;
use super::paint::{FAINT, color, cut, flowed};
use super::rail::Sample;
use crate::output::units::{bit_rate, known};

impl Screen {
    pub(super) fn title_line(&self, width: usize) -> Line<'static> {
        let open = self.episodes.iter().filter(|episode| episode.end.is_none()).count();
        let mut states: Vec<Span<'static>> = Vec::new();
        states.extend(self.is_paused.then(|| "  PAUSED".bold()));
        states.extend(self.only_problems.then(|| "  problems only".into()));
        states.extend(self.switch.get().map(|_| "  CE by QP".into()));
        states.extend((open > 0).then(|| format!("  {}", count(open, "open episode")).into()));
        states.push(format!("  by {}", <&str>::from(self.sort)).into());
        let mut words = self.headline.clone();
        if !self.rails.is_empty() {
            let sum = |rate: fn(Sample) -> Option<f64>| {
                let rates = self.rails.iter().filter(|it| !it.is_gone).map(|it| rate(it.latest()));
                let sign = if rates.clone().any(|rate| rate.is_none()) { ">" } else { "" };
                let sum = rates.flatten().reduce(|sum, rate| sum + rate);
                known(sum, |sum| format!("{sign}{}", bit_rate(sum)))
            };
            words += &format!("  RX {}  TX {}", sum(|it| it.rx), sum(|it| it.tx));
        }
        let taken = "rocemark  ".len() + states.iter().map(Span::width).sum::<usize>();
        let room = width.saturating_sub(taken);
        let words = cut(words.trim_start(), room);
        let padding = " ".repeat(room.saturating_sub(words.width()));
        let left = ["rocemark  ".bold(), words.into(), padding.into()];
        left.into_iter().chain(states).collect()
    }

    /// "FAIL slow-link mlx5_5/1 (sure, 45s) ".
    pub(super) fn alert_lead(&self, alert: &Alert, width: usize) -> Vec<Span<'static>> {
        let since =
            |time: f64| duration(Duration::from_secs((self.wall - time).max(1.0).round() as u64));
        let (word, color, time) = match alert.end {
            Some(end) => ("ENDED".into(), FAINT, Some(format!("{} ago", since(end)))),
            None => {
                let time = alert.start.map(|start| format!("for {}", since(start)));
                (alert.status.name().to_uppercase(), color(alert.status), time)
            }
        };
        let notes = alert.confidence.map(|it| it.name().to_owned()).into_iter().chain(time);
        let notes = Vec::from_iter(notes).join(", ");
        let what = format!("{} {}", alert.id, cut(&alert.subject, width / 3));
        vec![
            word.fg(color).bold(),
            format!(" {}", what.trim_end()).bold(),
            if notes.is_empty() { ": ".into() } else { format!(" ({notes}): ").into() },
        ]
    }

    /// The verdict, and then the alerts in at most `room` lines.
    pub(super) fn verdict_lines(&self, width: usize, room: usize) -> Vec<Line<'static>> {
        let judgement = &self.judgement;
        let color = match judgement.verdict {
            Some(Verdict::Fault) => Color::Red,
            Some(Verdict::Undecided) => Color::Yellow,
            Some(Verdict::Busy | Verdict::Calm) => Color::Green,
            None => Color::Reset,
        };
        let badge = format!(" {} ", judgement.title).fg(color).bold().reversed();
        let mut lines = flowed(vec![badge, " ".into()], &judgement.words, width, room.clamp(1, 2));
        // With nothing open, one line tells whoever comes back to the screen what was missed.
        let latest = judgement.ended.iter().max_by_key(|alert| alert.end.map(|end| end as u64));
        let (alerts, room) = match latest {
            Some(latest) if judgement.open.is_empty() => {
                (std::slice::from_ref(latest), room.min(1))
            }
            _ => (&judgement.open[..], room),
        };
        let shown = if alerts.len() > room && room > 1 { room - 1 } else { alerts.len().min(room) };
        let mut spare = room - shown - usize::from(shown < alerts.len() && room > 1);
        for alert in &alerts[..shown] {
            let own = flowed(self.alert_lead(alert, width), &alert.message, width, 1 + spare);
            spare -= own.len() - 1;
            lines.extend(own);
        }
        if let Some(("fix", fix)) = alerts.first().and_then(|first| first.details.last())
            && alerts.len() == 1
            && spare > 0
        {
            // Half of a command may do something else, so it is shown whole or not at all.
            let fix = flowed(vec!["  fix: ".bold()], fix, width, spare + 1);
            if fix.len() <= spare {
                lines.extend(fix);
            }
        }
        if shown < alerts.len() && room > 1 {
            let rest = &alerts[shown..];
            let mut ids = Vec::from_iter(rest.iter().map(|alert| alert.id));
            ids.dedup();
            let more = format!("and {} more, which f shows: {}", rest.len(), ids.join(", "));
            lines.push(cut(&more, width).into());
        }
        lines
    }
}
