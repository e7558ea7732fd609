//! A port's counts, each divided by the work that it was counted in.
//!
//! Training traffic comes in bursts, so a count for each second says more about the job's idle
//! time than about the network.

use strum::{EnumCount, VariantArray};

use crate::flows::Signal;
use crate::timeline::Role;
use crate::{Metric, Values, stretch};

/// Where only bytes or only packets are counted, a packet is taken to have RoCE's largest MTU.
pub const ASSUMED_PACKET_BITS: f64 = 8.0 * 4096.0;
/// A port is in use from this share of its speed on. Keep-alives stay far below it.
const IN_USE_LOAD: f64 = 0.001;
/// Or, where its speed is unknown, from so many packets a second on.
const IN_USE_PACKETS: f64 = 20.0;

/// What can be compared between ports, and between times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumCount, VariantArray)]
pub enum Measure {
    /// Bits a second.
    Sent,
    Received,
    /// Packets a second, in the direction that has more.
    Packets,
    /// The share of packets that reach a NIC with a CE mark, or that a switch's queue marks.
    Marks,
    /// CNPs for each packet sent.
    Cnps,
    /// Seconds for which the port is paused, for each second that it spends sending.
    Paused,
    /// Seconds for which it pauses its neighbour, for each second that it spends receiving.
    Pausing,
    /// Sequence errors, NAKs and timeouts for each packet.
    Loss,
    /// Packets of RoCE's class that the port drops, for each packet.
    Drops,
    /// Damaged frames for each packet received.
    Damage,
    /// The share of the line's bits that forward error correction mends.
    Wear,
    /// Bits a second, or 0 while the link is down.
    Speed,
}

impl Measure {
    /// Programs rely on it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sent => "tx_bits_per_second",
            Self::Received => "rx_bits_per_second",
            Self::Packets => "packets_per_second",
            Self::Marks => "marks_per_packet",
            Self::Cnps => "cnps_per_packet",
            Self::Paused => "rx_pause_per_wire_second",
            Self::Pausing => "tx_pause_per_wire_second",
            Self::Loss => "losses_per_packet",
            Self::Drops => "drops_per_packet",
            Self::Damage => "errors_per_packet",
            Self::Wear => "corrected_bits_per_bit",
            Self::Speed => "speed_bits_per_second",
        }
    }

    /// What was counted, before it is divided. Pauses are in microseconds, or else in frames.
    pub fn count(self, values: &Values) -> Option<u64> {
        use Metric::*;
        match self {
            Self::Sent => values.get(TxBytes),
            Self::Received => values.get(RxBytes),
            Self::Packets => values.max(&[RxPackets, TxPackets]),
            Self::Marks => values.get(EcnMarked).or(values.get(CeReceived)),
            Self::Cnps => Some(stretch(values, Signal::Cnp)?.marks),
            Self::Paused => most(values, PAUSED.time).or(most(values, PAUSED.frames)),
            Self::Pausing => most(values, PAUSING.time).or(most(values, PAUSING.frames)),
            Self::Loss => values.sum(&[OutOfSequence, NakReceived, ImpliedNaks, AckTimeouts]),
            Self::Drops => most(values, [RxDiscards, TxDiscards]),
            Self::Damage => values.max(&[CrcErrors, SymbolErrors, FecErrors]),
            Self::Wear => values.get(FecCorrectedBits),
            Self::Speed => values.get(SpeedMbps),
        }
    }
}

/// The counters of one direction's pauses: those of a priority, and those of the whole link.
struct PauseMetrics {
    time: [Metric; 2],
    frames: [Metric; 2],
}

const PAUSED: PauseMetrics = PauseMetrics {
    time: [Metric::RxPauseUs, Metric::RxLinkPauseUs],
    frames: [Metric::RxPause, Metric::RxLinkPause],
};
const PAUSING: PauseMetrics = PauseMetrics {
    time: [Metric::TxPauseUs, Metric::TxLinkPauseUs],
    frames: [Metric::TxPause, Metric::TxLinkPause],
};

/// The greatest count of any priority.
fn most(values: &Values, metrics: [Metric; 2]) -> Option<u64> {
    values.iter().filter(|(series, _)| metrics.contains(&series.metric)).map(|(_, it)| it).max()
}

/// The traffic that pauses have held back.
#[derive(Clone, Copy, Debug)]
pub struct PausedTraffic {
    /// Both in bits a second.
    pub rate: f64,
    pub speed: Option<f64>,
    /// The kind of node that sends the pauses.
    pub pauser: Role,
}

impl PausedTraffic {
    /// The pause time for each second on the wire, from the share of the clock that was paused.
    pub fn wait_by_time(self, share: f64) -> Option<f64> {
        (self.rate > 0.0).then_some(share * self.speed? / self.rate)
    }

