//! What is known of all packets together: their rates over time, and their classes.

use std::collections::{BTreeMap, VecDeque};

use roce_common::key::Direction;
use roce_model::flows::Totals;
use roce_model::policy::Dscp;
use roce_model::{Ledger, Metric};

use super::charts::{Chart, per_second};
use super::{HISTORY, paint};
use crate::output::units::bit_rate;

/// Bits received, bits sent, bits with no direction as those of a capture, CE marks and CNPs.
type Levels<T> = [Option<T>; 5];

#[derive(Default)]
pub struct Packets {
    /// Each a second, and the oldest first.
    history: VecDeque<Levels<f64>>,
    latest: Levels<f64>,
    /// Few captures tell which way a packet went.
    has_directions: bool,
    before: Option<(Levels<u64>, BTreeMap<Dscp, u64>)>,
    /// Each class's share of the last interval's bytes, the largest first.
    mix: Vec<(Dscp, f64)>,
    shown_mix: Vec<(Dscp, f64)>,
}

impl Packets {
    /// Without `totals`, the ports' counters stand in, as those of Soft-RoCE do with no hook.
    pub fn count(&mut self, ledger: &Ledger, totals: Option<&Totals>) {
        self.latest = match totals {
            Some(totals) => self.of_totals(ledger, totals),
            None => {
                let sum = |metric: Metric, factor: f64| {
                    let rates = ledger.nic_ports().filter_map(|it| it.rate(it.step.get(metric)));
                    rates.reduce(|sum, rate| sum + rate).map(|sum| factor * sum)
                };
                let [rx, tx] = [Metric::RxBytes, Metric::TxBytes].map(|bytes| sum(bytes, 8.0));
                [rx, tx, None, sum(Metric::CeReceived, 1.0), sum(Metric::CnpHandled, 1.0)]
            }
        };
    }

    /// Shows what was last counted. A paused screen counts, and does not show.
    pub fn chart(&mut self) {
        self.shown_mix.clone_from(&self.mix);
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(self.latest);
    }

    fn of_totals(&mut self, ledger: &Ledger, totals: &Totals) -> Levels<f64> {
        let bits = |direction: Option<Direction>| {
            let cells = totals.cells.iter().filter(|total| total.direction == direction);
            cells.map(|total| total.counts.bytes().saturating_mul(8)).reduce(u64::saturating_add)
        };
        let [rx, tx] = [Direction::Ingress, Direction::Egress].map(|it| bits(Some(it)).or(Some(0)));
        self.has_directions = totals.cells.iter().any(|total| total.direction.is_some());
        let summary = totals.summary();
        let counts = [rx, tx, bits(None), Some(summary.ce), Some(summary.cnp)];
        let mut bytes: BTreeMap<Dscp, u64> = BTreeMap::new();
        for (dscp, total) in totals.cells.iter().filter_map(|total| Some((total.dscp?, total))) {
            *bytes.entry(dscp).or_default() += total.counts.bytes();
        }
        let before = self.before.replace((counts, bytes.clone()));
        for (dscp, earlier) in before.iter().flat_map(|(_, bytes)| bytes) {
            bytes.entry(*dscp).and_modify(|now| *now = now.saturating_sub(*earlier));
        }
        bytes.retain(|_, bytes| *bytes > 0);
        let all: u64 = bytes.values().sum();
        self.mix = bytes.into_iter().map(|(dscp, own)| (dscp, own as f64 / all as f64)).collect();
        self.mix.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let seconds = ledger.interval_length().filter(|length| !length.is_zero());
        std::array::from_fn(|at| {
            let growth = counts[at]?.saturating_sub(before.as_ref()?.0[at].unwrap_or(0));
            Some(growth as f64 / seconds?.as_secs_f64())
        })
    }

    pub fn mix_in_words(&self) -> String {
        let share = |(dscp, share): &(Dscp, f64)| format!("{dscp}: {:.0}%", 100.0 * share);
        match Vec::from_iter(self.shown_mix.iter().take(4).map(share)).join("  ") {
            none if none.is_empty() => "DSCP mix  no traffic".into(),
            shares => format!("DSCP mix  {shares}"),
        }
    }

    pub fn charts(&self, is_capture: bool) -> Vec<Chart> {
        let chart = |at: usize, title, color, show| {
            let levels = self.history.iter().map(|rates| rates[at]).collect();
            Chart { title, color, levels, least_top: 0.0, show }
        };
        let mut charts = if is_capture && !self.has_directions {
            vec![chart(2, "Captured", paint::RX, bit_rate as fn(f64) -> String)]
        } else {
            vec![chart(0, "RX", paint::RX, bit_rate), chart(1, "TX", paint::TX, bit_rate)]
        };
        charts.push(chart(3, "CE", paint::SIGNS, per_second));
        charts.push(chart(4, "CNP", paint::SIGNS, per_second));
        charts
    }
}
