//! What a port counted in one slice of time.

use roce_model::timeline::{Step, StepSource};
use roce_model::{Series, Span, Values};

use crate::thresholds::COARSER;

#[derive(Default)]
pub struct Sum {
    pub counts: Values,
    /// For how many nanoseconds each was counted. It is empty if all are of one step.
    lasted: Values,
    /// Then that step's nanoseconds.
    of_only_step: Option<u64>,
    /// That of the counters that are read most often.
    pub span: Option<Span>,
    /// That of all.
    whole_span: Option<Span>,
    /// Then its findings are among those of the captures.
    pub is_only_captured: bool,
}

/// Counts of about one time.
pub struct Part {
    pub counts: Values,
    pub nanoseconds: u64,
    pub span: Option<Span>,
}

impl Sum {
    /// Where two sources tell of one counter and time, only the better counts. One whose steps are
    /// much longer than `fine_seconds` is the worse.
    pub fn of<'a>(steps: impl Iterator<Item = &'a Step>, fine_seconds: f64) -> Self {
        let mut steps = steps.peekable();
        let Some(first) = steps.next() else { return Self::default() };
        if steps.peek().is_none() && first.seconds > 0.0 {
            return Self::of_one(first);
        }
        let (mut steps, once): (Vec<&Step>, Vec<&Step>) =
            [first].into_iter().chain(steps).partition(|step| step.seconds > 0.0);
        let is_coarse = |step: &Step| step.span.seconds() > COARSER * fine_seconds;
        steps.sort_by_key(|step| (is_coarse(step), step.source));
        let is_only_captured = steps.iter().all(|step| step.source == StepSource::Capture);
        let mut sum = Self { is_only_captured, ..Self::default() };
        let mut first_of_source = 0;
        for (at, step) in steps.iter().enumerate() {
            if step.source != steps[first_of_source].source {
                first_of_source = at;
            }
            let mut counts = step.counts.unpack();
            counts.retain(|series| !is_covered(step, series, &steps[..first_of_source]));
            if !counts.is_empty() {
                sum.add(step, &counts);
            }
            if !is_coarse(step) || is_coarse(steps[0]) {
                sum.span = sum.whole_span;
            }
        }
        once.iter().for_each(|gauges| sum.counts.fill(&gauges.counts.unpack()));
        sum
    }

    /// The usual case, in a fraction of the time.
    fn of_one(step: &Step) -> Self {
        Self {
            counts: step.counts.unpack(),
            lasted: Values::default(),
            of_only_step: Some(nanoseconds(step)),
            span: Some(step.span),
            whole_span: Some(step.span),
            is_only_captured: step.source == StepSource::Capture,
        }
    }

    fn add(&mut self, step: &Step, counts: &Values) {
        self.counts.follow_with(counts);
        let lasted = nanoseconds(step);
        self.lasted.add(&counts.iter().map(|(series, _)| (series, lasted)).collect());
        self.whole_span = Some(self.whole_span.map_or(step.span, |span| span.join(step.span)));
    }

    fn nanoseconds(&self, series: Series) -> Option<u64> {
        self.of_only_step.or_else(|| self.lasted.get(series)).filter(|lasted| *lasted > 0)
    }

    /// For how many seconds a `series` that is known was counted.
    pub fn seconds(&self, series: Series) -> Option<f64> {
        Some(self.nanoseconds(series)? as f64 / 1e9)
    }

    /// The counters that are read often, and apart from them those that are read seldom.
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        let fine = 1e9 * COARSER * self.span.map_or(0.0, Span::seconds);
        let sides = [(true, self.span), (false, self.whole_span)];
        sides.into_iter().filter_map(move |(is_fine, span)| {
            let lasted =
                |series| self.nanoseconds(series).filter(|it| (*it as f64 <= fine) == is_fine);
            let nanoseconds = self.counts.iter().filter_map(|(series, _)| lasted(series)).max()?;
            let mut counts = self.counts.clone();
            counts.retain(|series| lasted(series).is_some());
            Some(Part { counts, nanoseconds, span })
        })
    }
}

fn nanoseconds(step: &Step) -> u64 {
    (step.seconds * 1e9).round() as u64
}

/// Whether `better` steps have `series` for most of the time of `step`, or lie within it.
fn is_covered(step: &Step, series: Series, better: &[&Step]) -> bool {
    let alike = better
        .iter()
        .filter(|it| it.source != step.source && it.counts.columns().contains(&series));
    let shared = |other: &Step| {
        (step.span.end.min(other.span.end) - step.span.start.max(other.span.start)).max(0.0)
    };
    let (both, theirs) =
        alike.fold((0.0, 0.0), |sum, it| (sum.0 + shared(it), sum.1 + it.span.seconds()));
    2.0 * both > step.span.seconds().min(theirs)
}
