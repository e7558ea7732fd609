//! What the keys do, and the rows that the filter and the order leave.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use roce_enforce::counter_sets::QpSelection;
use roce_model::flows::{Filter, Flow, SortKey};
use roce_model::host::QueuePair;
use roce_model::policy::ClassJudge;
use strum::VariantArray;

use super::jobs::{self, Fault};
use super::rail::{self, Rail};
use super::{Chosen, Focus, Page, Screen};
use crate::output::{Format, Selection};

const MOST_ROWS: usize = 2000;

impl Screen {
    /// False asks to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char(typed) if self.is_typing => self.filter.push(typed),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc => {
                self.turn_to(Page::Main);
                self.is_typing = false;
                self.shows_detail = false;
                self.filter = String::new();
            }
            KeyCode::Char('q') => return false,
            KeyCode::Char('/') => {
                self.is_typing = true;
                if self.page != Page::Nic {
                    self.turn_to(Page::Main);
                }
            }
            KeyCode::Char('s') => {
                let mut keys = SortKey::VARIANTS.iter().cycle();
                keys.find(|key| **key == self.sort);
                self.sort = keys.next().copied().unwrap_or_default();
                (self.cursor, self.chosen) = (0, None);
            }
            KeyCode::Char('c') => self.switch.set(self.switch.get().xor(Some(QpSelection::AUTO))),
            KeyCode::Char('o') => self.only_problems ^= true,
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('n') => self.turn_to(Page::Nic),
            KeyCode::Char('f') => self.turn_to(Page::Findings),
            KeyCode::Char('e') => self.turn_to(Page::Episodes),
            KeyCode::Char('?' | 'h') => self.turn_to(Page::Help),
            KeyCode::Tab => {
                let all = Focus::VARIANTS.iter().cycle().skip(self.focus as usize + 1);
                let next = all.take(Focus::VARIANTS.len()).find(|it| self.rows_of(**it) > 0);
                self.focus = next.copied().unwrap_or(self.focus);
                (self.page, self.cursor, self.chosen) = (Page::Main, 0, None);
                self.shows_detail = false;
            }
            KeyCode::Enter => {
                self.shows_detail ^= true;
                self.step(0);
            }
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::PageDown => self.step(10),
            KeyCode::PageUp => self.step(-10),
            _ => {}
        }
        self.select();
        true
    }

    fn turn_to(&mut self, page: Page) {
        self.page = if self.page == page { Page::Main } else { page };
        self.cursor = 0;
    }

    /// Whether the page lists all ports and queue pairs, as the main one does with nothing else.
    fn lists_ports(&self) -> bool {
        self.page == Page::Nic
            || self.page == Page::Main && self.rails.is_empty() && !self.has_packets
    }

    fn rows_of(&self, focus: Focus) -> usize {
        match focus {
            Focus::Rails => self.shown_rails().count(),
            Focus::Jobs => self.jobs.len(),
            Focus::Flows => self.rows.len(),
        }
    }

    fn last_row(&self) -> usize {
        let rows = match self.page {
            Page::Main if !self.lists_ports() => self.rows_of(self.focus),
            Page::Main | Page::Nic => self.ports.len() + self.queue_pairs.len(),
            Page::Findings => self.all_alerts().count(),
            Page::Episodes => self.episodes.len(),
            Page::Help => Self::help_lines().count(),
        };
        rows.saturating_sub(1)
    }

    /// What each row of the main page's list stands for.
    fn choices(&self) -> Vec<Chosen> {
        match self.focus {
            _ if self.page != Page::Main => Vec::new(),
            Focus::Rails => self.shown_rails().map(|it| Chosen::Named(it.name.clone())).collect(),
            Focus::Jobs => self.jobs.iter().map(|it| Chosen::Named(it.name.clone())).collect(),
            Focus::Flows => self.rows.iter().map(|flow| Chosen::Flow(flow.key)).collect(),
        }
    }

    fn step(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.last_row());
        if self.page == Page::Main {
            self.chosen = self.choices().into_iter().nth(self.cursor);
        }
    }

    fn matches(&self, text: impl FnOnce() -> String) -> bool {
        self.filter.is_empty() || {
            let text = text();
            self.filter.split(' ').all(|word| text.contains(word))
        }
    }

    pub(super) fn is_folded(&self, rail: &Rail) -> bool {
        rail.is_idle_vf() && self.filter.is_empty() && self.rails.iter().any(|it| !it.port.is_vf())
    }

    /// A filter that names no rail is meant for the flows, and leaves the rails alone.
    pub(super) fn shown_rails(&self) -> impl Iterator<Item = &Rail> {
        let is_named = |rail: &Rail| {
            self.matches(|| {
                format!("{} {}", rail.name, Vec::from_iter(rail.port.names()).join(" "))
            })
        };
        let names_any = self.rails.iter().any(is_named);
        self.rails.iter().filter(move |rail| {
            (!self.only_problems || rail.alert.is_some())
                && !self.is_folded(rail)
                && (!names_any || is_named(rail))
        })
    }

    pub(super) fn select(&mut self) {
        rail::sort(&mut self.rails, self.sort);
        let text = |flow: &Flow| {
            let interface = flow.origin.interface.as_deref().unwrap_or("");
            format!("{} {} {interface}", flow.name(), flow.protocol())
        };
        let admitted = self.flows.iter().filter(|flow| {
            (!self.only_problems || flow.trouble() > 0) && self.matches(|| text(flow))
        });
        self.rows = self.sort.top(admitted, MOST_ROWS).into_iter().cloned().collect();
        self.select_queue_pairs();
        let followed = self.chosen.as_ref();
        let followed =
            followed.and_then(|chosen| self.choices().iter().position(|it| it == chosen));
        self.cursor = followed.unwrap_or(self.cursor).min(self.last_row());
    }

    fn select_queue_pairs(&mut self) {
        let text = |qp: &QueuePair| {
            let peer = qp.peer.map(|peer| peer.to_string()).unwrap_or_default();
            let names = [qp.owner.job_name(), qp.owner.comm.clone(), qp.owner.pod_name.clone()];
            let names = Vec::from_iter(names.into_iter().flatten()).join(" ");
            format!("roce {}/{} {:#x} {peer} {names}", qp.device, qp.port.unwrap_or(1), qp.qp)
        };
        let is_on_page = |qp: &&QueuePair| {
            let flows = self.flows_among_listed.as_ref();
            self.lists_ports() || flows.is_some_and(|it| it.contains(&(qp.device.clone(), qp.qp)))
        };
        let admitted = self.listed.iter().filter(is_on_page).filter(|qp| self.matches(|| text(qp)));
        let selection = Selection { filter: Filter::default(), sort: self.sort, limit: Some(0) };
        let (mut chosen, _) = selection.choose_queue_pairs(admitted, &self.policy, Format::Table);
        // Few queue pairs have counters of their own, so their rail's trouble is taken for theirs.
        let judge = ClassJudge::new(&self.policy);
        let troubled = Vec::from_iter(self.rails.iter().filter(|rail| rail.alert.is_some()));
        let soundness = |qp: &QueuePair| {
            let is_its = |rail: &&Rail| {
                *rail.port.device == *qp.device && qp.port.is_none_or(|it| it == rail.port.port)
            };
            let fault = Fault::of(qp, &judge);
            (fault.is_none(), fault, !troubled.iter().any(is_its))
        };
        if self.sort == SortKey::Trouble {
            chosen.sort_by_cached_key(|qp| soundness(qp));
        }
        if self.only_problems {
            let marked = Filter { only_problems: true, ..Filter::default() };
            chosen.retain(|qp| {
                soundness(qp) != (true, None, true) || marked.admits_queue_pair(qp, false)
            });
        }
        if self.lists_ports() {
            self.queue_pairs = chosen.into_iter().take(MOST_ROWS).cloned().collect();
        } else {
            self.jobs = jobs::group(&chosen, &self.policy);
        }
    }
}
