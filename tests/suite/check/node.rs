//! `check` with nothing after it.

use crate::support::gpu_node::*;
use crate::support::hosts::Tree;
use crate::support::snapshots::assert_snapshot;
use crate::support::*;

/// With nothing attached, whatever this machine has.
fn check(tree: &Tree, options: &str) -> Ran {
    let (root, pins) = (tree.root(), tree.0.path("pins"));
    let line = format!("rocemark check --root {root} --pin-dir {pins} {options}");
    Ran::of(tool(&line).env("COLUMNS", "80"))
}

/// The exit status, and each fault as "STATUS ID SUBJECT".
fn judged(tree: &Tree) -> (i32, Vec<String>) {
    let ran = check(tree, "--format json");
    let records = ran.records();
    let verdict = records.0.last().unwrap();
    assert_eq!(verdict["type"], "verdict");
    assert_eq!(verdict["status"] == "fail", ran.code == Some(1), "{verdict}");
    assert!(verdict["message"].as_str().unwrap().len() <= 80, "{verdict}");
    let findings = records.all(json!({"type": "finding"}));
    let wrong = findings.iter().filter(|it| it["status"] == "fail" || it["status"] == "warn");
    let line =
        |it: &&Value| ["status", "id", "subject"].map(|key| it[key].as_str().unwrap()).join(" ");
    (ran.code.unwrap(), wrong.map(line).collect())
}

#[track_caller]
fn assert_faults(tree: &Tree, expected: &[&str]) {
    let fails = expected.iter().any(|fault| fault.starts_with("fail"));
    assert_eq!(judged(tree), (fails.into(), expected.iter().map(|it| it.to_string()).collect()));
}

/// As a DGX is: eight rails, and two cards for storage with one port in two cabled.
fn with_storage() -> Tree {
    let tree = Tree::with_rails(8);
    for (number, address) in (8..).zip(["29:00.0", "29:00.1", "aa:00.0", "aa:00.1"]) {
        tree.add_function(number, &format!("0000:{address}"), CX7_DUAL, 200);
        tree.0.write(&format!("sys/class/net/ens{number}/mtu"), "1500\n");
        tree.0.write(&format!("sys/class/net/ens{number}/ecn/roce_np/enable/3"), "0\n");
    }
    tree.uncable(9);
    tree.uncable(11);
    tree
}

#[test]
fn a_stock_nodes_harmless_defaults_are_no_fault() {
    for tree in [1, 2, 4, 8].map(Tree::with_rails).into_iter().chain([with_storage()]) {
        assert_faults(&tree, &[]);
        check(&tree, "--fail-on warn").ok();
    }
    // What was not read is no pass.
    let tree = Tree::with_rails(2);
    check(&tree, "--fail-on unknown").exits(1);
    tree.set_policy("[host]\ntcp_ecn = 1");
    assert_faults(
        &tree,
        &["warn tcp-ecn net.ipv4.tcp_ecn", "warn sysctl-persistence net.ipv4.tcp_ecn"],
    );
    tree.set_policy("mode = 'fill'");
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "0\n");
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_1/ports/1/default_roce_tos", "26\n");
    assert_faults(
        &tree,
        &["fail default-tos mlx5_1/1", "warn default-tos mlx5_0/1", "warn not-attached host"],
    );
}

#[test]
fn a_rail_that_is_slow_or_down_fails_with_no_policy() {
    for make in [|| Tree::with_rails(8), || Tree::with_rails(4), with_storage] {
        let tree = make();
        tree.set_speed(3, 200);
        assert_faults(&tree, &["fail slow-link mlx5_3/1"]);
        tree.take_down(3);
        assert_faults(&tree, &["fail link-down mlx5_3/1"]);
        // It was down at boot, and never got an address.
        tree.uncable(3);
        assert_faults(&tree, &["fail link-down mlx5_3/1"]);
        tree.run("check host")
            .one(json!({"id": "link-down", "subject": "mlx5_3/1", "status": "fail"}));
    }
    let tree = with_storage();
    tree.set_speed(1, 100);
    tree.set_speed(6, 200);
    tree.take_down(7);
    let expected =
        ["fail slow-link mlx5_1/1", "fail slow-link mlx5_6/1", "fail link-down mlx5_7/1"];
    assert_faults(&tree, &expected);
    (0..8).for_each(|rail| tree.take_down(rail));
    assert_eq!(judged(&tree).1.len(), 8);
}

