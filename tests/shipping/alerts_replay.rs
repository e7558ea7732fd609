//! The shipped alerts on the hosts of simulated busy clusters, with a scrape at every reading.

use std::collections::BTreeMap;
use std::path::Path;

use roce_model::flows::SourceKind;
use roce_model::host::Port;
use roce_model::{Meter, Metric, MetricColumn, Values};

use crate::monitoring::{file, port_records};
use crate::support::*;

const PRIORITY: u8 = 3;
const SECONDS_TO_PAGE: f64 = 120.0;
const MARKS_AND_PAUSES: [Metric; 7] = [
    Metric::CeReceived,
    Metric::CnpSent,
    Metric::CnpHandled,
    Metric::RxPause,
    Metric::TxPause,
    Metric::RxPauseUs,
    Metric::TxPauseUs,
];

struct Scenario {
    name: String,
    truth: Value,
    /// The time of the first reading, which is promtool's second 0.
    start: f64,
    /// Each series' values, by their second.
    series: BTreeMap<String, BTreeMap<usize, String>>,
}

impl Scenario {
    fn all() -> impl Iterator<Item = Self> {
        let folders = files_in(&project("tests/data/busy")).into_iter();
        let folders = folders.filter(|folder| Path::new(folder).is_dir());
        folders.map(|folder| Self::named(folder.rsplit('/').next().unwrap()))
    }

    fn named(name: &str) -> Self {
        Self::with_marks_and_pauses_times(1, name)
    }

    fn with_marks_and_pauses_times(factor: u64, name: &str) -> Self {
        let folder = project("tests/data/busy").join(name);
        let truth = std::fs::read(folder.join("truth.json")).unwrap();
        let table = decompressed(&folder.join("counters.csv.zst"));
        let rows = csv::Reader::from_reader(&table[..]).into_deserialize::<Row>();
        let of_hosts: Vec<Row> =
            rows.map(Result::unwrap).filter(|row| !row["ce_received"].is_empty()).collect();
        let time = |row: &Row| row["time"].parse::<f64>().unwrap();
        let start = of_hosts.iter().map(time).fold(f64::MAX, f64::min).floor();
        let mut series: BTreeMap<String, BTreeMap<usize, String>> = BTreeMap::new();
        for row in &of_hosts {
            let second = (time(row) - start).round() as usize;
            for line in scrape(row, factor).lines().filter(|line| !line.starts_with('#')) {
                let (name, value) = line.rsplit_once(' ').unwrap();
                let name = name.replacen('{', &format!("{{instance=\"{}\",", row["node"]), 1);
                series.entry(name).or_default().insert(second, value.into());
            }
        }
        Self { name: name.into(), truth: serde_json::from_slice(&truth).unwrap(), start, series }
    }

    fn causes(&self) -> &[Value] {
        self.truth["causes"].as_array().unwrap()
    }

    /// Queries that have a result if the first of these alerts is early, late or missing. The result
    /// is the seconds from `fault_start` to that alert.
    fn unless_paged(&self, labels: &str, fault_start: &Value) -> [String; 2] {
        let since = fault_start.as_f64().unwrap() - self.start;
        let delay = format!("min({}) - ({since})", first_fired(labels));
        [format!("{delay} < 0 or {delay} > {SECONDS_TO_PAGE}"), format!("absent({delay})")]
    }

    /// Evaluates the rules from the first reading to a minute after the last, and then the queries.
    fn assert_no_result(&self, queries: impl IntoIterator<Item = String>) {
        let seconds = self.series.values().flat_map(BTreeMap::keys).max().unwrap() + 60;
        let input = |(series, values): (&String, &BTreeMap<usize, String>)| {
            let at = |second| values.get(&second).map_or("_", String::as_str);
            json!({"series": series, "values": Vec::from_iter((0..seconds).map(at)).join(" ")})
        };
        let query = |expr| json!({"expr": expr, "eval_time": format!("{seconds}s")});
        let test = json!({
            "interval": "1s",
            "input_series": Value::from_iter(self.series.iter().map(input)),
            "promql_expr_test": Value::from_iter(queries.into_iter().map(query)),
        });
        let tests = json!({
            "rule_files": [file("rules.yaml")], "evaluation_interval": "30s", "tests": [test],
        });
        let dir = Dir::new();
        sh(&format!("promtool test rules {}", dir.write(&self.name, tests.to_string())));
    }
}

