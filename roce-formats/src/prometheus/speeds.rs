//! The ports' speeds. They seldom change, and then the latest stand for the whole span.

use anyhow::Result;

use super::Session;
use super::client::QueryResult;
use super::exporters::rdma_exporter::{self, INFO, SPEED_LABELS};
use super::exporters::{Exporter, PortKind, Speed};
use super::points::{Points, Window};
use super::series::{Sample, TimeSeries};

/// `IB_PORT_ACTIVE`: Linux 6.12, include/rdma/ib_verbs.h. In a lower state a port carries nothing.
const ACTIVE: u8 = 4;

/// In Mb/s, of a series that [`query`] has given.
pub fn latest(exporter: &Exporter, series: &mut TimeSeries) -> Option<u64> {
    to_megabits(exporter, series);
    series.last().map(|speed| speed.round() as u64)
}

/// The speeds in Mb/s at each of the `points`, unless none changed.
pub fn changing(
    session: &mut Session<'_>,
    exporter: &Exporter,
    points: Points,
) -> Result<QueryResult> {
    let (own, span) = (exporter.labels(), session.window());
    let changes = match &exporter.speed {
        // Virtual interfaces come and go all day.
        _ if exporter.ports == PortKind::Netdev => return Ok(QueryResult::default()),
        Speed::Unknown => return Ok(QueryResult::default()),
        Speed::Gauge { selector, state, .. } => {
            let gauges = [selector.as_str()].into_iter().chain(*state);
            let each = gauges.map(|gauge| format!("stddev_over_time({gauge}{span}) > 0"));
            each.collect::<Vec<_>>().join(" or ")
        }
        Speed::InLabels => format!("count by ({own}) (last_over_time({INFO}{span})) > 1"),
    };
    if session.at_the_end(&changes)?.is_empty() {
        return Ok(QueryResult::default());
    }
    let query = |window| query(exporter, window).unwrap_or_default();
    let mut answer = session.client.range(&query, points)?;
    answer.series.iter_mut().for_each(|series| to_megabits(exporter, series));
    Ok(answer)
}

pub fn query(exporter: &Exporter, window: Window) -> Option<String> {
    let own = exporter.labels();
    let last = |selector: &str| format!("max by ({own}) (last_over_time({selector}{window}))");
    Some(match &exporter.speed {
        Speed::Unknown => return None,
        Speed::Gauge { selector, state: None, .. } => last(selector),
        Speed::Gauge { selector, state: Some(state), .. } => {
            format!("0 * ({} < {ACTIVE}) or {}", last(state), last(selector))
        }
        // Each change starts another series, so take the one that was written last.
        Speed::InLabels => {
            let written = format!("timestamp({INFO}{})", window.end());
            format!("topk by ({own}) (1, max by ({own}, {SPEED_LABELS}) ({written}))")
        }
    })
}

fn to_megabits(exporter: &Exporter, series: &mut TimeSeries) {
    let in_labels = rdma_exporter::speed(series).unwrap_or(f64::NAN);
    for (_, Sample(value)) in &mut series.values {
        *value = match exporter.speed {
            Speed::Gauge { factor, .. } => *value * factor,
            Speed::InLabels | Speed::Unknown => in_labels,
        };
    }
    // A driver that does not know the speed says -1.
    series.values.retain(|(_, speed)| speed.0 >= 0.0);
}
