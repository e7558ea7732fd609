//! The whole output of the commands that work on files.

use rocemark::synth::Scenario;

use crate::support::hosts::{Tree, snapshot};
use crate::support::snapshots::{Transcript, assert_snapshot};
use crate::support::*;

fn data_folder(folder: &str) -> String {
    project(&format!("tests/{folder}")).display().to_string()
}

fn read_each_capture_in(folder: &str) {
    let folder = data_folder(folder);
    for file in files_in(folder.as_ref()) {
        let name = file.rsplit('/').next().unwrap();
        if let Some(case) = name.strip_suffix(".pcap.zst") {
            Transcript::table_and_json(&folder, &format!("read {name} --fail-on fail"))
                .assert_matches(&format!("read/{case}"));
        }
    }
}

#[test]
fn read_real_captures() {
    read_each_capture_in("data");
}

#[test]
fn read_simulated_captures() {
    read_each_capture_in("data/simulated");
}

#[test]
fn read_generated_captures() {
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
        ("slow-receiver", of_scenario(Scenario::SlowReceiver)),
        ("link-layer", pcap(link_layer)),
        ("wrapped", pcap(wrapped.map(|frame| frame.build()))),
    ] {
        dir.write("in.pcap", file);
        Transcript::table_and_json(&dir.path(""), "read in.pcap --fail-on fail")
            .assert_matches(&format!("read/generated-{case}"));
    }
}

fn why(case: &str, folder: &str, inputs: &str) {
    Transcript::table_and_json(folder, &format!("why {inputs} --fail-on fail"))
        .assert_matches(&format!("why/{case}"));
}

#[test]
fn why_on_the_counters_of_fabrics() {
    for folder in files_in(data_folder("data/fabrics").as_ref()) {
        let case = format!("counters-{}", folder.rsplit('/').next().unwrap());
        why(&case, &folder, "counters.csv.zst links.csv.zst");
    }
}

#[test]
fn why_on_fabrics_with_captures() {
    for fabric in ["slow-receiver-a", "straggler-b", "two-incast-and-lossy-a"] {
        why(&format!("fabric-{fabric}"), &data_folder("data/fabrics"), fabric);
    }
}

#[test]
fn why_on_one_capture() {
    for (folder, case) in [
        ("data", "send_rc"),
        ("data", "write_ce_red"),
        ("data", "write_loss"),
        ("data", "write_tclass26"),
        ("data/simulated", "busy-receiver"),
        ("data/simulated", "healthy-ring"),
        ("data/simulated", "incast-receiver"),
    ] {
        why(&format!("capture-{case}"), &data_folder(folder), &format!("{case}.pcap.zst"));
    }
}

#[test]
fn what_users_stored() {
    let formats = data_folder("formats");
    why("bundle", &formats, "bundle-1.tar.gz");
    why("snapshot", &formats, "snapshot-1.json");

    let dir = Dir::new();
    dir.write("history.db", decompressed(&project("tests/formats/history-1.db.zst")));
    why("history", &dir.path(""), "history.db");
    for command in ["nic", "qps"] {
        let arguments = format!("{command} --history history.db --until 2026-12-26T10:00:00Z");
        Transcript::table_and_json(&dir.path(""), &arguments)
            .assert_matches(&format!("host/{command}-history"));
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
        tree.0.write(name, rocemark(&format!("render {target}")).ok().out);
    }
    tree
}

#[test]
fn why_on_snapshots() {
    why("fleet", &host_and_files().root(), "fleet");
}

const ON_A_HOST: [(&str, &str); 12] = [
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
    for (case, command) in ON_A_HOST {
        Transcript::table_and_json(&tree.root(), &format!("{command} --root ."))
            .redact(r#"("(time|microseconds)":)[0-9.]+"#, "${1}_")
            .assert_matches(&format!("host/{case}"));
    }
}

#[test]
fn csv_headers() {
    let tree = host_and_files();
    tree.0.write("in.pcap", pcap([data(9, 0).build()]));
    let commands = ON_A_HOST.map(|(_, command)| command).into_iter();
    let header = |command: &str| {
        let mut run = tool(&format!("rocemark {command} --root . --format csv"));
        let ran = Ran::of(run.current_dir(tree.root()));
        format!("{command}:\n  {}\n", ran.out.lines().next().unwrap())
    };
    let with_csv = commands.filter(|command| !command.starts_with("snapshot"));
    let headers: String = with_csv.chain(["read in.pcap", "why in.pcap"]).map(header).collect();
    assert_snapshot("host/csv-headers", &headers);
}

#[test]
fn render() {
    let tree = host_and_files();
    for target in [
        "policy fleet",
        "openshift",
        "systemd",
        "networkmanager",
        "sysctl",
        "env",
        "sonic --port Ethernet0",
        "os10 --port ethernet1/1/1",
        "enterprise-sonic --port Ethernet0",
        "nvue --port swp1",
        "eos --port Ethernet1/1",
        "nxos --port Ethernet1/1",
        "junos --port et-0/0/1",
    ] {
        let mut transcript = Transcript::default();
        transcript.run(&tree.root(), &format!("render {target} --root ."));
        transcript
            // The boot script, which `render systemd` shows as text.
            .redact("base64,[A-Za-z0-9+/=]{200,}", "base64,SCRIPT")
            .assert_matches(&format!("render/{}", target.split(' ').next().unwrap()));
    }
}

/// The names of the commands that a help page lists.
#[test]
fn help() {
    let mut commands = vec![(String::from("rocemark"), rocemark::cli::command())];
    while let Some((name, command)) = commands.pop() {
        let page =
            |option| Ran::of(tool(&format!("{name} {option}")).env("COLUMNS", "80")).ok().out;
        let mut long = page("--help");
        // The first page has the text of the common options, so the others only name them.
        if let Some((own, common)) =
            long.split_once("Common options:").filter(|_| name != "rocemark")
        {
            let (common, rest) = common.split_at(common.find("\nExample").unwrap_or(common.len()));
            let names = common.lines().filter(|line| line.get(6..8) == Some("--"));
            long = format!("{own}Common options:\n{}\n{rest}", Vec::from_iter(names).join("\n"));
        }
        assert_snapshot(
            &format!("help/{}", name.replace(' ', "-")),
            &format!("{}\n---\n{long}", page("-h")),
        );
        let shown = command.get_subcommands().filter(|own| !own.is_hide_set());
        commands.extend(shown.map(|own| (format!("{name} {}", own.get_name()), own.clone())));
    }
}
