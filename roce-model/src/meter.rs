//! Follows a port's counters from reading to reading.

use std::sync::Arc;
use std::time::Duration;

use crate::baseline::{Baseline, Past};
use crate::flows::{Signal, SourceKind, Stretch};
use crate::host::vocabulary::translate;
use crate::host::{Port, Raw};
use crate::timeline::Role;
use crate::{Entity, Metric, Observation, Values};

/// A counter this close below 2^32 that turns up small has wrapped. Any other fall is a reset.
const LARGEST_WRAP: u64 = 1 << 28;

#[derive(Clone, Debug)]
pub struct Meter {
    pub source: SourceKind,
    /// The host or switch that has the port.
    pub node: Option<String>,
    /// Its settings.
    pub port: Arc<Port>,
    /// The latest reading, by the driver's names.
    pub raw: Raw,
    /// The last known values of the counters that it lacks.
    unread: Raw,
    /// Whether the port went away, and came back.
    pub has_been_away: bool,
    /// The first reading and all growth since: these never fall.
    pub totals: Values,
    /// The growth in the last interval. A counter that was reset or missing is not in it.
    pub step: Values,
    /// Zero until there are two readings.
    pub step_time: Duration,
    /// The growth since the first reading.
    pub growth: Values,
    pub watched: Duration,
    /// How many readings there have been, by which a new step is told from the one before.
    pub readings: u64,
    /// For a step from the history: the most of each count in one second of it.
    busiest_second: Option<Values>,
    /// Empty for a switch's port, of which there can be thousands.
    past: Past,
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(SourceKind::Nic, None, Arc::default())
    }
}

impl Meter {
    pub fn new(source: SourceKind, node: Option<String>, port: Arc<Port>) -> Self {
        Self {
            source,
            node,
            port,
            raw: Raw::new(),
            unread: Raw::new(),
            has_been_away: false,
            totals: Values::default(),
            step: Values::default(),
            step_time: Duration::ZERO,
            growth: Values::default(),
            watched: Duration::ZERO,
            readings: 0,
            busiest_second: None,
            past: Past::default(),
        }
    }

    pub fn entity(&self) -> Entity {
        Entity::Port { node: self.node.clone(), port: self.port.name() }
    }

    /// It keeps what it has counted. The port's counters may have started anew.
    pub(crate) fn returned(self) -> Self {
        Self { raw: Raw::new(), unread: Raw::new(), has_been_away: true, ..self }
    }

    /// Takes a reading of a NIC's port, `elapsed` after the one before.
    pub fn read_nic(&mut self, port: Arc<Port>, raw: Raw, elapsed: Duration) {
        if !port.link_names().eq(self.port.link_names()) {
            self.growth.retain(|series| series.metric != Metric::MemberTxBytes);
            self.unread.clear();
        }
        let reading = translate(&raw, &port.links);
        let step = translate(&raw_step(&self.raw, &raw), &port.links);
        let elapsed = if self.raw.is_empty() { Duration::ZERO } else { elapsed };
        self.port = port;
        self.catch_up(&raw, &step);
        self.raw = raw;
        self.advance(&reading, step, elapsed);
    }

    /// What grew while a counter could not be read belongs to no one interval, but to the whole.
    fn catch_up(&mut self, raw: &Raw, step: &Values) {
        if !self.unread.is_empty() {
            let mut late = translate(&raw_step(&self.unread, raw), &self.port.links);
            late.retain(|series| step.get(series).is_none());
            self.growth.add(&late);
            self.unread.retain(|name, _| !raw.contains_key(name));
        }
        let missing = self.raw.iter().filter(|(name, _)| !raw.contains_key(*name));
        self.unread.extend(missing.map(|(name, &value)| (name.clone(), value)));
    }

    /// Takes cumulative counters, and how far those that can be trusted grew in `elapsed`.
    pub fn advance(&mut self, reading: &Values, step: Values, elapsed: Duration) {
        let total = |(series, value)| match self.totals.get(series) {
            Some(total) => (series, total.saturating_add(step.get(series).unwrap_or(0))),
            None => (series, value),
        };
        self.totals = reading.iter().map(total).collect();
        self.growth.add(&step);
        self.remember(&step, elapsed);
        self.step = step;
        self.step_time = elapsed;
        self.watched += elapsed;
        self.readings += 1;
    }

