//! Snapshots, and finding the odd node among them.

use roce_formats::snapshots;

use crate::support::dice::Dice;
use crate::support::hosts::{Tree, snapshot};
use crate::support::*;

fn fleet(edit: impl Fn(usize, &mut Value)) -> Dir {
    let dir = Dir::new();
    for node in 0..30 {
        let mut host = snapshot(&format!("node{node}"), 4);
        edit(node, &mut host);
        dir.write(&format!("{node}.json"), host.to_string());
    }
    dir
}

fn check(dir: &Dir) -> Ran {
    rocemark(&format!("check fleet {} --format json", dir.path("")))
}

#[test]
fn a_snapshot_is_judged_elsewhere_as_the_host_is() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("np_cnp_sent", 7)]);
    let taken = tree.run("snapshot").0.remove(0);
    assert_eq!(
        (&taken["version"], &taken["ports"][0]["counters"]["np_cnp_sent"]),
        (&json!(1), &json!(7))
    );
    let saved = tree.0.write("saved.json", taken.to_string());
    let on_the_host = json!(tree.run("check host").0).to_string();
    // There, a fix also names the tree.
    let on_the_host = on_the_host.replace(&format!(" --root {}", tree.root()), "");
    assert_eq!(json!(Records::of(&format!("check host {saved}")).0).to_string(), on_the_host);
}