#[test]
fn a_port_that_may_be_no_rail_does_not_fail() {
    let second_ports = Tree::with_rails(3);
    for rail in 0..3 {
        second_ports.add_function(3 + rail, &format!("0000:1{rail}:00.1"), CX7, 400);
        second_ports.uncable(3 + rail);
    }
    assert_faults(&second_ports, &[]);
    assert!(second_ports.run("check host").all(json!({"status": "fail"})).is_empty());

    let tree = Tree::with_rails(8);
    tree.add_nic(8, BLUEFIELD, 400);
    tree.0.write("sys/class/net/ens8/ecn/roce_np/enable/3", "0\n");
    tree.add_nic(9, CX7, 400);
    tree.uncable(9);
    tree.add_nic(10, CX7, 200);
    assert_faults(&tree, &["warn slow-link mlx5_10/1"]);
    tree.add_nic(11, CX7, 200);
    assert_faults(&tree, &[]);
    let storage = with_storage();
    storage.take_down(8);
    assert_faults(&storage, &["warn link-down mlx5_8/1"]);
}

#[test]
fn one_of_two_that_has_carried_packets_is_a_rail() {
    let tree = Tree::with_rails(2);
    tree.uncable(1);
    assert_faults(&tree, &[]);
    tree.port_file("mlx5_1", "counters/port_rcv_packets", 91_000);
    assert_faults(&tree, &["fail link-down mlx5_1/1"]);
}

#[test]
fn the_policy_says_what_a_node_must_have() {
    for tree in [Tree::with_rails(8), with_storage()] {
        tree.set_policy(
            "[host]\nrails = 8\nspeed_gbps = 400\nfirmware = ['28.41.*', '28.43.1014']",
        );
        assert_faults(&tree, &[]);
        tree.device_file(2, "fw_ver", "28.39.1002\n");
        tree.set_speed(3, 200);
        tree.remove(5);
        assert_faults(
            &tree,
            &["fail rails host", "fail firmware mlx5_2/1", "fail slow-link mlx5_3/1"],
        );
        for command in ["check host", "nic --once", "why --duration 10ms --all"] {
            assert!(
                Value::from(tree.run(command).0).to_string().contains("7 of 8 rails"),
                "{command}"
            );
        }
        // A command that is about one port has not lost the others.
        assert!(!tree.run("nic --once -i mlx5_0").faults().contains(&"rails"));
        tree.set_policy("");
        assert!(judged(&tree).1.contains(&"warn rails host".into()));
    }
    let tree = Tree::with_rails(2);
    tree.set_policy("[host]\nspeed_gbps = 800");
    assert_faults(&tree, &["fail slow-link mlx5_0/1", "fail slow-link mlx5_1/1"]);
    tree.set_policy("[host]\nrails = ['mlx5_0/1', 'ens1', 'mlx5_2']");
    assert_faults(&tree, &["fail rails host"]);
    check(&tree, "--format json").records().one(json!({"device": "mlx5_2", "state": "GONE"}));
    check(&tree, "--exclude mlx5_2").ok();
    tree.set_policy("[host]\nrails = ['mlx5_0:1', 'mlx5_1/1']\nexclude = 'mlx5_1'");
    assert_faults(&tree, &[]);
}

