//! A port's steps one after the other, and the past that they add up to.

use roce_model::baseline::{Levels, Measure, Past};
use roce_model::timeline::{PortId, Step, Timeline};
use roce_model::{Metric, Span, Values};

use crate::thresholds::{ANOTHER_MATTER, CLOCK_SLACK, COARSER};
use crate::usual;

const TRAFFIC: [Metric; 4] =
    [Metric::RxBytes, Metric::TxBytes, Metric::RxPackets, Metric::TxPackets];
/// Steps of one source may overlap by this share, as a history's do.
const MOST_OVERLAP: f64 = 0.1;

/// A stretch of a port's time.
#[derive(Clone, Copy)]
pub struct Block {
    pub span: Span,
    pub levels: Levels,
}

/// Leaves out a step that another source has told of already.
struct Succession(f64);

impl Succession {
    const NEW: Self = Self(f64::MIN);

    /// Whether the first of `steps` comes next, of those that are `wanted`. A finer one within it
    /// goes first.
    fn admits(&mut self, steps: &[Step], wanted: impl Fn(&Step) -> bool) -> bool {
        let (step, later) = (&steps[0], &steps[1..]);
        let slack = MOST_OVERLAP * step.span.seconds();
        let is_finer = |it: &Step| {
            it.seconds > 0.0 && COARSER * it.span.seconds() < step.span.seconds() && wanted(it)
        };
        let mut within = later.iter().take_while(|it| it.span.start + slack < step.span.end);
        let is_next = step.seconds > 0.0
            && step.span.start + slack >= self.0
            && wanted(step)
            && !within.any(is_finer);
        if is_next {
            self.0 = step.span.end;
        }
        is_next
    }
}

fn has_traffic(step: &Step) -> bool {
    step.counts.columns().iter().any(|series| TRAFFIC.contains(&series.metric))
}

/// The steps of `port` that count `measure`, with their counts.
pub fn counting(timeline: &Timeline, port: PortId, measure: Measure) -> Vec<(&Step, Values)> {
    let mut succession = Succession::NEW;
    let steps = &timeline.ports[port].steps;
    let counts = |step: &Step| {
        let values = step.counts.unpack();
        measure.count(&values).is_some()
            || measure == Measure::Speed && values.get(Metric::LinkDowns).is_some()
    };
    let admitted = (0..steps.len()).filter(|&at| succession.admits(&steps[at..], counts));
    admitted.map(|at| (&steps[at], steps[at].counts.unpack())).collect()
}

pub fn levels(timeline: &Timeline, port: PortId, counts: &Values, seconds: f64) -> Levels {
    Levels::of(counts, seconds, timeline.ports[port].settings.megabits, timeline.node_of(port).role)
}

/// Joins a port's steps into the blocks of its past.
struct Walk {
    past: Past,
    /// How many steps it has passed.
    passed: usize,
    succession: Succession,
    block_start: Option<f64>,
}

impl Walk {
    fn new(past: Past) -> Self {
        Self { past, passed: 0, succession: Succession::NEW, block_start: None }
    }

    /// The next block that is mostly over at `time`.
    fn next(&mut self, timeline: &Timeline, port: PortId, time: f64) -> Option<Block> {
        let own = &timeline.ports[port];
        let is_due = |step: &&Step| step.span.start.midpoint(step.span.end) <= time;
        while let Some(step) = own.steps.get(self.passed).filter(is_due) {
            self.passed += 1;
            let before = self.succession.0;
            if !self.succession.admits(&own.steps[self.passed - 1..], has_traffic) {
                continue;
            }
            if step.span.start > before + ANOTHER_MATTER {
                self.past.forget();
                self.block_start = None;
            }
            let start = *self.block_start.get_or_insert(step.span.start);
            let (counts, role) = (step.counts.unpack(), timeline.node_of(port).role);
            if let Some(levels) = self.past.add(&counts, step.seconds, own.settings.megabits, role)
            {
                self.block_start = None;
                return Some(Block { span: Span { start, end: step.span.end }, levels });
            }
        }
        None
    }
}

pub fn blocks(timeline: &Timeline, port: PortId) -> Vec<Block> {
    let mut walk = Walk::new(Past::default());
    std::iter::from_fn(|| walk.next(timeline, port, f64::MAX)).collect()
}

/// Of those in which the port was in use.
pub fn mean(blocks: &[Block]) -> Option<Levels> {
    let in_use = || blocks.iter().filter(|block| block.levels.is_in_use());
    let of = |measure| {
        let known = in_use().filter_map(|it| Some((it.levels.get(measure)?, it.span.seconds())));
        let (sum, seconds) = known
            .fold((0.0, 0.0), |all, (level, seconds)| (all.0 + level * seconds, all.1 + seconds));
        Some(sum / seconds)
    };
    in_use().next().is_some().then(|| Levels::from_fn(of))
}

/// The blocks that the port of the same names has in the time that the user has chosen.
pub fn chosen(timeline: &Timeline, port: PortId, baseline: Option<&Timeline>) -> Vec<Block> {
    let of = |baseline: &Timeline| {
        let node = baseline.node_named(&timeline.node_of(port).name)?;
        Some(blocks(baseline, baseline.port_named(node, &timeline.ports[port].name)?))
    };
    baseline.and_then(of).unwrap_or_default()
}

/// The past of every port, as the slices go by.
pub struct Pasts {
    /// Empty if no port has a past.
    walks: Vec<Walk>,
    /// Whether each port's latest block shows a fall in throughput.
    is_fallen: Vec<bool>,
    /// The first block of each fall.
    pub falls: Vec<(PortId, Span)>,
    /// Whether any host's port has had a usual throughput to fall from.
    pub has_any: bool,
    /// Whether they are of a time that the user has chosen.
    pub are_chosen: bool,
    /// Whether any host's port was in use both then and now.
    pub meets_baseline: bool,
}

impl Pasts {
    pub fn new(timeline: &Timeline, baseline: Option<&Timeline>) -> Self {
        let has_steps = baseline.is_some() || timeline.ports.iter().any(|it| it.steps.len() > 1);
        let ports = if has_steps { timeline.ports.len() } else { 0 };
        let walk = |port| {
            let chosen = chosen(timeline, port, baseline).into_iter();
            Walk::new(Past::fixed(chosen.map(|block| block.levels).collect()))
        };
        let walks = (0..ports).map(walk).collect();
        Self {
            walks,
            is_fallen: vec![false; ports],
            falls: Vec::new(),
            has_any: false,
            meets_baseline: false,
            are_chosen: baseline.is_some(),
        }
    }

    /// The slices must come in order.
    pub fn advance(&mut self, timeline: &Timeline, slice: Option<Span>) {
        let time = slice.map_or(f64::MAX, |span| span.end + CLOCK_SLACK);
        for (port, walk) in self.walks.iter_mut().enumerate() {
            while let Some(block) = walk.next(timeline, port, time) {
                if !timeline.is_host(port) {
                    continue;
                }
                self.has_any = self.has_any || walk.past.earlier().next().is_some();
                self.meets_baseline |= walk.past.has_chosen() && block.levels.is_in_use();
                let is_fallen = usual::fall(&walk.past).is_some();
                if is_fallen && !self.is_fallen[port] {
                    self.falls.push((port, block.span));
                }
                self.is_fallen[port] = is_fallen;
            }
        }
    }

    pub fn of(&self, port: PortId) -> Option<&Past> {
        Some(&self.walks.get(port)?.past)
    }

    /// Whether a host's `port` now moves less than it used to.
    pub fn has_fallen(&self, port: PortId) -> bool {
        self.is_fallen.get(port) == Some(&true)
    }
}
