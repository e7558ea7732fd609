//! Everything that the last release printed is still printed. See `tests/release/README.md`.

use std::collections::BTreeSet;

use rocemark::synth::Scenario;

use crate::support::command::get;
use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

/// Fields whose wording may improve, or whose value depends on the run.
const FREE_FIELDS: [&str; 9] =
    ["message", "cause", "fix", "note", "reason", "time", "kernel", "hook", "pin_dir"];

/// A record of the release, with what it got wrong put right.
fn corrected(mut record: Value) -> Value {
    // It gave peaks below the mean.
    if let Some(peak) = record["peak_bits_per_second"].as_f64()
        && record["bits_per_second"].as_f64() > Some(peak)
    {
        record["peak_bits_per_second"] = record["bits_per_second"].clone();
    }
    record
}

fn is_recording() -> bool {
    std::env::var_os("ROCEMARK_RECORD").is_some()
}

/// The lines that the release gave under `name`.
fn recorded(name: &str, now: &[String]) -> Vec<String> {
    let path = project(&format!("tests/release/{name}"));
    if is_recording() {
        std::fs::write(&path, now.join("\n") + "\n").unwrap();
    }
    let lines: Vec<String> =
        std::fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    assert!(!lines.is_empty());
    lines
}

/// Whether `now` has all that `then` had.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().all(|(name, then)| {
            let is_free = FREE_FIELDS.contains(&name.as_str());
            now.get(name).is_some_and(|now| is_free || keeps(now, then))
        }),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

/// Compares one run with the release's. `place` is a directory that differs from run to run.
#[track_caller]
fn compare(case: &str, ran: &Ran, place: &str) {
    let mut lines = vec![json!({"exit_status": ran.code}).to_string()];
    lines.extend(ran.out.replace(place, "").lines().map(String::from));
    let parse = |line: &String| serde_json::from_str::<Value>(line).unwrap();
    let now: Vec<Value> = lines.iter().map(parse).collect();
    for then in recorded(&format!("{case}.jsonl"), &lines).iter().map(parse).map(corrected) {
        let is_kept = now.iter().any(|now| keeps(now, &then));
        assert!(is_kept, "{case}: lost {then}\nnow:\n{}", lines.join("\n"));
    }
}

fn in_directory(directory: &str, arguments: &str) -> Ran {
    Ran::of(tool(&format!("rocemark {arguments}")).current_dir(directory))
}

#[test]
fn real_captures() {
    let directory = project("tests/data").display().to_string();
    for file in files_in(directory.as_ref()) {
        let name = file.rsplit('/').next().unwrap();
        if let Some(case) = name.strip_suffix(".pcap.zst") {
            let ran = in_directory(&directory, &format!("read {name} --strict --format json"));
            compare(&format!("read-{case}"), &ran, &directory);
        }
    }
}

#[test]
fn generated_captures() {
    let of_scenario = |scenario: Scenario| {
        timed_pcap(scenario.frames().iter().map(|sent| (sent.time_ns / 1000, sent.frame.build())))
    };
    let pauses = (0..50).flat_map(|_| [pfc(3, 0xffff), link_pause(100)]);
    let link_layer = pauses.chain([dcbx(&[11, 0x08, 0x10]), roce_v1()]);
    let wrapped = [
        vxlan(7, &data(9, 0).tos(CE)),
        geneve(8, &data(10, 0).tos(0)),
        mirror(2, &data(11, 0).tagged(&[0x6064]).build()),
        udp(6343, sflow(1024, &writes(8, CE))),
        cnp(77),
    ];
    let dir = Dir::new();
    for (case, file) in [
        ("incast", of_scenario(Scenario::Incast)),
        ("lossy", of_scenario(Scenario::Lossy)),
        ("all-reduce", of_scenario(Scenario::AllReduce)),
        ("mismarked", of_scenario(Scenario::Mismarked)),
        ("link-failure", of_scenario(Scenario::LinkFailure)),
        ("link-layer", pcap(link_layer)),
        ("wrapped", pcap(wrapped.map(|frame| frame.build()))),
    ] {
        dir.write("in.pcap", file);
        let ran = in_directory(&dir.path(""), "read in.pcap --strict --format json");
        compare(&format!("read-{case}"), &ran, &dir.path(""));
    }
}

/// A host with a wrong default class and busy counters, and files for each check.
fn host_and_files() -> Tree {
    let tree = Tree::new("ens1f0");
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "0\n");
    let counters =
        [("np_ecn_marked_roce_packets", 900), ("np_cnp_sent", 80), ("packet_seq_err", 3)];
    tree.counters("mlx5_0", &counters);
    for node in 0..4 {
        let mut snapshot = snapshot(&format!("gpu{node}"), 2);
        if node == 2 {
            snapshot["ports"][1]["default_roce_tos"] = json!(26);
        }
        tree.0.write(&format!("fleet/gpu{node}.json"), snapshot.to_string());
    }
    for (name, target) in [("switch.json", "sonic --port Ethernet0"), ("roce.yaml", "openshift")] {
        let rendered = rocemark(&format!("render {target}")).ok().out;
        tree.0.write(name, recorded(name, &[rendered.trim_end().into()]).join("\n"));
    }
    tree
}

const ON_FILES: [(&str, &str); 12] = [
    ("nic", "nic --once --raw"),
    ("qps", "qps --once"),
    ("snapshot", "snapshot --name gpu1"),
    ("check-host", "check host"),
    ("check-snapshot", "check host fleet/gpu2.json"),
    ("check-job", "check job"),
    ("check-switch", "check switch switch.json"),
    ("check-switch-dscp", "check switch switch.json --dscp 40"),
    ("check-manifest", "check manifest roce.yaml"),
    ("check-fleet", "check fleet fleet"),
    ("apply", "apply --dry-run"),
    ("tos", "tos 26"),
];

