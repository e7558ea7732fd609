//! How often each target is scraped, and so how short its steps can be.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use roce_model::text::count;
use roce_model::{Metric, Span};

use super::Session;
use super::only::Only;
use super::points::{Points, Window};
use super::roll_call::Roll;

/// Two samples are looked for in so many seconds: two of the longest interval in use, and some.
const LOOK_BACK: f64 = 1800.0;
/// From so many samples on, their number tells the interval to within a quarter.
const ENOUGH_SAMPLES: f64 = 4.0;

/// The targets that are scraped too seldom for the usual steps, and the longer ones that they get.
pub struct Seldom {
    pub targets: HashSet<String>,
    pub points: Points,
}

pub fn seldom(session: &Session<'_>, roll: &Roll, usual: Points) -> Result<Option<Seldom>> {
    let is_seldom = |interval: f64| 2.0 * interval.round() > usual.step;
    let mut intervals = intervals(session, roll, is_seldom)?;
    intervals.retain(|_, interval| is_seldom(*interval));
    let Some(longest) = intervals.values().copied().reduce(f64::max) else { return Ok(None) };
    let Span { start, end } = session.span;
    let span = Span { start: start.min(end - 2.0 * longest), end };
    let points = Points::within(span, 2.0 * longest, usual.count);
    let targets = count(intervals.len(), "target");
    log::info!("steps are {} s for {targets} with scrapes up to {longest} s apart", points.step);
    Ok(Some(Seldom { targets: intervals.into_keys().collect(), points }))
}

/// In whole seconds, by target.
fn intervals(
    session: &Session<'_>,
    roll: &Roll,
    is_seldom: impl Fn(f64) -> bool,
) -> Result<HashMap<String, f64>> {
    let (exporter, targets) = (&roll.exporter, roll.targets());
    let mut selectors = exporter.selectors_of(&[Metric::TxBytes, Metric::RxBytes]);
    selectors.extend(exporter.roll_call.iter().cloned());
    let others = exporter.counters.iter().filter(|counter| !counter.metric.is_gauge());
    selectors.extend(others.map(|counter| counter.selectors[0].clone()).take(1));
    let (node, span) = (&exporter.node, session.window());
    for selector in selectors {
        // If the server refuses this, the usual steps still give all that they can.
        let ask = |query: String| -> Result<HashMap<String, f64>> {
            let answer = session.client.instant(&query, session.span.end)?.series;
            Ok(answer.iter().filter_map(|it| Some((it.label(node).into(), it.last()?))).collect())
        };
        let measure = |only: &Only| {
            let selector = only.of(&selector);
            let counts = ask(format!("max by ({node}) (count_over_time({selector}{span}))"))?;
            if counts.is_empty() {
                return anyhow::Ok((counts, HashMap::new()));
            }
            // The time between the last two samples, of a counter that grew in it.
            let recent = format!("{selector}{}", Window::of(span.seconds.max(LOOK_BACK)));
            let gaps = format!("min by ({node}) ((idelta({recent}) > 0) / (irate({recent}) > 0))");
            Ok((counts, ask(gaps)?))
        };
        // One port is enough to show that a target is scraped often.
        let (mut counts, mut gaps) = measure(&roll.commonest_port())?;
        let is_in_doubt = |target: &&str| gaps.get(*target).is_none_or(|gap| is_seldom(*gap));
        let in_doubt: Vec<&str> = targets.keys().copied().filter(is_in_doubt).collect();
        for only in Only::nodes(node, &in_doubt, targets.len()) {
            let (more_counts, more_gaps) = measure(&only)?;
            counts.extend(more_counts);
            gaps.extend(more_gaps);
        }
        let Some(most) = counts.values().copied().reduce(f64::max) else { continue };
        let interval = |(target, count): (String, f64)| {
            let interval = match gaps.get(&target) {
                // A scrape that failed makes the gap a multiple of the interval.
                Some(gap) if count >= ENOUGH_SAMPLES => {
                    gap / (gap * count / span.seconds + 1.0 / ENOUGH_SAMPLES).floor().max(1.0)
                }
                Some(gap) => *gap,
                // An idle target is taken to be scraped as the others are. Its own samples may be
                // few because it is new.
                None => span.seconds / most,
            };
            (target, interval.round())
        };
        return Ok(counts.into_iter().map(interval).collect());
    }
    Ok(HashMap::new())
}
