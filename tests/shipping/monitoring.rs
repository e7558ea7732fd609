//! The rules and the dashboard, against a real Prometheus.

use std::io::{Read, Write};

use roce_model::host::vocabulary::{Holder, first_names};
use roce_model::host::{Netdev, Port};
use roce_model::{Meter, Metric};

use crate::support::command::Prometheus;
use crate::support::hosts::Tree;
use crate::support::timed_nic::TimedNics;
use crate::support::*;

pub fn file(name: &str) -> String {
    project(&format!("deploy/monitoring/{name}")).display().to_string()
}

fn records_in(rules: &str) -> impl Iterator<Item = &str> {
    rules.lines().filter_map(|line| line.trim().strip_prefix("- record: "))
}

/// The records that need minutes of a port's traffic, which only a replay gives them.
pub fn port_records() -> Vec<String> {
    let rules = std::fs::read_to_string(file("rules.yaml")).unwrap();
    records_in(rules.split_once("- name: rocemark-ports").unwrap().1).map(String::from).collect()
}

#[test]
fn each_alert_has_a_test_and_a_runbook() {
    need!("promtool");
    sh(&format!(
        "promtool check rules {}; promtool test rules {}",
        file("rules.yaml"),
        file("rules.test.yaml")
    ));
    let [rules, tests, runbook] = [
        file("rules.yaml"),
        file("rules.test.yaml"),
        project("docs/runbook.md").display().to_string(),
    ]
    .map(|file| std::fs::read_to_string(file).unwrap());
    let alerts: Vec<&str> =
        rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert_eq!(alerts.len(), 15);
    for alert in alerts {
        assert!(
            tests.contains(&format!("alertname: {alert}\n"))
                && runbook.contains(&format!("## {alert}\n")),
            "{alert}"
        );
    }
}

fn names_of(holder: Holder) -> impl Iterator<Item = &'static str> {
    Metric::of_ports().flat_map(move |metric| first_names(holder, metric)).copied()
}

/// Pauses and discards come from ethtool, which no device here answers. This target serves what
/// rocemark makes of a synthetic reading of them.
fn serve_priority_counters() {
    let counters = names_of(Holder::Netdev)
        .map(|name| (format!("ens1/{}", name.replace('#', "3")), 5))
        .collect();
    let mut meter = Meter::default();
    meter.read_nic(
        Port {
            state: Some(Port::ACTIVE.into()),
            rate: Some("400 Gb/sec".into()),
            links: vec![Netdev { name: "ens1".into(), ..Netdev::default() }],
            ..Port::default()
        }
        .into(),
        counters,
        Default::default(),
    );
    let response = format!(
        "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{}",
        rocemark::output::metrics::of_ports(&[&meter])
    );
    let listener = std::net::TcpListener::bind("127.0.0.1:9480").unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(response.as_bytes()));
        }
    });
}

#[test]
fn every_query_has_data_from_several_agents() {
    need!(root, "gcc", "prometheus");
    let lab = Lab::new();
    let trees = [Tree::new(TX), Tree::new(RX)];
    trees.iter().for_each(|tree| {
        tree.counters(
            "mlx5_0",
            &names_of(Holder::Device).map(|name| (name, 5)).collect::<Vec<_>>(),
        );
    });
    let agent = |end: &str, tree: &Tree| {
        let root = tree.root();
        Running::run(&format!(
            "-i {end} --rdma --quiet --listen 0.0.0.0:9479 --root {root} --history {root}history.db"
        ))
    };
    let _agents = [agent(TX, &trees[0]), lab.at_receiver(|| agent(RX, &trees[1]))];
    serve_priority_counters();
    let nics = TimedNics::new(2);
    let probing = "--probe-listen 127.1.0.2 --probe 127.1.0.2 --probe-from 127.1.0.1";
    let prober =
        Running::start(&mut nics.rocemark(&format!("run --quiet --listen 9481 {probing}")));
    prober.wait_for_log("serving", 1);
    let prometheus = Prometheus::scraping(
        &["10.0.0.100:9479", "10.0.0.200:9479", "127.0.0.1:9480", "127.0.0.1:9481"]
            .map(String::from),
        &[file("rules.yaml")],
    );

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(file("dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let queries: Vec<&str> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 20);
    let rules = std::fs::read_to_string(file("rules.yaml")).unwrap();
    let replayed = port_records();
    let records = records_in(&rules).filter(|record| !replayed.iter().any(|other| other == record));
    // A healthy node has no findings.
    let names = rules
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c))
        .filter(|word| word.starts_with("rocemark_") && *word != "rocemark_findings");
    let frames = rocemark::synth::Scenario::Incast.frames();
    lab.fabric.send(&frames).unwrap();
    // Flows have series only while they are active.
    lab::under_load(&frames[0].frame.build(), || {
        assert_eq!(prometheus.query("sum(up) == 4"), [4.0]);
        for query in queries.into_iter().chain(records).chain(names) {
            let of_ethtool = ["_pause_", "_discards_", "_crc_", "_priority_bytes_"];
            let node = if of_ethtool.iter().any(|part| query.contains(part)) {
                "127.0.0.1:9480"
            } else if query.contains("_probe_") {
                "127.0.0.1:9481"
            } else {
                "10.0.0.200:9479"
            };
            assert!(
                !prometheus
                    .query(&query.replace("$node", node).replace("$__rate_interval", "1m"))
                    .is_empty()
            );
        }
    });
}
