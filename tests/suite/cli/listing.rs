//! Tables and pages abbreviate; JSON and CSV name everything.

use crate::support::hosts::snapshot;
use crate::support::*;

fn csv_rows(text: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect()
}

#[test]
fn every_congested_receiver_is_a_record() {
    let dir = Dir::new();
    let to = |host| writes(200, CE).into_iter().map(move |frame| Frame { dst: v4(host), ..frame });
    let file = dir.write("in.pcap", pcap((10..40).flat_map(to).map(|frame| frame.build())));
    let records = Records::of(&format!("read {file}"));
    let id = records.faults()[0];
    let findings = records.all(json!({"id": id}));
    assert_eq!(findings.len(), 30);
    for finding in findings {
        let subjects = finding["subjects"].as_array().unwrap();
        assert!(subjects.iter().any(|subject| subject["dest_qp"].is_u64()));
    }
    let heading = format!(" {id}  ");
    assert_eq!(rocemark(&format!("read {file} --format csv")).err.matches(&heading).count(), 30);

    let table = rocemark(&format!("read {file} --html {}", dir.path("page"))).out;
    assert_eq!(table.matches(&heading).count(), 10);
    let page = dir.read("page");
    assert_eq!(page.matches(&format!("</span> {id}: ")).count(), 10);
    assert!(page.contains("20 more like this"));
}

#[test]
fn every_bad_node_and_damaged_file_is_named() {
    let dir = Dir::new();
    let names: Vec<String> = (0..12).map(|node| format!("a, \"b\" {node}")).collect();
    for (node, name) in names.iter().enumerate() {
        let mut host = snapshot(name, 1);
        host["ports"][0]["default_roce_tos"] = json!(0);
        dir.write(&format!("{node}.json"), host.to_string());
    }
    for file in 0..30 {
        dir.write(&format!("cut{file}"), "{");
    }
    let check =
        |format| rocemark(&format!("check fleet {} --format {format}", dir.path(""))).exits(2);

    let names: Vec<Value> = names.iter().map(|name| json!({"node": name})).collect();
    let records = check("json").records();
    assert_eq!(records.one(json!({"id": "default-tos"}))["subjects"], json!(names));
    assert_eq!(records.all(json!({"id": "damaged-snapshot"})).len(), 30);

    let csv = check("csv").out;
    assert!(
        csv.lines().next().unwrap().ends_with(",wanted,subjects,start,end,evidence,folded_into")
    );
    let rows = csv_rows(&csv);
    assert_eq!(rows.len(), 31);
    let row = rows.iter().find(|row| &row[1] == "default-tos").unwrap();
    assert_eq!(serde_json::from_str::<Vec<Value>>(&row[10]).unwrap(), names);

    let table = check("table").out;
    assert_eq!(table.matches("damaged-snapshot").count(), 10);
    assert!(table.contains("31 fail"), "{table}");
}

#[test]
fn every_port_of_a_switch_is_named() {
    let ports: Vec<String> = (0..12).map(|port| format!("Ethernet{port}")).collect();
    let rendered = rocemark(&format!("render sonic --port {}", ports.join(" --port "))).ok().out;
    let dir = Dir::new();
    let records = Records::of(&format!("check switch {}", dir.write("switch.json", rendered)));
    let ports: Vec<Value> = ports.iter().map(|name| json!({"name": name})).collect();
    assert_eq!(records.one(json!({"id": "switch-pfc"}))["subjects"], json!(ports));
}