    /// Takes a step from the history, where the totals are those since the first such step.
    pub fn replay(&mut self, step: Values, elapsed: Duration, busiest_second: Values) {
        self.totals.add(&step);
        self.growth.add(&step);
        self.remember(&step, elapsed);
        self.busiest_second = Some(busiest_second);
        self.step = step;
        self.step_time = elapsed;
        self.watched += elapsed;
        self.readings += 1;
    }

    fn remember(&mut self, step: &Values, elapsed: Duration) {
        if self.role() == Role::Host && !elapsed.is_zero() && !step.is_empty() {
            self.past.add(step, elapsed.as_secs_f64(), self.port.megabits(), Role::Host);
        }
    }

    pub fn role(&self) -> Role {
        if self.source == SourceKind::Nic { Role::Host } else { Role::Switch }
    }

    /// Its like are added by whoever sees the other ports.
    fn observe<'a>(&'a self, values: &'a Values, time: Option<Duration>) -> Observation<'a> {
        let baseline = Baseline { like: None, past: Some(&self.past) };
        Observation { meter: self, values, time, baseline }
    }

    /// Turns a value from [`Self::step`] into one for each second.
    pub fn rate(&self, step: Option<u64>) -> Option<f64> {
        if self.step_time.is_zero() {
            return None;
        }
        Some(step? as f64 / self.step_time.as_secs_f64())
    }

    /// What changed between the last two readings.
    pub fn last_interval(&self) -> Option<Observation<'_>> {
        if self.step_time.is_zero() {
            return None;
        }
        let (values, time) = match &self.busiest_second {
            Some(busiest) => (busiest, Duration::from_secs(1)),
            None => (&self.step, self.step_time),
        };
        Some(self.observe(values, Some(time)))
    }

    /// What changed while it was watched, or after one reading all that the port ever counted.
    pub fn whole(&self) -> Observation<'_> {
        if self.watched.is_zero() {
            return self.observe(&self.totals, None);
        }
        self.observe(&self.growth, Some(self.watched))
    }

    /// Whether the last interval has every counter. One that was reset or missing is not in it.
    pub fn has_whole_step(&self) -> bool {
        self.step.iter().count() == self.totals.iter().count()
    }
}

/// A port's signal, and the packets that it concerns.
pub fn stretch(values: &Values, signal: Signal) -> Option<Stretch> {
    let (marks, packets) = match signal {
        Signal::Ce => (values.get(Metric::CeReceived)?, Metric::RxPackets),
        Signal::Cnp => {
            // mlx5 counts the CNPs that it makes up after a timeout among those that it handled.
            let made_up = values.get(Metric::CnpSlowRestart).unwrap_or(0);
            (values.get(Metric::CnpHandled)?.saturating_sub(made_up), Metric::TxPackets)
        }
    };
    Some(Stretch { marks, packets: values.get(packets).unwrap_or(0) })
}

fn raw_step(before: &Raw, now: &Raw) -> Raw {
    let pairs = now.iter().filter_map(|(name, &value)| Some((name, *before.get(name)?, value)));
    growth(pairs).map(|(name, step)| (name.clone(), step)).collect()
}

/// How far a port's counters grew from one reading to the next. One that was reset is left out.
pub(crate) fn growth<Name>(
    readings: impl Iterator<Item = (Name, u64, u64)> + Clone,
) -> impl Iterator<Item = (Name, u64)> {
    // When one counter was reset, the fall of another is no wrap either.
    let was_reset =
        readings.clone().any(|(_, then, now)| now < then && wrapped(then, now).is_none());
    readings.filter_map(move |(name, then, now)| {
        let step = now.checked_sub(then).or_else(|| wrapped(then, now).filter(|_| !was_reset))?;
        Some((name, step))
    })
}

/// How far a 32-bit counter has come, if its fall from `then` to `now` can be a wrap.
fn wrapped(then: u64, now: u64) -> Option<u64> {
    let step = u64::from(u32::MAX).checked_sub(then)? + 1 + now;
    (step < LARGEST_WRAP).then_some(step)
}
