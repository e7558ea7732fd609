//! A fleet's counters and links from Prometheus: those of our agents, of node_exporter and
//! rdma_exporter, and of the site's switches.
//!
//! A roll call finds each exporter's ports. They are joined by their names, and then each of a
//! port's counters is taken from the first exporter that has it at that time.

mod absences;
mod access;
mod client;
mod exporters;
mod fleet;
mod growth;
mod host_names;
mod netdevs;
mod only;
mod points;
mod roll_call;
mod route;
mod scrapes;
mod series;
mod speeds;
mod steps;
mod switch_names;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use roce_model::policy::Policy;
use roce_model::timeline::Builder;
use roce_model::{Gap, Span};

pub use self::access::Access;
pub use self::client::Client;
use self::client::QueryResult;
use self::exporters::{Exporter, node_exporter, rdma_exporter};
use self::points::{Points, Window};
use self::roll_call::Roll;
use self::series::TimeSeries;

/// A rate takes two samples, and Prometheus scrapes every minute by default.
const USUAL_STEP: f64 = 120.0;
const MOST_POINTS: usize = 720;
/// Of ports times points.
const MOST_STEPS: usize = 1 << 20;

/// `step` is in seconds.
pub fn read(
    client: &Client,
    span: Span,
    step: Option<f64>,
    policy: &Policy,
    builder: &mut Builder,
) -> Result<()> {
    let end = span.end.ceil();
    let span = Span { start: end - span.seconds().round().max(1.0), end };
    let mut session = Session { client, span, warnings: BTreeSet::new() };
    let rolls = call_the_roll(&mut session, policy)?;
    let ports = fleet::join(&mut session, &rolls, builder)?;
    let hint = session.warnings.first().map_or(
        "is the time right, and is node_exporter, rdma_exporter or `rocemark run --listen` scraped?",
        String::as_str,
    );
    ensure!(
        !ports.is_empty(),
        "Prometheus has no port of a host or a switch for that time: {hint}"
    );
    let most = (MOST_STEPS / ports.len()).clamp(1, MOST_POINTS);
    let points = Points::within(span, step.unwrap_or(USUAL_STEP), most);
    steps::read(&mut session, &rolls, &ports, points, policy.roce.priority, builder)?;
    builder.gaps.extend(session.warnings.iter().take(3).map(|warning| Gap::PartialAnswer {
        why: warning[..warning.floor_char_boundary(200)].into(),
    }));
    Ok(())
}

/// Those of the exporters that have ports, the most trusted first.
fn call_the_roll(session: &mut Session<'_>, policy: &Policy) -> Result<Vec<Roll>> {
    let priority = policy.roce.priority;
    let mut rolls = vec![Roll::call(session, Exporter::agents(priority))?];
    let [infiniband, ethtool] = node_exporter::PREFIXES;
    let prefixes = [rdma_exporter::PREFIX, infiniband, ethtool];
    let names = session.client.names(&prefixes, session.span).unwrap_or_else(|error| {
        log::warn!(
            "node_exporter and rdma_exporter are left out, for lack of their names: {error:#}"
        );
        Vec::new()
    });
    let known = [rdma_exporter::exporter, node_exporter::infiniband, node_exporter::ethtool];
    for (prefix, exporter) in prefixes.into_iter().zip(known) {
        if names.iter().any(|name| name.starts_with(prefix)) {
            rolls.push(Roll::call(session, exporter(&names, priority))?);
        }
    }
    for metrics in &policy.switch_metrics {
        rolls.push(Roll::call(session, Exporter::switches(metrics))?);
    }
    rolls.retain(|roll| !roll.ports.is_empty());
    Ok(rolls)
}

/// Asks about one span of time, and keeps the server's warnings.
struct Session<'a> {
    client: &'a Client,
    span: Span,
    warnings: BTreeSet<String>,
}

impl Session<'_> {
    fn window(&self) -> Window {
        Window::of(self.span.seconds())
    }

    fn at_the_end(&mut self, query: &str) -> Result<Vec<TimeSeries>> {
        let answer = self.client.instant(query, self.span.end)?;
        self.warnings.extend(answer.warnings);
        Ok(answer.series)
    }

    fn all_at_the_end(&mut self, queries: &[String]) -> Result<Vec<Vec<TimeSeries>>> {
        let answers = client::at_once(queries, |query| self.client.instant(query, self.span.end))?;
        let keep_warnings = |answer: QueryResult| {
            self.warnings.extend(answer.warnings);
            answer.series
        };
        Ok(answers.into_iter().map(keep_warnings).collect())
    }

    /// The latest value of each series, with only these labels.
    fn latest(&mut self, selector: &str, labels: &str) -> Result<Vec<TimeSeries>> {
        self.at_the_end(&self.query_of_latest(selector, labels))
    }

    fn query_of_latest(&self, selector: &str, labels: &str) -> String {
        format!("max by ({labels}) (last_over_time({selector}{}))", self.window())
    }
}