#[test]
fn stored_formats_open_whole() {
    let file = project("tests/formats/snapshot-1.json");
    let stored: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!(serde_json::to_value(snapshots::load(&file).unwrap()).unwrap(), stored);
    let judged = Records::of(&format!(
        "check host {} --policy {}",
        file.display(),
        project("tests/formats/policy-1.toml").display()
    ));
    assert_eq!(judged.faults(), [""; 0]);
    let dir = Dir::new();
    rocemark(&format!("check host {}", dir.write("later.json", r#"{"version": 2, "ports": 5}"#)))
        .refused(&["format 2", "upgrade"]);
}

#[test]
fn a_uniform_fleet_passes() {
    assert_eq!(check(&fleet(|_, _| {})).ok().records().0.len(), 1);
}

#[test]
fn odd_nodes_are_grouped() {
    let dir = fleet(|node, host| match node {
        0..8 => host["ports"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|port| port["firmware"] = json!("28.39.1002")),
        11 => host["ports"][2]["links"][0]["dcb"]["pfc"] = json!(0),
        12 => host["ports"][1]["gids"][0]["index"] = json!(5),
        13 => drop(host["ports"].as_array_mut().unwrap().pop()),
        14 => host["ports"][0]["mtu"] = json!(4200),
        _ => {}
    });
    dir.write("cut.json", &snapshot("cut", 4).to_string()[..300]);
    let records = check(&dir).exits(2).records();
    records.assert_finding("pfc", "fail", &["node11: ens2"]);
    records.assert_finding("damaged-snapshot", "fail", &["cut.json"]);
    let mut odd: Vec<String> = records
        .all(json!({"id": "odd-node"}))
        .iter()
        .map(|finding| {
            format!(
                "{} {}",
                finding["subject"].as_str().unwrap(),
                finding["found"].as_str().unwrap()
            )
        })
        .collect();
    odd.sort();
    let expected = [
        "node0, node1, node2, node3, node4 and 3 more: mlx5_0/1, mlx5_1/1, mlx5_2/1 28.39.1002",
        "node0, node1, node2, node3, node4 and 3 more: mlx5_3/1 28.39.1002",
        "node11: mlx5_2/1 none",
        "node12: mlx5_1/1 5",
        "node13: mlx5_3/1 missing",
        "node14: mlx5_0/1 4200",
    ];
    assert_eq!(odd, expected);
}

#[test]
fn two_snapshots_of_one_node_show_what_changed() {
    let (dir, mut later) = (Dir::new(), snapshot("node", 2));
    (later["time"], later["ports"][1]["default_roce_tos"]) = (json!(2000), json!(0));
    dir.write("a-later.json", later.to_string());
    dir.write("b-earlier.json", snapshot("node", 2).to_string());
    let records = check(&dir).exits(1).records();
    assert_eq!(records.faults(), ["changed", "default-tos"]);
    records.assert_finding("changed", "warn", &["node: mlx5_1/1", "from 106 to 0"]);
}

#[test]
fn nodes_that_share_a_name_are_not_taken_for_one() {
    for name in ["localhost", "worker"] {
        let dir = fleet(|node, host| {
            host["host"] = json!(name);
            if node == 7 {
                host["ports"][0]["default_roce_tos"] = json!(0);
            }
        });
        check(&dir).exits(1).records().assert_finding("default-tos", "fail", &["/7.json"]);
    }
}

/// A snapshot of "worker" with two rails, and the GIDs that `addresses` gives for each.
fn worker(time: usize, tos: u8, addresses: impl Fn(usize) -> Vec<String>) -> String {
    let mut host = snapshot("worker", 2);
    host["time"] = json!(time);
    host["ports"][0]["default_roce_tos"] = json!(tos);
    for rail in 0..2 {
        let gid = |(index, address)| json!({"index": index, "address": address, "roce_version": 2});
        let gids = addresses(rail).into_iter().enumerate().map(gid);
        host["ports"][rail]["gids"] = gids.collect();
    }
    host.to_string()
}

fn card(node: usize, rail: usize) -> String {
    format!("fe80::ba3f:d2ff:fe0{rail}:{node:x}")
}

fn address(node: usize, rail: usize) -> String {
    format!("10.{rail}.0.{node}")
}

#[test]
fn the_bad_nodes_are_found_among_namesakes_of_any_kind() {
    let kinds: [fn(usize, usize) -> Vec<String>; 7] = [
        |node, rail| vec![card(node, rail), address(node, rail)],
        |node, rail| vec![card(node, rail), address(1, rail)],
        |node, rail| vec![address(node, rail)],
        |node, rail| vec!["fe80::5054:ff:fe12:3456".into(), address(node, rail)],
        |node, rail| vec!["fe80::200:ff:fe00:0".into(), address(node, rail)],
        |node, rail| if node % 2 == 0 { vec![address(node, rail)] } else { vec![] },
        |_, _| vec![],
    ];
    let mut dice = Dice(7);
    for (kind, addresses) in kinds.iter().enumerate() {
        for nodes in [2, 3, 30] {
            for step in [0, 1, 3600] {
                let dir = Dir::new();
                let bad = dice.below(nodes);
                for node in 0..nodes {
                    let tos = if node == bad { 0 } else { 106 };
                    let snapshot = worker(1000 + node * step, tos, |rail| addresses(node, rail));
                    dir.write(&format!("{node}.json"), snapshot);
                }
                let records = check(&dir).exits(1).records();
                assert_eq!(
                    records.one(json!({"id": "default-tos"}))["subjects"],
                    json!([{"node": dir.path(&format!("{bad}.json"))}]),
                    "kind {kind}, {nodes} nodes, {step} s apart"
                );
            }
        }
    }
}

#[test]
fn clones_that_nothing_tells_apart_are_all_judged() {
    let dir = fleet(|node, host| {
        host["host"] = json!("worker");
        host["time"] = json!(1000 + node);
        host["ports"][0]["default_roce_tos"] = json!(if node == 7 { 0 } else { 106 });
    });
    check(&dir).exits(1).records().assert_finding("default-tos", "fail", &["/7.json"]);
}

#[test]
fn each_namesake_has_a_past_of_its_own() {
    let dir = Dir::new();
    for node in 0..5 {
        for day in 0..3 {
            // Node 1 is mended and node 2 breaks. Node 1 also gets a new card and new addresses.
            let is_bad = (node == 1 && day < 2) || (node == 2 && day == 2);
            let new = if node == 1 && day == 2 { 99 } else { node };
            let addresses = |rail| vec![card([node, new][rail], rail), address(new, rail)];
            let snapshot = worker(day * 86_400 + node, if is_bad { 0 } else { 106 }, addresses);
            dir.write(&format!("{node}-{day}"), snapshot);
        }
    }
    let records = check(&dir).exits(1).records();
    for (pattern, file) in [
        (json!({"id": "default-tos"}), "2-2"),
        (json!({"id": "changed", "found": "0"}), "2-2"),
        (json!({"id": "changed", "found": "106"}), "1-2"),
    ] {
        assert_eq!(records.one(pattern)["subjects"], json!([{"node": dir.path(file)}]));
    }
}

#[test]
fn a_node_that_was_mended_passes_and_one_that_lost_its_ports_is_noticed() {
    let dir = Dir::new();
    dir.write("before", worker(1000, 0, |rail| vec![address(1, rail)]));
    dir.write("after", worker(2000, 106, |rail| vec![address(1, rail)]));
    assert_eq!(check(&dir).ok().records().faults(), ["changed"]);

    let mut bare = snapshot("worker", 0);
    bare["time"] = json!(2000);
    dir.write("after", bare.to_string());
    check(&dir).records().assert_finding("changed", "warn", &["from present to missing"]);
}

#[test]
fn an_entry_that_cannot_be_read_is_named() {
    let dir = fleet(|_, _| {});
    sh(&format!("cd {}; ln -s gone dangling.json; ln -s loop loop; mkfifo pipe", dir.path("")));
    let ran = check(&dir).exits(2);
    let records = ran.records();
    for name in ["dangling.json", "loop"] {
        records.one(json!({"id": "damaged-snapshot", "subject": dir.path(name)}));
    }
    assert!(ran.err.contains("pipe is not a regular file"), "{}", ran.err);

    let manifests = Dir::new();
    manifests.write("a.yaml", rocemark("render openshift").out);
    sh(&format!("ln -s gone {}", manifests.path("b.yaml")));
    rocemark(&format!("check manifest {}", manifests.path(""))).refused(&["cannot open", "b.yaml"]);
}

#[test]
fn an_input_that_cannot_be_used_gives_2_after_the_answer_from_the_rest() {
    let dir = Dir::new();
    let mut broken = snapshot("a", 1);
    broken["ports"] = json!([]);
    let node = dir.write("a.json", broken.to_string());
    let script = dir.write("roce.sh", "#!/bin/sh\nmlnx_qos -i eth0 --pfc 0,0,0,0,1,0,0,0\n");
    std::fs::create_dir(dir.path("empty")).unwrap();
    dir.write("cut.gz", [0x1f, 0x8b, 8, 0]);
    for (check, sound, id) in [("fleet", node, "no-roce-port"), ("manifest", script, "pfc-bitmap")]
    {
        rocemark(&format!("check {check} {sound}")).exits(1);
        for bad in ["missing", "empty", "cut.gz"] {
            let ran = rocemark(&format!("check {check} {} {sound} --format json", dir.path(bad)));
            ran.records().assert_finding(id, "fail", &[]);
            if check == "manifest" && bad != "empty" {
                ran.records().assert_finding("tos-not-set", "unknown", &[]);
            }
            ran.refused(&[bad]);
        }
    }
}
