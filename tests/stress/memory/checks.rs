//! Files that multiply or add up: each is judged whole or refused, within 512 MiB.

use std::io::Write;

use base64::Engine;

use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

const MIB: usize = 1 << 20;

/// The limit on processor time only ends a runaway.
fn capped_as(format: &str, command: &str) -> Ran {
    Ran::of(tool("bash -c").arg(format!("ulimit -v 524288 -t 300; {command} --format {format}")))
}

fn capped(command: &str) -> Ran {
    capped_as("json", command)
}

#[track_caller]
fn assert_says(table: &Ran, words: &str) {
    let unwrapped = table.out.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(unwrapped.contains(words), "{words}: {unwrapped}");
}

fn check(kind: &str, content: impl AsRef<[u8]>) -> Ran {
    let dir = Dir::new();
    capped(&format!("rocemark check {kind} {}", dir.write("input", content)))
}

fn check_files(kind: &str, count: usize, content: impl Fn(usize) -> String) -> Ran {
    check_files_as("json", kind, count, content)
}

fn check_files_as(
    format: &str,
    kind: &str,
    count: usize,
    content: impl Fn(usize) -> String,
) -> Ran {
    let dir = Dir::new();
    for number in 0..count {
        dir.write(&format!("input{number}"), content(number));
    }
    capped_as(format, &format!("rocemark check {kind} {}", dir.path("")))
}

/// `count` items with commas between them.
fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

fn repeated(count: usize, item: &str) -> String {
    vec![item; count].join(",")
}

fn ports(count: usize) -> String {
    list(count, |port| format!("E{port}"))
}