#[test]
fn hosts_and_configurations() {
    let tree = host_and_files();
    let root = tree.root();
    for (case, command) in ON_FILES {
        let ran = in_directory(&root, &format!("{command} --root {root} --format json"));
        compare(case, &ran, &root);
    }
}

#[test]
fn csv_columns_keep_their_places() {
    let tree = host_and_files();
    let root = tree.root();
    tree.0.write("in.pcap", pcap([data(9, 0).build()]));
    let mut headers = Vec::new();
    for (case, command) in ON_FILES.into_iter().chain([("read", "read in.pcap")]) {
        if case != "snapshot" {
            let ran = in_directory(&root, &format!("{command} --root {root} --format csv"));
            headers.push(format!("{case}: {},", ran.out.lines().next().unwrap()));
        }
    }
    for then in recorded("csv.txt", &headers) {
        assert!(headers.iter().any(|now| now.starts_with(&then)), "lost {then}\n{headers:#?}");
    }
}

/// Adds "COMMAND FLAG" and "COMMAND VALUE" for all that the help of `command` lists.
fn list_flags(command: &str, found: &mut BTreeSet<String>) {
    let help = rocemark(&format!("{command} -h")).ok().out;
    let mut add = |word: &str| found.insert(format!("rocemark{command} {word}"));
    for line in help.lines().map(str::trim_start).filter(|line| line.starts_with('-')) {
        for flag in line.split([' ', ',']).filter(|word| !word.is_empty()) {
            if !flag.starts_with('-') {
                break;
            }
            add(flag);
        }
    }
    let unwrapped = help.split_whitespace().collect::<Vec<_>>().join(" ");
    for opening in ["[possible values: ", "[aliases: ", "[alias: "] {
        for list in unwrapped.split(opening).skip(1) {
            for value in list.split_once(']').unwrap().0.split(", ") {
                add(value);
            }
        }
    }
    // The first page lists its commands under several headings.
    let commands = match help.split_once("Commands:\n") {
        Some((_, rest)) => rest.split("\n\n").next().unwrap(),
        None if command.is_empty() => help.split("\nOptions").next().unwrap(),
        None => return,
    };
    for line in commands.lines().filter(|line| line.starts_with("  ")) {
        let name = line[2..].split(' ').next().unwrap();
        if !name.is_empty() && name != "help" {
            list_flags(&format!("{command} {name}"), found);
        }
    }
}

#[test]
fn commands_and_flags() {
    let mut found = BTreeSet::new();
    list_flags("", &mut found);
    for then in recorded("flags.txt", &Vec::from_iter(found.clone())) {
        assert!(found.contains(&then), "lost {then}");
    }
}

/// "NAME TYPE" for each metric, and "NAME LABEL" for each of its labels.
fn metric_names(page: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for line in page.lines() {
        if let Some(typed) = line.strip_prefix("# TYPE ") {
            names.insert(typed.into());
        } else if let Some((name, labels)) = line.split_once('{') {
            let labels = labels.split(',').filter_map(|label| label.split_once('='));
            names.extend(labels.map(|(label, _)| format!("{name} {label}")));
        }
    }
    names
}

#[test]
fn the_daemon_and_pinned_state() {
    need!(root);
    let lab = Lab::new();
    let tree = Tree::new(TX);
    let counters = ["np_cnp_sent", "rp_cnp_handled", "np_ecn_marked_roce_packets"];
    tree.counters("mlx5_0", &counters.map(|name| (name, 0)));
    let frames: Vec<Frame> = Scenario::Incast.frames().into_iter().map(|sent| sent.frame).collect();
    let without_rates = |mut ran: Ran| {
        let mut records = ran.records().0;
        for record in &mut records {
            record.as_object_mut().unwrap().retain(|name, _| !name.ends_with("_per_second"));
        }
        ran.out = records.iter().map(|record| format!("{record}\n")).collect();
        ran
    };

    let run = Running::run(&format!("-i {TX} --mode rewrite --interval 1h --strict"));
    lab.send(&frames);
    run.signal(rustix::process::Signal::TERM);
    compare("run", &without_rates(run.wait()), "/nowhere");

    let json = |arguments: &str| without_rates(rocemark(&format!("{arguments} --format json")));
    compare("status-detached", &json("status"), "/nowhere");
    let mut attached = json(&format!("attach -i {TX} --mode drop"));
    lab.send(&frames);
    let mut status = json("status");
    // The format's number rises with the format.
    for ran in [&mut attached, &mut status] {
        let version = format!("\"format_version\":{}", ran.records().0[0]["format_version"]);
        ran.out = ran.out.replace(&version, "\"format_version\":1");
    }
    compare("attach", &attached, "/nowhere");
    compare("status", &status, "/nowhere");
    compare("flows", &json("flows --strict"), "/nowhere");
    rocemark("detach").ok();

    let arguments = "--listen 9479 --sflow 6343 --interval 100ms --quiet";
    let _run = Running::run(&format!("-i {TX} {arguments} --root {}", tree.root()));
    let page = wait_for("series of flows", || {
        lab.send(&frames);
        let (_, page) = get("127.0.0.1:9479", "/metrics")?;
        page.contains("rocemark_flow_cnp_received_per_second").then_some(page)
    });
    let names = metric_names(&page);
    for then in recorded("metrics.txt", &Vec::from_iter(names.clone())) {
        assert!(names.contains(&then), "lost {then}");
    }
    assert_eq!(get("127.0.0.1:9479", "/healthz"), Some((200, "ok\n".into())));
}