    /// The same where only frames are counted. A pause lasts until a buffer has drained by a fixed
    /// amount, so a frame stands for so many packets' time, at any speed. The amounts are those of
    /// the simulated fabrics in `tests/data/busy`.
    pub fn wait_by_frames(self, frames_per_second: f64) -> Option<f64> {
        let packets = if self.pauser == Role::Host { 14.0 } else { 56.0 };
        (self.rate > 0.0).then(|| frames_per_second * packets * ASSUMED_PACKET_BITS / self.rate)
    }
}

/// A value for each [`Measure`]. One that is unknown is NaN, as millions of these are kept.
#[derive(Clone, Copy, Debug)]
pub struct Levels([f32; Measure::COUNT]);

impl Default for Levels {
    fn default() -> Self {
        Self([f32::NAN; Measure::COUNT])
    }
}

impl Levels {
    /// Of what a port counted in so many `seconds`. `megabits` stands in for a speed that `values`
    /// lack.
    pub fn of(values: &Values, seconds: f64, megabits: Option<u64>, role: Role) -> Self {
        let count = |metric: Metric| values.get(metric).map(|count| count as f64);
        let way = |bytes, packets| {
            let bits = count(bytes).map(|bytes| 8.0 * bytes);
            let packets = count(packets);
            (
                bits.or(packets.map(|packets| packets * ASSUMED_PACKET_BITS)),
                packets.or(bits.map(|bits| bits / ASSUMED_PACKET_BITS)),
            )
        };
        let (sent, packets_out) = way(Metric::TxBytes, Metric::TxPackets);
        let (received, packets_in) = way(Metric::RxBytes, Metric::RxPackets);
        let packets = packets_out.into_iter().chain(packets_in).reduce(f64::max);
        let speed = values.get(Metric::SpeedMbps).or(megabits).map(|it| 1e6 * it as f64);
        let per = |measure: Measure, work: Option<f64>| {
            Some(measure.count(values)? as f64 / work.filter(|work| *work > 0.0)?)
        };
        let wait = |metrics: PauseMetrics, bits: Option<f64>, pauser| {
            let traffic = PausedTraffic { rate: bits? / seconds, speed, pauser };
            match most(values, metrics.time) {
                Some(time) => traffic.wait_by_time(time as f64 / 1e6 / seconds),
                None => traffic.wait_by_frames(most(values, metrics.frames)? as f64 / seconds),
            }
        };
        let is_host = role == Role::Host;
        Self::from_fn(|measure| match measure {
            Measure::Sent => Some(sent? / seconds),
            Measure::Received => Some(received? / seconds),
            Measure::Packets => Some(packets? / seconds),
            Measure::Marks if is_host => per(measure, packets_in),
            // A switch may read a queue's counters less often than its port's.
            Measure::Marks => per(measure, count(Metric::QueuePackets).or(packets_out)),
            Measure::Cnps => per(measure, packets_out),
            Measure::Paused => wait(PAUSED, sent, if is_host { Role::Switch } else { Role::Host }),
            Measure::Pausing => wait(PAUSING, received, role),
            Measure::Loss | Measure::Drops => per(measure, packets),
            Measure::Damage => per(measure, packets_in),
            Measure::Wear => per(measure, speed.map(|speed| speed * seconds)),
            Measure::Speed => speed,
        })
    }

    pub fn from_fn(mut level: impl FnMut(Measure) -> Option<f64>) -> Self {
        Self(std::array::from_fn(|at| level(Measure::VARIANTS[at]).unwrap_or(f64::NAN) as f32))
    }

    pub fn get(&self, measure: Measure) -> Option<f64> {
        Some(f64::from(self.0[measure as usize])).filter(|level| level.is_finite())
    }

    /// In bits a second, in and out together.
    pub fn throughput(&self) -> Option<f64> {
        let ways = [Measure::Sent, Measure::Received].map(|way| self.get(way));
        ways.into_iter().flatten().reduce(|sent, received| sent + received)
    }

    /// The share of its speed that the busier direction used.
    pub fn load(&self) -> Option<f64> {
        let ways = [Measure::Sent, Measure::Received].map(|way| self.get(way));
        let speed = self.get(Measure::Speed).filter(|speed| *speed > 0.0)?;
        Some(ways.into_iter().flatten().reduce(f64::max)? / speed)
    }

    pub fn is_in_use(&self) -> bool {
        match self.load() {
            Some(load) => load >= IN_USE_LOAD,
            None => self.get(Measure::Packets) >= Some(IN_USE_PACKETS),
        }
    }

    /// The median of each measure, over those that have it.
    pub fn medians<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let all: Vec<&Self> = all.into_iter().collect();
        Self::from_fn(|measure| median(all.iter().filter_map(|it| it.get(measure))))
    }

    /// The medians of those that are in use. `None` unless two are.
    pub fn usual<'a>(all: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let in_use: Vec<&Self> = all.into_iter().filter(|it| it.is_in_use()).collect();
        (in_use.len() > 1).then(|| Self::medians(in_use))
    }
}

/// Of two in the middle it is the lower, so that of two ports the worse is held against the better.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