#[test]
fn a_switch_with_much_else_in_its_file_is_judged() {
    let sound = rocemark("render sonic --port Ethernet0").ok().out;
    let padding = repeated(31 * MIB / 8, r#"{"a":1}"#);
    let padded = sound.replacen('{', &format!(r#"{{"ACL_RULE":[{padding}],"#), 1);
    assert_eq!(check("switch", &padded).ok().out, check("switch", &sound).ok().out);
    check("switch", format!(r#"{{"wrapper":{padded}}}"#)).ok();
}

#[test]
fn a_switch_at_its_limits_is_judged() {
    let queues = json!({"QUEUE": {ports(65_536) + "|0-7": {"scheduler": "s".repeat(1000)}}});
    let records = check("switch", queues.to_string()).exits(1).records();
    records.assert_finding("switch-class", "fail", &["and 65533 more"]);
    let subjects = &records.one(json!({"id": "switch-class"}))["subjects"];
    assert_eq!(subjects.as_array().unwrap().len(), 65_536);
    let rows = list(500_000, |row| format!(r#""{row:040}":{{"{row}":1}}"#));
    check("switch", format!(r#"{{"SCHEDULER":{{{rows}}}}}"#)).exits(1);
}

#[test]
fn a_switch_that_multiplies_past_its_limits_is_refused() {
    let long = "x".repeat(100_000);
    let own_maps = list(9000, |port| format!(r#""E{port}":{{"dscp_to_tc_map":"{port:01000}"}}"#));
    let long_ports = list(200, |port| format!("{port:01000}"));
    for (content, limit) in [
        (json!({"QUEUE": {ports(400) + "|0-15": {"scheduler": long}}}).to_string(), "1024 bytes"),
        (json!({"QUEUE": {long + "|0-15": {}}}).to_string(), "1024 bytes"),
        (
            json!({"QUEUE": {"E0|".to_owned() + &repeated(1000, "0-15"): {}}}).to_string(),
            "1024 bytes",
        ),
        (json!({"QUEUE": {long_ports + "|0-255": {}}}).to_string(), "32 MiB"),
        (json!({"PORT_QOS_MAP": {ports(65_537): {}}}).to_string(), "65536 ports"),
        (format!(r#"{{"PORT_QOS_MAP":{{{own_maps}}}}}"#), "--port"),
        (format!(r#"{{"QUEUE":{{{}}}}}"#, repeated(31 * MIB / 6, r#""":{}"#)), "1048576 members"),
    ] {
        check("switch", content).refused(&["input", "limit", limit]);
    }
}

#[test]
fn the_long_names_of_a_switchs_many_ports_fit() {
    let mut switch: Value =
        serde_json::from_str(&rocemark("render sonic --port Ethernet0").ok().out).unwrap();
    let settings = switch["PORT_QOS_MAP"]["Ethernet0"].take();
    let row = |port: usize| (format!("{port:0900}"), settings.clone());
    switch["PORT_QOS_MAP"] = (0..29_000).map(row).collect();
    let dir = Dir::new();
    let (input, out) = (dir.write("input", switch.to_string()), dir.path("out"));
    capped(&format!("rocemark check switch {input} > {out}")).exits(1);
    assert!(dir.read("out").contains(&format!("{:0900}", 28_999)));
}

#[test]
fn the_end_of_a_long_list_still_counts() {
    let mut switch: Value =
        serde_json::from_str(&rocemark("render sonic --port Ethernet0").ok().out).unwrap();
    switch["PORT_QOS_MAP"]["Ethernet0"]["pfc_enable"] = json!(repeated(20, "4") + ",3");
    check("switch", switch.to_string()).ok();

    let script = "mlnx_qos -i ens1 --pfc 0,0,0,1,0,0,0,0,1\ncma_roce_tos -t 106";
    check("manifest", config("a", &[gzip(script)])).exits(1).records().assert_finding(
        "pfc-bitmap",
        "fail",
        &["9 entries"],
    );
}

#[test]
fn text_that_grows_when_it_is_decoded_fits() {
    // This byte is no UTF-8, and the character that replaces it takes three.
    for (kind, size) in [("switch", 32 * MIB), ("host", 16 * MIB)] {
        let text = [b"\r\n\r{\"version\":\"".to_vec(), vec![0x80; size - 32], b"\"}".to_vec()];
        let ran = check(kind, text.concat());
        assert!(ran.err.len() < 1000, "{kind}");
        ran.refused(&["input"]);
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A MachineConfig that writes these files.
fn config(name: &str, files: &[Vec<u8>]) -> String {
    let file = |(number, bytes)| {
        let data = base64::engine::general_purpose::STANDARD.encode(bytes);
        json!({
            "path": format!("/etc/{name}/{number}"),
            "contents": {"compression": "gzip", "source": format!("data:;base64,{data}")},
        })
    };
    let files: Vec<Value> = files.iter().enumerate().map(file).collect();
    json!({
        "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {"machineconfiguration.openshift.io/role": "worker"}},
        "spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": files}}},
    })
    .to_string()
}

/// A script of `size` bytes whose last line is wrong.
fn padded_script(size: usize) -> Vec<u8> {
    let fault = "\ncma_roce_tos -t 26\n";
    gzip(&("#".repeat(size - fault.len()) + fault))
}

#[test]
fn a_file_in_a_manifest_is_searched_to_its_end_or_not_passed() {
    let at_the_limit = padded_script(4 * MIB);
    let judged = check("manifest", config("a", std::slice::from_ref(&at_the_limit)));
    judged.exits(1).records().assert_finding("wrong-tos", "fail", &["ToS 26"]);

    check("manifest", config("a", &[padded_script(4 * MIB + 1)])).refused(&["/etc/a/0", "4 MiB"]);

    let cut = at_the_limit[..at_the_limit.len() / 2].to_vec();
    let records = check("manifest", config("a", &[cut])).records();
    records.assert_finding("data-url", "unknown", &["not searched"]);
    assert_eq!(records.0.len(), 1);
}

#[test]
fn many_packed_files_in_a_manifest_fit() {
    let script = padded_script(4 * MIB);
    let records = check("manifest", config("a", &vec![script.clone(); 40])).exits(1).records();
    assert_eq!(records.all(json!({"id": "wrong-tos", "status": "fail"})).len(), 40);
    check("manifest", config("a", &vec![script; 65])).refused(&["256 MiB", "fewer"]);
}

#[test]
fn a_script_of_nothing_but_faults_fits() {
    let script = gzip(&"mlnx_qos --ecn\n".repeat(200_000));
    let manifest = config(&"n".repeat(2000), &[script]);
    let table = check_files_as("table", "manifest", 1, |_| manifest.clone()).exits(1);
    assert_says(&table, "199990 more");
    check("manifest", manifest).refused(&["out of memory", "--format table"]);

    let script = format!("t={}\n{}", "x".repeat(MIB), "cma_roce_tos -t $t\n".repeat(1000));
    let records = check("manifest", config("a", &[gzip(&script)])).records();
    records.assert_finding("wrong-tos", "unknown", &["out of sight"]);
}

#[test]
fn aliases_are_read_but_may_not_multiply() {
    let shared = format!("x: &x [{}]\ny: [{}]\n", repeated(20, "a"), repeated(20, "*x"));
    check("manifest", format!("kind: MachineConfigPool\n{shared}")).ok();

    let levels: String = (1..6)
        .map(|level| {
            format!("a{level}: &a{level} [{}]\n", repeated(9, &format!("*a{}", level - 1)))
        })
        .collect();
    let long_text = format!("a: &a {}\nb: [{}]\n", "x".repeat(MIB), repeated(60, "*a"));
    for kind in ["MachineConfigPool", "ConfigMap"] {
        let values = format!("kind: {kind}\na0: &a0 x\n{levels}---\n");
        check("manifest", values.repeat(100)).refused(&["input", "repeats too much"]);
        check("manifest", format!("kind: {kind}\n{long_text}")).refused(&["repeats too much"]);
    }
}

#[test]
fn manifests_may_not_add_up_without_end() {
    let values =
        format!("kind: MachineConfigPool\nx: [{}]", repeated(24_000, "[[[[[[[[[1]]]]]]]]]"));
    check_files("manifest", 12, |_| values.clone()).refused(&["out of memory", "fewer"]);
    let text =
        format!("kind: MachineConfigPool\na: &a {}\nb: [{}]", "x".repeat(MIB), repeated(12, "*a"));
    check_files("manifest", 50, |_| text.clone()).refused(&["out of memory", "fewer"]);
    check("manifest", format!("[{}]", repeated(2 * MIB - 2, "1"))).refused(&["input", "too large"]);
    check("manifest", "kind: MachineConfig\n---\n".repeat(8193)).refused(&["8192", "fewer"]);
    check("manifest", config(&"n".repeat(5000), &[])).refused(&["4096 bytes"]);

    let unit = json!({"name": "u".repeat(4000), "dropins": vec![json!({"contents": ""}); 70_000]});
    let config =
        json!({"kind": "MachineConfig", "spec": {"config": {"systemd": {"units": [unit]}}}});
    check("manifest", config.to_string()).refused(&["out of memory"]);
}

#[test]
fn check_limits_its_own_memory() {
    let dir = Dir::new();
    let text =
        format!("kind: MachineConfigPool\na: &a {}\nb: [{}]", "x".repeat(MIB), repeated(12, "*a"));
    let file = dir.write("input", text);
    rocemark(&format!("check manifest {}", [file.as_str(); 50].join(" ")))
        .refused(&["limit of 480 MiB", "fewer"]);
}

fn with_ports(ports: &str) -> String {
    format!(r#"{{"version":1,"ports":[{ports}]}}"#)
}

#[test]
fn a_snapshot_at_its_limits_is_judged() {
    check("host", snapshot("node", 3000).to_string()).ok();

    let links = |port| list(60, |link| format!(r#"{{"name":"{port:0200}{link}"}}"#));
    let bond =
        |port| format!(r#"{{"device":"{port:0250}","is_bond":true,"links":[{}]}}"#, links(port));
    let dir = Dir::new();
    let file = dir.write("input", with_ports(&list(90, bond)));
    capped(&format!("rocemark check host {file}")).ok();
    capped(&format!("rocemark check fleet {file}")).ok();

    let rules = format!(r#"{{"forced_class":{{"rules":[{}]}}}}"#, repeated(1000, r#""r""#));
    check("host", with_ports(&repeated(60, &rules))).exits(1);
    check("host", with_ports(&repeated(4000, &rules))).refused(&["65536 settings"]);
}

#[test]
fn a_snapshot_that_multiplies_past_its_limits_is_refused() {
    let links = repeated(64, "{}");
    let vlans = repeated(100_000, r#"{"name":"v","egress":[]}"#);
    let advertised = repeated(MIB, "[5,26,0]");
    for (ports, limit) in [
        (repeated(5 * MIB, "{}"), "limit of 4096"),
        (format!(r#"{{"links":[{}]}}"#, repeated(5 * MIB, "[]")), "limit of 64"),
        (
            format!(r#"{{"forced_class":{{"rules":[{}]}}}}"#, repeated(5 * MIB, "\"\"")),
            "limit of 1024",
        ),
        (repeated(4096, &format!(r#"{{"links":[{links}]}}"#)), "65536 settings"),
        (format!(r#"{{"links":[{links}],"vlans":[{vlans}]}}"#), "65536 settings"),
        (
            format!(r#"{{"links":[{{"dcb":{{"peer_applications":[{advertised}]}}}}]}}"#),
            "65536 settings",
        ),
        (json!({"device": "d".repeat(15 * MIB), "is_bond": true}).to_string(), "256 bytes"),
    ] {
        let snapshot = with_ports(&ports);
        check("host", &snapshot).refused(&["input", limit]);
        let records = check("fleet", &snapshot).exits(2).records();
        records.assert_finding("damaged-snapshot", "fail", &["input", limit]);
    }
}

/// A node whose 3,000 ports each have this value as their rate and firmware.
fn wide_node(host: usize, time: usize, value: impl Fn(usize) -> String) -> String {
    let port = |rail| {
        let value = value(rail);
        format!(r#"{{"device":"d{rail}","function":"vf","rate":"{value}","firmware":"{value}"}}"#)
    };
    format!(r#"{{"version":1,"host":"n{host}","time":{time},"ports":[{}]}}"#, list(3000, port))
}

#[test]
fn a_fleet_in_which_everything_differs_is_judged_or_refused() {
    let node = |host| wide_node(host, 0, |rail| format!("{host}-{rail}"));
    assert_says(&check_files_as("table", "fleet", 70, node).ok(), "413990 more like");
    check_files("fleet", 70, node).refused(&["out of memory", "--format table"]);

    check_files("fleet", 200, node).refused(&["out of memory", "fewer"]);

    let history = |time| wide_node(0, time, |rail| format!("{time}-{rail}"));
    assert_says(
        &check_files_as("table", "fleet", 40, history).ok(),
        "snapshots of one name (233990 more like",
    );
    check_files("fleet", 80, history).refused(&["out of memory", "fewer"]);
}

#[test]
fn a_large_fleet_whose_devices_were_all_renamed_is_judged() {
    let mut node = snapshot("HOST", 8);
    for port in node["ports"].as_array_mut().unwrap() {
        port["counters"] = json!({});
        port["rate"] = json!("400 Gb/sec (4X NDR)");
    }
    let node = node.to_string();
    let file = |number: usize| {
        let named = node.replace("HOST", &format!("node{}", number / 2));
        named.replace("mlx5_", &format!("rocex{number:012x}_"))
    };
    let records = check_files("fleet", 10_000, file).ok().records();
    assert_eq!(records.all(json!({"id": "changed", "status": "warn"})).len(), 2);
    for changed in records.all(json!({"id": "changed"})) {
        assert_eq!(changed["subjects"].as_array().unwrap().len(), 5000);
    }
}

#[test]
fn damaged_snapshots_do_not_add_up() {
    let dir = Dir::new();
    let file = dir.write("input", json!({"version": "x".repeat(8 * MIB)}).to_string());
    let ran = capped(&format!("rocemark check fleet {}", [file.as_str(); 70].join(" "))).exits(2);
    assert!(ran.out.lines().all(|line| line.len() < 1000));
    let records = ran.records();
    records.assert_finding("damaged-snapshot", "fail", &["invalid type"]);
    assert_eq!(records.0.len(), 70);
}

#[test]
fn a_jobs_settings_are_read_to_their_end_or_refused() {
    let tree = Tree::new("ens1");
    let job =
        |options: &str| capped(&format!("rocemark check job --root {} {options}", tree.root()));

    tree.0.write("etc/nccl.conf", "#\n".repeat(MIB / 2 - 10) + "NCCL_IB_TC=106");
    job("").records().assert_finding("nccl-class", "pass", &["/etc/nccl.conf"]);
    tree.0.write("etc/nccl.conf", "#\n".repeat(MIB / 2) + "NCCL_IB_TC=106");
    job("").refused(&["/etc/nccl.conf", "limit of 1024 KiB"]);
    tree.0.write("etc/nccl.conf", format!("NCCL_IB_HCA={}", "x".repeat(5000)));
    job("").refused(&["/etc/nccl.conf", "4096 bytes"]);
    tree.0.write("etc/nccl.conf", "NCCL_IB_TC=106\n".repeat(60_000));
    let long_path = format!("{}etc/nccl.conf", "/".repeat(3500));
    tree.0.write("proc/7/environ", format!("NCCL_CONF_FILE=/.{long_path}\0"));
    job("--pid 7").records().assert_finding("nccl-class", "pass", &["beats 106"]);

    tree.0.write("proc/7/environ", format!("A={}\0NCCL_IB_TC=0\0", "x".repeat(2 * MIB)));
    job("--pid 7").records().assert_finding("nccl-class", "fail", &["the environment"]);
    tree.0.write("proc/7/environ", list(600_000, |name| format!("{name}=1\0")));
    job("--pid 7").refused(&["131072 variables"]);
    tree.0.write("proc/7/environ", "x".repeat(7 * MIB));
    job("--pid 7").refused(&["limit of 6144 KiB"]);
}

#[test]
fn a_sysctl_file_that_is_too_large_is_no_pass() {
    let tree = Tree::new("ens1");
    let padding = "#\n".repeat(MIB);
    tree.0.write("etc/sysctl.conf", format!("net.ipv4.tcp_ecn=1\n{padding}net.ipv4.tcp_ecn=0\n"));
    let records = capped(&format!("rocemark check host --root {}", tree.root())).records();
    records.assert_finding("sysctl-persistence", "unknown", &["cannot be read"]);
}

#[test]
fn a_policy_of_any_shape_fits() {
    let dir = Dir::new();
    let with =
        |policy: String| capped(&format!("rocemark tos 1 --policy {}", dir.write("input", policy)));
    with(format!("[host]\nexclude = [{}]", repeated(30_000, "'a'"))).ok();
    with(format!("a = [{}]", repeated(20_000, "{a=1}"))).refused(&["input:1", "unknown key"]);
    with(format!("{}a = 1", "a.".repeat(60_000))).refused(&["input:1"]);
    let lists = ["port", "src_port", "dst_port", "vlan"]
        .map(|key| format!("{key} = [{}]\n", repeated(15_000, "1")));
    with(format!("[[rule]]\ndscp = 1\n{}", lists.concat())).refused(&["more than 256 rules"]);
}