#[test]
fn render_policy_fills_in_what_most_rails_have() {
    let rendered = |tree: &Tree| {
        let text = rocemark(&format!("render policy --root {}", tree.root())).ok().out;
        tree.set_policy(&text);
        text
    };
    let tree = with_storage();
    tree.set_speed(3, 200);
    tree.take_down(4);
    let text = rendered(&tree);
    for line in
        ["\nrails = 8\n", "\nspeed_gbps = 400  # on 6 of 7", "\nfirmware = \"28.41.1000\"\n"]
    {
        assert!(text.contains(line), "{text}");
    }
    assert_faults(&tree, &["fail slow-link mlx5_3/1", "fail link-down mlx5_4/1"]);

    // By number, the front end's port would stand in for a rail that has gone.
    let tree = Tree::with_rails(4);
    tree.add_nic(4, BLUEFIELD, 400);
    assert!(
        rendered(&tree).contains(r#"rails = ["mlx5_0/1", "mlx5_1/1", "mlx5_2/1", "mlx5_3/1"]"#)
    );
    assert_faults(&tree, &[]);
    tree.remove(0);
    assert_faults(&tree, &["fail rails host"]);
}

#[test]
fn vfs_are_no_rails_beside_their_pf_which_then_needs_no_address() {
    let tree = Tree::with_rails(2);
    tree.set_policy("[host]\nrails = 2");
    tree.gid("mlx5_0", 3, "0000:0000:0000:0000:0000:0000:0000:0000", "");
    assert_faults(&tree, &["fail gid mlx5_0/1"]);
    for vf in 2..5 {
        tree.add_function(vf, &format!("0000:10:00.{vf}"), Card(0x101e, CX7.1, CX7.2), 400);
        tree.link(&format!("sys/devices/0000:10:00.{vf}/physfn"), "../0000:10:00.0");
    }
    tree.take_down(4);
    assert_faults(&tree, &[]);
    assert!(check(&tree, "").out.contains("Not rails:   3 VFs"));
    tree.remove(1);
    assert_faults(&tree, &["fail rails host"]);
    tree.set_policy("[host]\nrails = ['ens2', 'ens3']");
    assert_faults(&tree, &[]);
}

#[test]
fn a_rail_that_may_be_in_a_pod_is_unknown() {
    let tree = Tree::with_rails(8);
    tree.set_policy("[host]\nrails = 8");
    tree.0.write("sys/module/ib_core/parameters/netns_mode", "N\n");
    tree.remove(5);
    let records = check(&tree, "--format json").ok().records();
    records.assert_finding("rails", "unknown", &["7 of 8", "pods"]);
}

#[test]
fn a_bond_fails_if_a_member_is_down_slow_or_out_of_lacp() {
    for (file, sound, wrong, id) in [
        ("bonding_slave/mii_status", "up", "down", "link-down"),
        ("bonding_slave/ad_partner_oper_port_state", "63", "1", "link-down"),
        ("speed", "200000", "50000", "slow-link"),
    ] {
        let tree = Tree::with_bonded_card();
        for member in ["ens1", "ens2"] {
            tree.0.write(&format!("sys/class/net/{member}/{file}"), sound);
        }
        assert!(!judged(&tree).1.iter().any(|fault| fault.contains(id)));
        tree.0.write(&format!("sys/class/net/ens2/{file}"), wrong);
        check(&tree, "--format json").exits(1).records().assert_finding(id, "fail", &["ens2"]);
    }
}

#[test]
fn other_ports_neither_stand_in_for_a_lost_rail_nor_get_its_blame() {
    for (card, gigabits) in [(CX7_DUAL, 400), (BLUEFIELD, 400), (CX7, 200)] {
        let tree = Tree::with_rails(8);
        (8..10).for_each(|number| tree.add_nic(number, card, gigabits));
        for policy in ["", "speed_gbps = 400", "rails = 8\nspeed_gbps = 400"] {
            tree.set_policy(&format!("[host]\n{policy}"));
            assert_faults(&tree, &[]);
        }
        tree.uncable(3);
        assert_faults(&tree, &["fail link-down mlx5_3/1"]);
        tree.remove(3);
        assert_faults(&tree, &["fail rails host"]);
    }
    let replaced = Tree::with_rails(7);
    replaced.add_nic(7, Card(CX7.0, "DEL0000000036", CX7.2), 400);
    assert_faults(&replaced, &[]);
    replaced.set_speed(7, 200);
    assert_faults(&replaced, &["fail slow-link mlx5_7/1"]);
}

#[test]
fn storage_cards_of_the_rails_own_kind_are_no_rails() {
    let tree = Tree::with_rails(8);
    for (number, address) in (8..).zip(["29:00.0", "29:00.1", "aa:00.0", "aa:00.1"]) {
        tree.add_function(number, &format!("0000:{address}"), CX7, 100);
    }
    tree.uncable(9);
    tree.uncable(11);
    assert_faults(&tree, &[]);
    tree.set_speed(8, 25);
    assert_faults(&tree, &[]);
}

#[test]
fn a_slow_rail_is_found_among_more_than_are_compared_at_once() {
    let tree = Tree::with_rails(64);
    tree.set_speed(40, 200);
    assert_faults(&tree, &["fail slow-link mlx5_40/1"]);
}

#[test]
fn more_bad_rails_are_no_quieter() {
    for bad in 1..8 {
        let (slow, dead) = (Tree::with_rails(8), Tree::with_rails(8));
        (0..bad).for_each(|rail| slow.set_speed(rail, 200));
        (0..bad).for_each(|rail| dead.uncable(rail));
        assert_eq!([judged(&slow).1.len(), judged(&dead).1.len()], [bad; 2]);
    }
    let tree = with_storage();
    (0..8).for_each(|rail| tree.uncable(rail));
    assert_eq!(judged(&tree).0, 1);
}

#[test]
fn healthy_nodes_of_other_builds_do_not_fail() {
    let no_address =
        |tree: &Tree, number| tree.gid(&format!("mlx5_{number}"), 3, &["0000"; 8].join(":"), "");
    let on_macvlan = Tree::with_rails(2);
    (0..2).for_each(|rail| no_address(&on_macvlan, rail));
    assert_faults(&on_macvlan, &["warn gid mlx5_0/1", "warn gid mlx5_1/1"]);

    let with_idle_twins = Tree::with_rails(10);
    (8..10).for_each(|number| no_address(&with_idle_twins, number));
    assert_faults(&with_idle_twins, &[]);

    let infiniband = Tree::with_rails(5);
    (0..4).for_each(|rail| {
        drop(infiniband.port_file(&format!("mlx5_{rail}"), "link_layer", "InfiniBand"));
    });
    no_address(&infiniband, 4);
    assert!(
        check(&infiniband, "-q")
            .ok()
            .out
            .starts_with("UNKNOWN: rails: most of its RDMA ports are InfiniBand")
    );

    let with_dead_management = Tree::with_rails(2);
    for number in 2..5 {
        with_dead_management.add_nic(number, Card(0x101f, "MT_0000000531", "26.41.1000"), 25);
        with_dead_management.take_down(number);
    }
    assert_eq!(judged(&with_dead_management).0, 0);

    let without_gpus = Tree::with_rails(0);
    assert_faults(&without_gpus, &["fail no-roce-port host"]);
    without_gpus.set_policy("[host]\nrails = 0");
    check(&without_gpus, "--fail-on unknown").ok();
}

#[test]
fn a_card_whose_link_is_too_narrow_for_both_its_ports_fails() {
    let tree = Tree::with_rails(0);
    (0..4).for_each(|rail| {
        tree.add_function(rail, &format!("0000:1{}:00.{}", rail / 2, rail % 2), CX7_DUAL, 200);
    });
    (0..2).for_each(|rail| drop(tree.device_file(rail, "device/current_link_width", "8\n")));
    assert_faults(&tree, &["fail pcie-link mlx5_0/1", "fail pcie-link mlx5_1/1"]);
}

#[test]
fn render_policy_keeps_a_lossy_fabric_and_doubts_seven_rails() {
    let tree = Tree::with_rails(7);
    let mut snapshot = tree.whole_snapshot("gpu1");
    for port in snapshot["ports"].as_array_mut().unwrap() {
        (port["default_roce_tos"], port["links"][0]["dcb"]["pfc"]) = (json!(0), json!(0));
    }
    let text =
        rocemark(&format!("render policy {}", tree.0.write("node", snapshot.to_string()))).ok().out;
    assert!(text.contains("\npfc = []\n") && text.contains("has one gone?"), "{text}");
}

#[test]
fn a_pcie_link_fails_only_if_it_holds_one_rail_back() {
    let tree = Tree::with_rails(4);
    tree.device_file(1, "device/current_link_width", "8\n");
    assert_faults(&tree, &["fail pcie-link mlx5_1/1"]);
    (0..4).for_each(|rail| drop(tree.device_file(rail, "device/current_link_width", "8\n")));
    assert_eq!(judged(&tree).0, 0);
}

#[test]
fn a_speed_that_the_rdma_driver_rounds_is_the_interfaces() {
    let tree = Tree::with_driver("bnxt_en");
    tree.set_policy("[host]\nspeed_gbps = 400");
    tree.port_file("mlx5_0", "rate", "100 Gb/sec (4X EDR)");
    for (megabits, status) in [("400000\n", "pass"), ("200000\n", "fail"), ("-1\n", "unknown")] {
        tree.0.write("sys/class/net/ens1/speed", megabits);
        tree.run("check host").assert_finding("slow-link", status, &[]);
    }
    let tree = Tree::with_rails(1);
    tree.set_policy("[host]\nspeed_gbps = 400");
    tree.port_file("mlx5_0", "rate", "40 Gb/sec (4X QDR)");
    for (megabits, status) in [("400000\n", "pass"), ("40000\n", "fail"), ("-1\n", "unknown")] {
        tree.0.write("sys/class/net/ens0/speed", megabits);
        tree.run("check host").assert_finding("slow-link", status, &[]);
    }
}

#[test]
fn the_screen_fits_80_by_24() {
    let (sound, sick, unset) = (Tree::with_rails(8), with_storage(), Tree::with_rails(8));
    let names = Vec::from_iter((0..8).map(|rail| format!("mlx5_{rail}")));
    sick.set_policy(&format!("[host]\nrails = {names:?}\nspeed_gbps = 400"));
    sick.set_speed(3, 200);
    sick.take_down(4);
    sick.remove(5);
    for rail in 0..8 {
        unset.set_device_control(rail, 0x0020);
        unset.0.write(&format!("sys/class/net/ens{rail}/mtu"), "1500\n");
        unset.0.write(&format!("sys/class/net/ens{rail}/ecn/roce_np/enable/3"), "0\n");
        unset.0.write(&format!("sys/class/net/ens{rail}/ecn/roce_np/cnp_dscp"), "0\n");
    }
    let mut all = String::new();
    for tree in [sound, sick, unset] {
        let shown = |options| check(&tree, options).out.replace(&tree.root(), "/");
        let (screen, quiet) = (shown(""), shown("--quiet"));
        assert!(screen.lines().count() <= 24, "{screen}");
        assert!(screen.ends_with(&quiet) && quiet.lines().count() == 1, "{quiet}");
        all += &format!("{screen}\n");
    }
    assert_snapshot("host/check", &all);
}

#[test]
fn names_stay_text_and_the_verdict_short() {
    let tree = Tree::with_rails(4);
    tree.set_policy("[host]\nfirmware = '28.*'");
    tree.device_file(0, "fw_ver", format!("\x1b[2J\n{}", "é".repeat(90)));
    tree.0.write("proc/sys/kernel/hostname", "\x1b]0;x\x07");
    assert_faults(&tree, &["fail firmware mlx5_0/1"]);
    for options in ["", "--quiet", "--format csv"] {
        let ran = check(&tree, options);
        assert!(!(ran.out + &ran.err).contains('\x1b'));
    }
}

/// It takes exit status 1 for a fault, and the first 80 bytes of the output for its message
/// (node-problem-detector, pkg/custompluginmonitor/plugin/plugin.go, `run`).
#[test]
fn node_problem_detectors_rule_gives_a_status_and_one_line() {
    let file = std::fs::read_to_string(project("deploy/kubernetes/node-problem-detector.json"));
    let config: Value = serde_json::from_str(&file.unwrap()).unwrap();
    let rule = &config["rules"][0];
    assert_eq!(rule["condition"], config["conditions"][0]["type"]);
    let words = rule["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let tree = Tree::with_rails(8);
    let line = format!(
        "{} --root {} --pin-dir {}",
        Vec::from_iter(words).join(" "),
        tree.root(),
        tree.0.path("pins")
    );
    assert!(rocemark(&line).ok().out.starts_with("UNKNOWN: 8 rails up at 400 Gb/s"));
    tree.set_speed(3, 200);
    assert_eq!(
        rocemark(&line).exits(1).out,
        "FAIL: slow-link on mlx5_3/1: 200 Gb/s; wanted 400 Gb/s\n"
    );
}
