//! The rules and the dashboard, against a real Prometheus.

use crate::support::command::Prometheus;
use crate::support::hosts::Tree;
use crate::support::*;

fn file(name: &str) -> String {
    project(&format!("deploy/monitoring/{name}")).display().to_string()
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
    assert_eq!(alerts.len(), 9);
    for alert in alerts {
        assert!(
            tests.contains(&format!("alertname: {alert}\n"))
                && runbook.contains(&format!("## {alert}\n")),
            "{alert}"
        );
    }
}

/// A node with every counter. Those of the netdev come from ethtool on a real one, so that they can
/// be in a tree at all, they are given as the names of RDMA counters.
fn node(netdev: &str) -> Tree {
    let tree = Tree::new(netdev);
    tree.counters("mlx5_0", &rocemark::host::COUNTERS.map(|(_, names)| (names[0], 5)));
    for (_, names) in rocemark::host::PRIORITY_COUNTERS {
        tree.0.write(
            &format!("sys/class/net/{netdev}/ethtool/{}", names[0].replace('#', "3")),
            "5\n",
        );
    }
    tree
}

#[test]
fn every_query_has_data_from_two_agents() {
    need!(root, "prometheus");
    let lab = Lab::new();
    let trees = [node(TX), node(RX)];
    let agent = |end: &str, tree: &Tree| {
        Running::run(&format!("-i {end} --quiet --listen 0.0.0.0:9479 --root {}", tree.root()))
    };
    let _agents = [agent(TX, &trees[0]), lab.at_receiver(|| agent(RX, &trees[1]))];
    let prometheus = Prometheus::scraping(
        &["10.0.0.100:9479".into(), "10.0.0.200:9479".into()],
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
    let queries: Vec<String> = targets
        .map(|target| {
            target["expr"]
                .as_str()
                .unwrap()
                .replace("$node", "10.0.0.200:9479")
                .replace("$__rate_interval", "1m")
        })
        .collect();
    let rules = std::fs::read_to_string(file("rules.yaml")).unwrap();
    let records = rules.lines().filter_map(|line| line.trim().strip_prefix("- record: "));
    let names = rules
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c))
        .filter(|word| word.starts_with("rocemark_") && *word != "rocemark_findings");
    let frames = rocemark::synth::Scenario::Incast.frames();
    lab.fabric.send(&frames).unwrap();
    prometheus.query("sum(up) == 2");
    for query in queries.iter().map(String::as_str).chain(records).chain(names) {
        // Flows have series only while they are active.
        if query.contains("_flow_") {
            lab.fabric.send(&frames).unwrap();
        }
        assert!(
            !prometheus
                .query(
                    &query.replace("\"}", if query.contains("_flow_") { "\"}[1m]" } else { "\"}" })
                )
                .is_empty()
        );
    }
    assert!(queries.len() > 20);
}
