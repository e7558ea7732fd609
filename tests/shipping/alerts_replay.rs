//! The shipped alerts on the hosts of simulated busy clusters, with a scrape at every reading.

use std::collections::BTreeMap;
use std::time::Duration;

use roce_model::Meter;

use crate::monitoring::{file, port_records};
use crate::support::busy::{BusyHosts, PortReading, SECONDS_TO_PAGE};
use crate::support::*;

struct Scenario {
    name: String,
    /// The time of the first reading, which is promtool's second 0.
    start: f64,
    /// Each series' values, by their second.
    series: BTreeMap<String, BTreeMap<usize, String>>,
}

impl Scenario {
    fn named(name: &str) -> Self {
        Self::of(&BusyHosts::named(name))
    }

    fn of(cluster: &BusyHosts) -> Self {
        let firsts = cluster.hosts.values().map(|readings| readings[0].time);
        let start = firsts.fold(f64::MAX, f64::min).floor();
        let mut series: BTreeMap<String, BTreeMap<usize, String>> = BTreeMap::new();
        for (host, readings) in &cluster.hosts {
            for reading in readings {
                let second = (reading.time - start).round() as usize;
                for line in scrape(&reading.ports).lines().filter(|line| !line.starts_with('#')) {
                    let (name, value) = line.rsplit_once(' ').unwrap();
                    let name = name.replacen('{', &format!("{{instance=\"{host}\","), 1);
                    series.entry(name).or_default().insert(second, value.into());
                }
            }
        }
        Self { name: cluster.name.clone(), start, series }
    }

    /// Queries that have a result if the first of these alerts is early, late or missing. The result
    /// is the seconds from `fault_start` to that alert.
    fn unless_paged(&self, labels: &str, fault_start: f64) -> [String; 2] {
        let since = fault_start - self.start;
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

/// What the agent serves for ports with these counters.
fn scrape(ports: &[PortReading]) -> String {
    let meter = |port: &PortReading| {
        let mut meter = Meter::default();
        meter.read_nic(port.port().into(), port.raw(), Duration::ZERO);
        meter
    };
    let meters = Vec::from_iter(ports.iter().map(meter));
    rocemark::output::metrics::of_ports(&Vec::from_iter(&meters))
}

/// The second at which each alert with these labels first fired.
fn first_fired(labels: &str) -> String {
    format!("min_over_time(timestamp(ALERTS{{alertstate=\"firing\",{labels}}})[1h:30s])")
}

#[test]
fn a_healthy_cluster_is_quiet_even_with_twice_its_marks_and_pauses() {
    need!("promtool");
    let healthy = BusyHosts::healthy();
    assert!(healthy.len() >= 4);
    for cluster in healthy {
        Scenario::of(&cluster).assert_no_result([first_fired("")]);
        Scenario::of(&cluster.with_twice_the_marks_and_pauses())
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
    for cluster in BusyHosts::faulty() {
        for (cause, host) in cluster.faults_at_hosts() {
            let alert = match cause {
                "slow-receiver" => "RocemarkPauseStorm",
                "slow-link" => "RocemarkSlowLink",
                "lossy-link" | "mismarked" => "RocemarkLoss",
                "incast" => "RocemarkCongestion",
                other => panic!("{}: no alert is expected for {other}", cluster.name),
            };
            let (scenario, start) = (Scenario::of(&cluster), cluster.fault_start(0));
            let there = format!("alertname=\"{alert}\",instance=\"{host}\"");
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
        let cluster = BusyHosts::named(name);
        let (scenario, start) = (Scenario::of(&cluster), cluster.fault_start(span));
        scenario.assert_no_result(scenario.unless_paged(&format!("alertname=\"{alert}\""), start));
    }
}
