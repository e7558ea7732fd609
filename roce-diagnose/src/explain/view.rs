//! A fabric in one slice of time. What one end of a link does not count, the other may.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use roce_model::policy::Thresholds;
use roce_model::text::{bit_rate, percent};
use roce_model::timeline::{Counter, Counters, PortId, Step, Timeline, Transfer, Witness};
use roce_model::{Place, Span};
use strum::{EnumCount, VariantArray};

use super::Topology;
use super::slices::Slice;
use super::spread::Origins;

/// Where packets are not counted, they are taken to be as large as RoCE's can be.
const PACKET_BYTES: f64 = 4096.0;

pub struct View<'a> {
    pub timeline: &'a Timeline,
    pub topology: &'a Topology<'a>,
    pub thresholds: &'a Thresholds,
    pub transfers: Vec<&'a Transfer>,
    pub origins: RefCell<Origins>,
    /// The positions of the flows on each link that leaves or reaches a host.
    at_hosts: OnceCell<HashMap<PortId, Vec<usize>>>,
    slice: Slice,
    sums: Vec<Sum>,
}

#[derive(Clone, Default)]
struct Sum {
    counts: Counters,
    /// For how long each was counted.
    seconds: [f32; Counter::COUNT],
    span: Option<Span>,
}

/// How much a port was paused.
#[derive(Clone, Copy, Debug)]
pub enum Paused {
    /// The share of the time.
    Share(f64),
    /// Frames a second, where their time is not counted.
    Frames(f64),
    /// The switch's watchdog found the queue stuck.
    Watchdog,
}

impl Sum {
    fn of<'s>(steps: impl Iterator<Item = &'s Step>) -> Self {
        let steps: Vec<&Step> = steps.collect();
        let mut sum = Self::default();
        for witness in Witness::VARIANTS {
            let known = sum.counts;
            for step in steps.iter().filter(|step| step.witness == *witness) {
                sum.add(step, &known);
            }
        }
        sum
    }

    /// What is `known` from a better witness stays.
    fn add(&mut self, step: &Step, known: &Counters) {
        for (counter, value) in
            step.counts.iter().filter(|(counter, _)| known.get(*counter).is_none())
        {
            let joined = match (self.counts.get(counter), counter) {
                (None, _) => value,
                (Some(before), Counter::SpeedMbps) => before.min(value),
                (Some(before), _) if counter.is_gauge() => before.max(value),
                (Some(before), _) => before.saturating_add(value).min(u64::MAX - 1),
            };
            self.counts.set(counter, Some(joined));
            self.seconds[counter as usize] += step.seconds as f32;
        }
        if step.seconds > 0.0 {
            self.span = Some(self.span.map_or(step.span, |span| span.join(step.span)));
        }
    }
}

impl<'a> View<'a> {
    pub fn new(topology: &'a Topology<'a>, thresholds: &'a Thresholds, slice: Slice) -> Self {
        let timeline = topology.timeline;
        Self {
            timeline,
            topology,
            thresholds,
            transfers: timeline.transfers.iter().filter(|transfer| slice.has(transfer)).collect(),
            origins: RefCell::default(),
            at_hosts: OnceCell::new(),
            slice,
            sums: timeline.ports.iter().map(|port| Sum::of(slice.steps(port))).collect(),
        }
    }

