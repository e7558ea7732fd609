//! One rail's levels, interval by interval, and the order of the rails.

use std::collections::VecDeque;
use std::sync::Arc;

use roce_model::baseline::{Levels, Measure};
use roce_model::flows::SortKey;
use roce_model::host::Port;
use roce_model::text::natural;
use roce_model::{Meter, Metric, Status};

use super::HISTORY;
use super::judgement::Alert;

/// How much a port was paused, or paused its neighbour.
#[derive(Clone, Copy)]
pub enum Pause {
    /// Of the time.
    Share(f64),
    /// A second, where the driver counts no time.
    Frames(f64),
}

impl Pause {
    pub fn level(self) -> f64 {
        let (Self::Share(level) | Self::Frames(level)) = self;
        level
    }
}

/// One interval. `None` is unknown.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// In bits a second.
    pub rx: Option<f64>,
    pub tx: Option<f64>,
    /// The share of the packets that arrived with CE.
    pub marks: Option<f64>,
    /// Those that slowed its senders, a second.
    pub cnps: Option<f64>,
    /// Sequence errors, NAKs and timeouts a second.
    pub losses: Option<f64>,
    pub paused: Option<Pause>,
    pub pausing: Option<Pause>,
    /// That of its alert, at that time.
    pub status: Option<Status>,
}

impl Sample {
    fn of(meter: &Meter, levels: &Levels) -> Self {
        let rate = |measure: Measure| meter.rate(measure.count(&meter.step));
        let pause = |measure, times: [Metric; 2]| {
            let is_timed = meter.step.iter().any(|(series, _)| times.contains(&series.metric));
            // A bond's counters are the sums of its members'.
            let links = meter.port.links.len().max(1) as f64;
            let share = |microseconds: f64| Pause::Share((microseconds / 1e6 / links).min(1.0));
            rate(measure).map(|rate| if is_timed { share(rate) } else { Pause::Frames(rate) })
        };
        let no_marks = rate(Measure::Marks).filter(|marks| *marks == 0.0);
        Self {
            rx: rate(Measure::Received).map(|bytes| 8.0 * bytes),
            tx: rate(Measure::Sent).map(|bytes| 8.0 * bytes),
            marks: no_marks.or(levels.get(Measure::Marks)).map(|share| share.min(1.0)),
            cnps: rate(Measure::Cnps),
            losses: rate(Measure::Loss),
            paused: pause(Measure::Paused, [Metric::RxPauseUs, Metric::RxLinkPauseUs]),
            pausing: pause(Measure::Pausing, [Metric::TxPauseUs, Metric::TxLinkPauseUs]),
            status: None,
        }
    }

    /// The rate of the busier direction.
    pub fn busier(&self) -> Option<f64> {
        self.rx.into_iter().chain(self.tx).reduce(f64::max)
    }
}

#[derive(Default)]
pub struct Rail {
    pub name: String,
    pub port: Arc<Port>,
    pub is_gone: bool,
    /// Whether it is for something else, such as storage, or has no cable.
    pub is_no_rail: bool,
    /// The oldest first.
    pub history: VecDeque<Sample>,
    /// The first open alert that is at this rail, with its position among all.
    pub alert: Option<(usize, Alert)>,
    has_been_used: bool,
}

impl Rail {
    /// Without a `meter`, the interval is unknown.
    pub fn read(&mut self, meter: Option<&Meter>) {
        let levels = meter.and_then(Meter::last_interval).map(|it| it.levels());
        self.has_been_used |= levels.is_some_and(|levels| levels.is_in_use());
        let sample = meter.zip(levels).map(|(meter, levels)| Sample::of(meter, &levels));
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Sample { status: self.status(), ..sample.unwrap_or_default() });
    }

    pub fn latest(&self) -> Sample {
        self.history.back().copied().unwrap_or_default()
    }

    pub fn status(&self) -> Option<Status> {
        self.alert.as_ref().map(|(_, alert)| alert.status)
    }

    /// In bits a second. That of a VF is its PF's.
    pub fn speed(&self) -> Option<f64> {
        self.port.gigabits().map(|gigabits| 1e9 * f64::from(gigabits)).filter(|speed| *speed > 0.0)
    }

    /// A node can have hundreds of these, which would hide its rails.
    pub fn is_idle_vf(&self) -> bool {
        self.port.is_vf() && !self.has_been_used && self.alert.is_none()
    }

    /// Its trouble, or else what its link does.
    pub fn state(&self) -> String {
        let role = if self.is_no_rail { ", no rail" } else { "" };
        match (&self.alert, &self.port.state) {
            _ if self.is_gone => "gone".into(),
            (Some((_, alert)), _) => alert.id.into(),
            _ if self.port.is_active() == Some(true) => format!("up{role}"),
            (None, state) => state.as_deref().unwrap_or("?").to_lowercase() + role,
        }
    }
}

/// Sound rails keep the order of their names under `Trouble`, so that no row moves for no reason.
pub fn sort(rails: &mut [Rail], key: SortKey) {
    let weight = |rail: &Rail| match key {
        SortKey::Trouble => rail.alert.as_ref().map(|(position, _)| -(*position as f64)),
        SortKey::Rate | SortKey::Bytes | SortKey::Packets => rail.latest().busier(),
        SortKey::Ce => rail.latest().marks,
        SortKey::Cnp => rail.latest().cnps,
        SortKey::Loss => rail.latest().losses,
        SortKey::Mismarked | SortKey::Address => None,
    };
    let weight = |rail: &Rail| weight(rail).unwrap_or(f64::MIN);
    rails.sort_by(|a, b| {
        let [one, other] = [a, b]
            .map(|it| (it.port.is_vf(), it.is_no_rail, natural(&it.port.device), it.port.port));
        weight(b).total_cmp(&weight(a)).then(one.cmp(&other))
    });
}
