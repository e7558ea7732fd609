//! What ports counted, over time. Where nothing was counted, a curve has no point.

use roce_model::baseline::{Levels, Measure, median};
use roce_model::flows::{Bin, TimeBins};
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Metric, Span, Values};
use strum::VariantArray;

use super::{Answer, course};

/// Two steps follow each other if no more than this share of the later one lies between them.
const MOST_JITTER: f64 = 0.1;
/// The median of so many ports stands for that of a whole cluster.
const SAMPLE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Plot {
    /// In bits a second.
    Sent,
    Received,
    /// Of all packets in the captures.
    Captured,
    /// For each packet.
    Marks,
    Cnps,
    /// In a second, where the packets are not counted.
    MarkRate,
    CnpRate,
    /// As shares of the time.
    Paused,
    Pausing,
    /// In a second, where their time is not counted.
    PausesReceived,
    PausesSent,
    /// In a second, in the captures.
    PauseFrames,
    /// In a second.
    Loss,
    Drops,
    Damage,
    /// In bits a second, or 0 while the link is down.
    Speed,
}

/// A mean over some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub span: Span,
    pub value: f64,
}

impl Point {
    /// Whether no time is missing between the two.
    pub fn follows(self, earlier: Self) -> bool {
        self.span.start - earlier.span.end <= MOST_JITTER * self.span.seconds()
    }
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub plot: Plot,
    /// In the order of time, and never empty.
    pub points: Vec<Point>,
}

impl Curve {
    pub fn peak(&self) -> f64 {
        self.points.iter().map(|point| point.value).fold(0.0, f64::max)
    }

    fn at(&self, time: f64) -> Option<f64> {
        let point = self.points.get(self.points.partition_point(|it| it.span.end < time))?;
        (point.span.start <= time).then_some(point.value)
    }
}

impl Plot {
    /// The one that tells more of the same.
    fn better(self) -> Option<Self> {
        match self {
            Self::MarkRate => Some(Self::Marks),
            Self::CnpRate => Some(Self::Cnps),
            Self::PausesReceived => Some(Self::Paused),
            Self::PausesSent => Some(Self::Pausing),
            _ => None,
        }
    }

    fn measure(self) -> Option<Measure> {
        Some(match self {
            Self::Sent => Measure::Sent,
            Self::Received => Measure::Received,
            Self::Marks | Self::MarkRate => Measure::Marks,
            Self::Cnps | Self::CnpRate => Measure::Cnps,
            Self::Paused | Self::PausesReceived => Measure::Paused,
            Self::Pausing | Self::PausesSent => Measure::Pausing,
            Self::Loss => Measure::Loss,
            Self::Drops => Measure::Drops,
            Self::Damage => Measure::Damage,
            Self::Speed => Measure::Speed,
            Self::Captured | Self::PauseFrames => return None,
        })
    }

    /// Its value in a step, and what that weighs in a mean.
    fn of_step(self, counts: &Values, levels: Levels, seconds: f64) -> Option<(f64, f64)> {
        use Metric::*;
        let measure = self.measure()?;
        let count = measure.count(counts)? as f64;
        let is_timed =
            |metrics: [Metric; 2]| counts.iter().any(|it| metrics.contains(&it.0.metric));
        let value = match self {
            Self::Sent | Self::Received => 8.0 * count / seconds,
            Self::Speed => 1e6 * count,
            Self::Marks | Self::Cnps => {
                let packets = levels.get(Measure::Packets)? * seconds;
                // Of no packets, none is marked.
                let share = levels.get(measure).or((count == 0.0).then_some(0.0))?;
                return Some((share, packets));
            }
            Self::Paused if !is_timed([RxPauseUs, RxLinkPauseUs]) => return None,
            Self::Pausing if !is_timed([TxPauseUs, TxLinkPauseUs]) => return None,
            Self::Paused | Self::Pausing => count / 1e6 / seconds,
            _ => count / seconds,
        };
        Some((value, seconds))
    }
}

/// The time that curves cover, and about how many points each may have.
#[derive(Clone, Copy)]
pub struct Frame {
    pub span: Span,
    pub points: usize,
}

impl Frame {
    /// Joins those of `weighed` that are too short. No gap that a point could show is closed.
    fn curve(self, plot: Plot, weighed: impl Iterator<Item = (Point, f64)>) -> Option<Curve> {
        let least = self.span.seconds() / self.points as f64;
        let mut points: Vec<Point> = Vec::new();
        let mut weight_so_far = 0.0;
        for (mut point, weight) in weighed {
            let earliest = points.last().map_or(self.span.start, |last| last.span.end);
            point.span.start = point.span.start.max(earliest);
            point.span.end = point.span.end.min(self.span.end);
            if point.span.seconds() <= 0.0 || !point.value.is_finite() {
                continue;
            }
            match points.last_mut() {
                Some(last)
                    if last.span.seconds() < least && point.span.end - last.span.end < least =>
                {
                    weight_so_far += weight;
                    if plot == Plot::Speed {
                        // A mean would be a speed that the link never had.
                        last.value = last.value.min(point.value);
                    } else if weight > 0.0 {
                        last.value += (point.value - last.value) * weight / weight_so_far;
                    }
                    last.span.end = point.span.end;
                }
                _ => {
                    points.push(point);
                    weight_so_far = weight;
                }
            }
        }
        (!points.is_empty()).then_some(Curve { plot, points })
    }