    /// The flows that may cross any of `links`.
    pub fn transfers_over(&self, links: &[PortId]) -> Vec<&'a Transfer> {
        let is_at_host = |&link: &PortId| {
            self.timeline.is_host(link) || self.topology.host_behind(link).is_some()
        };
        if !links.iter().all(is_at_host) {
            let mut crosses = self.topology.crossing(links.iter().copied());
            return self.transfers.iter().copied().filter(|it| crosses(it.src, it.dst)).collect();
        }
        let at_hosts = self.at_hosts.get_or_init(|| {
            let mut at_hosts: HashMap<PortId, Vec<usize>> = HashMap::new();
            for (at, transfer) in self.transfers.iter().enumerate() {
                let last =
                    self.timeline.port_at(transfer.dst).and_then(|it| self.timeline.peer(it));
                for link in self.timeline.port_at(transfer.src).into_iter().chain(last) {
                    at_hosts.entry(link).or_default().push(at);
                }
            }
            at_hosts
        });
        let mut found: Vec<usize> =
            links.iter().filter_map(|link| at_hosts.get(link)).flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|at| self.transfers[at]).collect()
    }

    pub fn ports(&self) -> std::ops::Range<PortId> {
        0..self.sums.len()
    }

    pub fn switch_ports(&self) -> impl Iterator<Item = PortId> {
        self.ports().filter(|&port| !self.timeline.is_host(port))
    }

    pub fn count(&self, port: PortId, counter: Counter) -> Option<u64> {
        self.sums[port].counts.get(counter)
    }

    pub fn has(&self, port: PortId, counter: Counter) -> bool {
        self.count(port, counter) > Some(0)
    }

    /// For each second.
    pub fn rate(&self, port: PortId, counter: Counter) -> Option<f64> {
        let seconds = f64::from(self.sums[port].seconds[counter as usize]);
        if seconds > 0.0 { Some(self.count(port, counter)? as f64 / seconds) } else { None }
    }

    fn either(&self, port: PortId, own: Counter, of_peer: Counter) -> Option<f64> {
        self.rate(port, own).or_else(|| self.rate(self.timeline.peer(port)?, of_peer))
    }

    /// In bits a second.
    pub fn sent(&self, port: PortId) -> Option<f64> {
        Some(8.0 * self.either(port, Counter::TxBytes, Counter::RxBytes)?)
    }

    /// In bits a second. It is zero while the link is down.
    pub fn speed(&self, port: PortId) -> Option<f64> {
        let ends = || [Some(port), self.timeline.peer(port)].into_iter().flatten();
        let measured = ends().filter_map(|end| self.count(end, Counter::SpeedMbps)).min();
        let configured = || ends().find_map(|end| self.timeline.ports[end].settings.megabits);
        Some(1e6 * measured.or_else(configured)? as f64)
    }

    /// The share of the link's speed that was used.
    pub fn load(&self, port: PortId) -> Option<f64> {
        Some(self.sent(port)? / self.speed(port).filter(|speed| *speed > 0.0)?)
    }

    /// The share of what `port` sent that so many a second are.
    pub fn share_of_packets(&self, port: PortId, each_second: f64) -> Option<f64> {
        let counted = self.either(port, Counter::TxPackets, Counter::RxPackets);
        let packets = counted.or_else(|| Some(self.sent(port)? / 8.0 / PACKET_BYTES))?;
        (packets > 0.0).then(|| (each_second / packets).min(1.0))
    }

    /// How much `port` was kept from sending.
    pub fn paused(&self, port: PortId) -> Option<Paused> {
        if self.has(port, Counter::Stormed) || self.has(port, Counter::WatchdogStorms) {
            return Some(Paused::Watchdog);
        }
        let frames = self.either(port, Counter::RxPause, Counter::TxPause);
        match self.either(port, Counter::RxPauseUs, Counter::TxPauseUs) {
            // SONiC reads the time only while its watchdog runs.
            Some(0.0)
                if frames >= Some(self.thresholds.pause_rate as f64)
                    && self.count(port, Counter::QueuePackets).is_some() =>
            {
                frames.map(Paused::Frames)
            }
            Some(time) => Some(Paused::Share((time / 1e6).min(1.0))),
            None => frames.map(Paused::Frames),
        }
    }

    /// The same from 0 to 1, where `pause_rate` frames count as `pause_ratio` of the time.
    pub fn pause_level(&self, port: PortId) -> f64 {
        let Thresholds { pause_ratio, pause_rate, .. } = *self.thresholds;
        match self.paused(port) {
            Some(Paused::Share(share)) => share,
            Some(Paused::Frames(frames)) => (frames / pause_rate as f64 * pause_ratio).min(1.0),
            Some(Paused::Watchdog) => 1.0,
            None => 0.0,
        }
    }

    pub fn is_paused(&self, port: PortId) -> bool {
        let level = self.pause_level(port);
        // A job that sends in bursts is paused for little of the time, but for much of its own.
        let outlasts_sending = matches!(self.paused(port), Some(Paused::Share(_)))
            && level >= self.thresholds.pause_ratio / 5.0
            && self.load(port).is_some_and(|load| level >= load / 2.0);
        level > 0.0 && (level >= self.thresholds.pause_ratio || outlasts_sending)
    }

    /// "64% of the time".
    pub fn pause_words(&self, port: PortId) -> String {
        match self.paused(port) {
            Some(Paused::Share(share)) => format!("{} of the time", percent(share)),
            Some(Paused::Frames(frames)) => format!("with {frames:.0} frames a second"),
            Some(Paused::Watchdog) => "until the PFC watchdog steps in".into(),
            None => "for an unknown time".into(),
        }
    }

    /// "82 Gb/s of 100 Gb/s".
    pub fn load_words(&self, port: PortId) -> String {
        match (self.sent(port), self.speed(port)) {
            (Some(sent), Some(speed)) => format!("{} of {}", bit_rate(sent), bit_rate(speed)),
            (Some(sent), None) => bit_rate(sent),
            (None, _) => "an unknown rate".into(),
        }
    }

    /// When `port`'s link was counted.
    pub fn span(&self, port: PortId) -> Option<Span> {
        let counted = self.sums[port].span.or_else(|| self.sums[self.timeline.peer(port)?].span);
        counted.or(self.slice.span())
    }

    pub fn span_of(&self, place: Place) -> Option<Span> {
        let own = match place {
            Place::Link(port) | Place::Port(port) => self.span(port),
            Place::Node(_) | Place::Unknown => self.slice.span(),
        };
        own.or_else(|| self.timeline.span())
    }
}