type Row = BTreeMap<String, String>;

/// What the agent serves for a port with these counters.
fn scrape(row: &Row, factor: u64) -> String {
    let rate = Some(format!("{} Gb/sec", row["speed_gbps"]));
    let state = Some(Port::ACTIVE.into());
    let port = Port { device: row["port"].clone(), port: 1, state, rate, ..Port::default() };
    let counter = |(column, cell): (&String, &String)| {
        let metric = MetricColumn::named(column)?.metric;
        let factor = if MARKS_AND_PAUSES.contains(&metric) { factor } else { 1 };
        Some((metric.for_priority(PRIORITY), factor * cell.parse::<u64>().ok()?))
    };
    let mut meter = Meter::new(SourceKind::Nic, Some(row["node"].clone()), port.into());
    meter.totals = Values::from_iter(row.iter().filter_map(counter));
    rocemark::output::metrics::of_ports(&[&meter])
}

/// The second at which each alert with these labels first fired.
fn first_fired(labels: &str) -> String {
    format!("min_over_time(timestamp(ALERTS{{alertstate=\"firing\",{labels}}})[1h:30s])")
}

#[test]
fn a_healthy_cluster_is_quiet_even_with_twice_its_marks_and_pauses() {
    need!("promtool");
    let healthy = Vec::from_iter(Scenario::all().filter(|scenario| scenario.causes().is_empty()));
    assert!(healthy.len() >= 4);
    for scenario in healthy {
        scenario.assert_no_result([first_fired("")]);
        Scenario::with_marks_and_pauses_times(2, &scenario.name)
            .assert_no_result([first_fired("")]);
    }
}

#[test]
fn every_record_has_data_from_a_healthy_cluster() {
    need!("promtool");
    let missing = |record: String| format!("absent_over_time({record}[1h])");
    let (of_frames, others): (Vec<_>, Vec<_>) =
        port_records().into_iter().partition(|record| record.contains("_pause_frames"));
    Scenario::named("healthy-two-readings").assert_no_result(of_frames.into_iter().map(missing));
    Scenario::named("healthy-rail-moe").assert_no_result(others.into_iter().map(missing));
}

#[test]
fn a_fault_that_hosts_can_place_pages_there_within_two_minutes() {
    need!("promtool");
    let mut faults = 0;
    for scenario in Scenario::all() {
        for cause in scenario.causes().iter().filter(|cause| cause["hosts_can_place"] == true) {
            let (alert, host) = match cause["id"].as_str().unwrap() {
                "slow-receiver" => ("RocemarkPauseStorm", &cause["node"]),
                "slow-link" => ("RocemarkSlowLink", &cause["node"]),
                "lossy-link" | "mismarked" => ("RocemarkLoss", &cause["node"]),
                "incast" => ("RocemarkCongestion", &cause["peer"]),
                other => panic!("{}: no alert is expected for {other}", scenario.name),
            };
            let start = &scenario.truth["fault_start"];
            let there = format!("alertname=\"{alert}\",instance={host}");
            let paged =
                [&there, "severity=\"critical\""].map(|it| scenario.unless_paged(it, start));
            scenario.assert_no_result(paged.concat());
            faults += 1;
        }
    }
    assert!(faults >= 6);
}

#[test]
fn a_fault_between_switches_pages_at_the_hosts_that_it_harms() {
    need!("promtool");
    for (name, span, alert) in
        [("ecn-too-late", 0, "RocemarkPauseStorm"), ("two-faults", 1, "RocemarkLoss")]
    {
        let scenario = Scenario::named(name);
        let start = &scenario.truth["fault_spans"][span][0];
        scenario.assert_no_result(scenario.unless_paged(&format!("alertname=\"{alert}\""), start));
    }
}