    pub fn of_port(self, timeline: &Timeline, port: PortId) -> Vec<Curve> {
        let mut curves: Vec<Curve> = Vec::new();
        for &plot in Plot::VARIANTS {
            let has_better = curves.iter().any(|curve| Some(curve.plot) == plot.better());
            if has_better {
                continue;
            }
            let Some(measure) = plot.measure() else { continue };
            let steps = course::counting(timeline, port, measure);
            let weighed = steps.iter().filter_map(|(step, counts)| {
                let levels = course::levels(timeline, port, counts, step.seconds);
                let (value, weight) = plot.of_step(counts, levels, step.seconds)?;
                Some((Point { span: step.span, value }, weight))
            });
            curves.extend(self.curve(plot, weighed));
        }
        curves
    }

    /// At each time, the median of those of `ports` that were counted then.
    pub fn of_median(self, timeline: &Timeline, ports: &[PortId]) -> Vec<Curve> {
        let all: Vec<Curve> = ports.iter().flat_map(|&port| self.of_port(timeline, port)).collect();
        let of_plot = |&plot: &Plot| {
            let curves: Vec<&Curve> = all.iter().filter(|curve| curve.plot == plot).collect();
            let finest = curves.iter().max_by_key(|curve| curve.points.len())?;
            let points = finest.points.iter().filter_map(|&Point { span, .. }| {
                let middle = span.start.midpoint(span.end);
                Some(Point { span, value: median(curves.iter().filter_map(|it| it.at(middle)))? })
            });
            (2 * curves.len() > ports.len()).then(|| Curve { plot, points: points.collect() })
        };
        Plot::VARIANTS.iter().filter_map(of_plot).collect()
    }

    pub fn of_captures(self, bins: &TimeBins) -> Vec<Curve> {
        let (width, (start, bins)) = (bins.bin_width_ns(), bins.bins());
        let edge = |at: usize| start.saturating_add(width.saturating_mul(at as u64));
        let curve = |plot, count: fn(&Bin) -> u64| {
            let point = |(at, bin)| {
                let value = count(bin) as f64 * 1e9 / width as f64;
                (Point { span: Span::of_nanoseconds(edge(at), edge(at + 1)), value }, 1.0)
            };
            self.curve(plot, bins.iter().enumerate().map(point))
        };
        let curves = [
            curve(Plot::Captured, |bin| bin.bytes.saturating_mul(8)),
            curve(Plot::MarkRate, |bin| bin.ce),
            curve(Plot::CnpRate, |bin| bin.cnp),
            // Ports consume pause frames, so a capture with none says nothing of them.
            curve(Plot::PauseFrames, |bin| bin.pause_frames).filter(|it| it.peak() > 0.0),
            curve(Plot::Loss, |bin| bin.nak),
        ];
        curves.into_iter().flatten().collect()
    }
}

/// The hosts' ports whose median shows how a job fared.
pub struct Crowd {
    pub sample: Vec<PortId>,
    /// How many there are in all.
    pub size: usize,
    /// Whether they are those that were slowed. Otherwise they are all that were in use.
    pub was_slowed: bool,
}

impl Crowd {
    /// `None` unless there are two.
    pub fn of(timeline: &Timeline, answer: &Answer) -> Option<Self> {
        let of_causes = answer.causes.iter().filter_map(|cause| cause.impact.as_ref());
        let mut impacts = of_causes.chain(answer.falls.iter().map(|fall| &fall.impact));
        let slowed = impacts.find(|impact| impact.ports.len() > 1);
        let was_in_use = |&port: &PortId| {
            let mut steps = timeline.ports[port].steps.iter().filter(|step| step.seconds > 0.0);
            steps.any(|it| {
                course::levels(timeline, port, &it.counts.unpack(), it.seconds).is_in_use()
            })
        };
        let ports = match slowed {
            Some(impact) => impact.ports.clone(),
            None => timeline.hosts().filter(was_in_use).collect(),
        };
        // A stride would meet the same rail of each node.
        let mut sample = ports.clone();
        sample.sort_by_key(|&port| (port as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        sample.truncate(SAMPLE);
        (ports.len() > 1).then_some(Self {
            sample,
            size: ports.len(),
            was_slowed: slowed.is_some(),
        })
    }
}

/// How much each counter of `port` grew in the steps that lie mostly in `span`.
pub fn growth(timeline: &Timeline, port: PortId, span: Span) -> Values {
    let steps = &timeline.ports[port].steps;
    let within = steps.iter().filter(|step| {
        step.seconds > 0.0 && span.overlaps(Span::at(step.span.start.midpoint(step.span.end)))
    });
    // Of two sources of one time, only one counts.
    let mut counted_to = std::collections::BTreeMap::new();
    let mut sum = Values::default();
    for step in within {
        let mut counts = Vec::new();
        for (series, count) in step.counts.unpack().iter().filter(|it| !it.0.metric.is_gauge()) {
            let end = counted_to.entry(series).or_insert(f64::MIN);
            if step.span.start + MOST_JITTER * step.span.seconds() >= *end {
                *end = step.span.end;
                counts.push((series, count));
            }
        }
        sum.add(&counts.into_iter().collect());
    }
    sum
}
